"""gshard-bench and the examples, as users run them."""

import csv
import importlib
import json
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

from support.programs import BUILD, SOURCE, ProgramTest, needs_mpi, run

DISPATCH = 'einsum "gsec,gsm->egcm" --size g=8,s=16,e=4,c=2,m=8 --mesh x=2 --in g:x --in g:x --out e:x'
MATMUL = "einsum ab,bc->ac --size a=5,b=6,c=7"
LAYER = "moe --tokens 60 --groups 3 --width 8 --hidden 10 --experts 5"
SMALL_MOE = {"router": "top2", "expert": "relu", "tokens": 32, "groups": 2, "model": 8, "hidden": 8, "experts": 4}
SMALL = {
    "moe": {
        "top2": SMALL_MOE | {"k": 2, "capacity": None},
        "switch": SMALL_MOE | {"router": "top1", "k": 1, "capacity": 4, "train": False, "dtype": "double"},
    },
    "einsum": {"tiny": {"equation": "ab,bc->ac", "sizes": {"a": 3, "b": 4, "c": 5}, "split": ["b", "b", ""]}},
}
SMALL_CASES = ["moe/top2/forward", "moe/top2/train", "moe/switch/forward", "einsum/tiny"]


def bench(line, **options):
    return run("gshard-bench", *shlex.split(line), **options)


class Commands(ProgramTest):
    def record(self, line, **options):
        result = json.loads(self.output(bench(f"{line} --check --json --repeat 2", **options)))
        self.assertIs(result["check_passed"], True)
        self.assertEqual(result["warm_allocations"], 0)
        return result

    def test_each_kernel_has_its_share_of_a_ceiling(self):
        sizes = json.loads((SOURCE / "benchmarks/peers/kernels.json").read_text())
        small = {"rows": 64, "width": 64, "vocabulary": 128, "experts": 4, "hidden": 16, "gemm": 64, "length": 16}
        with tempfile.NamedTemporaryFile("w") as file:
            file.write(json.dumps({device: usual | small for device, usual in sizes.items()}))
            file.flush()
            driver = [sys.executable, SOURCE / "benchmarks/compare/compare_kernels.py", "--no-peers"]
            table = subprocess.check_output(
                [*driver, "--program", BUILD / "bin/kernels", "--sizes", file.name], text=True
            )
        shares = dict(re.findall(r"^\| `(\S+)` \| [\d.]+ \| (\d+)%", table, re.MULTILINE))
        self.assertEqual((shares["copy"], shares["gemm"]), ("100", "100"))
        self.assertLessEqual({"softmax", "rms_norm", "top_50", "argmax", "cumsum", "routing", "attention"}, set(shares))

    def test_einsum_figures(self):
        result = self.record(DISPATCH)
        self.assertEqual(result["flops"], 2 * 8 * 16 * 4 * 2 * 8)
        self.assertEqual(result["bytes_moved"], 4 * 8 * 2 * 8 * 4 // 2)
        self.assertEqual([step.split()[0] for step in result["plan"]], ["all_to_all"])
        self.assertAlmostEqual(result["gflops"], result["flops"] / result["time_ms"] / 1e6)

    def test_any_mesh_and_sharding(self):
        for dtype in ("float", "double", "bfloat16", "float16"):
            self.record(f"{MATMUL} --mesh p=2,q=3 --in a:q+p --in c:p,partial:q --out c:q --dtype {dtype}")
        self.assertEqual(self.record(f"{MATMUL} --mesh x=3 --in b:x --in ''")["plan"], [])
        self.assertEqual(self.record(f"{MATMUL} --mesh x=3 --in b:x --in whole --out ''")["bytes_moved"], 4 * 35 * 4)
        self.assertEqual(self.record("einsum i,j,j->i --size i=10,j=20")["flops"], 2 * 20 + 10)
        self.assertEqual(self.record("einsum ii --size i=0 --mesh x=2")["flops"], 0)

    def test_moe(self):
        flops = {
            self.record(f"{LAYER} {how}")["flops"] for how in ("", "--mesh x=4", "--mesh data=2,e=2,model=2 --dense")
        }
        self.assertEqual(len(flops), 1)
        self.assertEqual({self.record(f"{LAYER} --mesh data=2,e=2,model=2 --train")["flops"] / 3}, flops)
        dropless = self.record(f"{LAYER} --mesh x=2 --capacity 20 --dtype double")
        self.assertEqual(dropless["flops"], 2 * 60 * 8 * 5 + 4 * 120 * 8 * 10)

    def test_packed_weights_are_frozen(self):
        flops = self.record(f"{LAYER} --mesh x=2")["flops"]
        for weights in ("exact", "int8", "int4"):
            self.assertEqual(self.record(f"{LAYER} --mesh x=2 --weights {weights} --train")["flops"], 2 * flops)

    def test_every_router_and_expert(self):
        for how, rows, matrices in (
            ("--router top1 --activation gelu --capacity-factor inf", 60, 2),
            ("--router top_k --k 3 --activation swiglu", 180, 3),
            ("--router expert_choice --k 2 --activation swiglu --dense", 120, 3),
            ("--router grouped_sigmoid --k 4", 240, 2),
        ):
            flops = self.record(f"{LAYER} --mesh x=2 {how}")["flops"]
            self.assertEqual(flops, 2 * 60 * 8 * 5 + 2 * matrices * rows * 8 * 10)

    @needs_mpi
    def test_mpi_reports_once_and_moves_the_same_bytes(self):
        for line in (DISPATCH, f"{LAYER} --mesh x=2"):
            result = self.record(line, ranks=2)
            self.assertEqual(result["transport"], "MPI")
            self.assertEqual(result["bytes_moved"], self.record(line)["bytes_moved"])
        self.assertEqual(self.record(MATMUL, ranks=3)["mesh"], "x=3")

    def test_text_and_csv(self):
        text = self.output(bench(f"{DISPATCH} --check"))
        for part in ("all_to_all over x", "compute", "communication", "GFLOP/s", "bytes moved", "passed"):
            self.assertIn(part, text)
        (row,) = csv.DictReader(self.output(bench(f"{DISPATCH} --csv")).splitlines())
        self.assertEqual((row["name"], row["bytes_moved"], row["check_passed"]), ("gsec,gsm->egcm", "1024", ""))
        (row,) = csv.DictReader(self.output(bench("einsum --csv -- '->'")).splitlines())
        self.assertEqual(row["name"], "'->")

    def test_help_has_examples(self):
        for command in ("", "einsum", "moe"):
            self.assertIn(f"Examples:\n  gshard-bench {command}", self.output(bench(f"{command} --help")))

    def test_mistakes_are_named(self):
        for line, cause in {
            "": "give einsum, moe, convolution",
            "einsom": "'einsom' is not a command",
            "einsum ab-bc": "is malformed",
            "einsum ab->c --size a=1,b=1": "an output label is in no operand",
            "einsum ab->a --size a=1": "no size is given for 'b'",
            "einsum a->a --size a=1,z=2": "'z', which is not in the equation",
            "einsum a->a --size a=-1": "a is '-1'",
            "einsum a->a --size a=1,a=2": "'a' is given twice",
            "einsum a->a --size a": "not of the form label=size",
            "einsum a->a --size a=99999999999999999999": "must be a whole number",
            f"{MATMUL} --mesh x=0": "x is '0'",
            f"{MATMUL} --mesh x=2,x=2": "'x' is given twice",
            f"{MATMUL} --mesh x=5000": "use an MPI launcher",
            f"{MATMUL} --in a:x": "2 operands",
            f"{MATMUL} --in a:y --in ''": "axis 'y' is not in the mesh",
            f"{MATMUL} --in c:x --in ''": "'c' is not one of its labels",
            f"{MATMUL} --in a:x,b:x --in ''": "used twice",
            f"{MATMUL} --in a:x --in c:x": "give --out",
            f"{MATMUL} --json --csv": "excludes",
            f"{MATMUL} --cheque": "--cheque",
            "einsum a,b->ab --size a=4000000,b=4000000": "does not fit in memory",
            "einsum ab->a --size a=9000000000000000000,b=9000000000000000000": "does not fit in memory",
            "moe --experts 100000000": "does not fit in memory",
            "moe --tokens 10 --groups 3": "10 tokens do not divide into 3 groups",
            "moe --groups 0": "groups is 0",
            "moe --capacity 0": "the capacity is 0",
            "moe --router top_k --k 17": "k is 17, but must be from 1 to the 16 experts",
            "moe --mesh x=2,y=2": "both 'x' and 'y'",
        }.items():
            with self.subTest(line):
                self.refused(bench(line), cause)


class Workloads(ProgramTest):
    def run_file(self, content, flags="", **options):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "my cases.json"
            path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
            return bench(f"--workloads '{path}' --benchmark_min_time=0.01 --benchmark_format=json {flags}", **options)

    def names(self, done):
        cases = json.loads(self.output(done))["benchmarks"]
        self.assertTrue(all(case["real_time"] > 0 and case["median_ms"] > 0 for case in cases))
        return [case["name"] for case in cases]

    def test_cases_are_named_as_the_peers_name_them(self):
        done = self.run_file(SMALL)
        self.assertEqual(self.names(done), SMALL_CASES)
        self.assertIn("3 ranks on threads", self.output(self.run_file(SMALL | {"ranks": 3})))
        self.assertEqual(self.names(self.run_file(SMALL, "--benchmark_filter=tiny")), ["einsum/tiny"])

    @needs_mpi
    def test_mpi(self):
        self.assertEqual(self.names(self.run_file(SMALL, ranks=2)), SMALL_CASES)

    def test_the_shipped_files_are_read(self):
        for name, cases in (("workloads", 18), ("h100", 2)):
            listed = self.output(bench(f"--workloads '{SOURCE}/benchmarks/peers/{name}.json' --benchmark_list_tests"))
            self.assertEqual(len(listed.split()), cases)

    def test_the_comparisons_flags_are_accepted(self):
        with patch("sys.path", [*sys.path, str(SOURCE / "benchmarks/compare")]):
            cases = dict(importlib.import_module("compare_dry_run").cases())
        for name, flags in cases.items():
            with self.subTest(name):
                self.output(run("gshard-bench", *flags, "--mesh=x=2", "--dry-run"))
        self.assertIn("--activation=swiglu", cases["moe/dropless/train"])

    def test_a_file_saved_on_windows(self):
        content = b"\xef\xbb\xbf" + json.dumps(SMALL, indent="\t").replace("\n", "\r\n").encode()
        self.assertEqual(self.names(self.run_file(content)), SMALL_CASES)

    def test_a_name_stays_text(self):
        name = 'say "é" \\'
        self.assertEqual(self.names(self.run_file({"einsum": {name: SMALL["einsum"]["tiny"]}})), [f"einsum/{name}"])

    def test_mistakes_are_named(self):
        tiny, top2 = SMALL["einsum"]["tiny"], SMALL["moe"]["top2"]
        for content, cause in [
            (b"", "is not JSON"),
            (b'{"einsum": {', "is not JSON"),
            (b"[" * 1000, "nested deeper"),
            (b" " * 300000, "larger than the limit"),
            (b'{"moe": {}, "moe": {}}', '"moe" is given twice'),
            ([], "must be an object"),
            ({}, "has no cases"),
            ({"einsums": {}}, "'einsums' is not one of"),
            ({"einsum": {"t": {"equation": "a"}}}, "einsum/t: 'sizes' is missing"),
            ({"einsum": {"t": tiny | {"split": ["b"]}}}, "'split' must list 3 labels"),
            ({"einsum": {"t": tiny | {"split": ["c", "", ""]}}}, "'c' is not one of its labels"),
            ({"einsum": {"t": tiny | {"sizes": {"a": 1.5}}}}, "'a' is 1.5"),
            ({"moe": {"m": top2 | {"router": "top3"}}}, "moe/m: the router 'top3'"),
            ({"moe": {"m": top2 | {"k": 3}}}, "top2 makes 2 choices"),
            ({"moe": {"m": top2 | {"dtype": "half"}}}, "the dtype 'half'"),
            ({"moe": {"m": top2 | {"train": 0}}}, "'train' is 0"),
            (SMALL | {"ranks": 0}, "'ranks' is 0"),
        ]:
            with self.subTest(cause):
                self.refused(self.run_file(content), "my cases.json", cause)
        self.refused(bench("--workloads /no/such.json"), "/no/such.json", "No such file")
        self.refused(self.run_file(SMALL, "--benchmark_filtre=x"), "'--benchmark_filtre=x' is not a flag")

    def test_a_case_too_large_fails_without_losing_the_others(self):
        tiny = SMALL["einsum"]["tiny"]
        done = self.run_file({"einsum": {"huge": tiny | {"sizes": {"a": 10**9, "b": 10**9, "c": 1}}, "tiny": tiny}})
        self.assertEqual(done.returncode, 1)
        self.assertIn("einsum/huge: the job does not fit in memory", done.stderr)
        self.assertEqual([case.get("error_occurred") for case in json.loads(done.stdout)["benchmarks"]], [True, None])


class Examples(ProgramTest):
    def check_layer(self, transport, **options):
        self.output(run("algorithm2", **options))
        text = self.output(run("moe_layer", **options))
        self.assertEqual(text.count(f"shardings on mesh<dev=4> ({transport})"), 1)
        # [E, G, C, M] floats, there and back: a quarter is rank 0's, and it already has a quarter of that.
        self.assertIn(f"2 x all_to_all ({2 * 16 * 8 * 32 * 256 * 4 * 3 // 16} bytes)", text)
        return [line for line in text.splitlines() if "loads" in line or "dropped" in line]

    def test_threads(self):
        self.assertEqual(len(self.check_layer("threads")), 2)

    def test_a_custom_layer_learns_and_is_saved(self):
        with tempfile.TemporaryDirectory() as folder:
            lines = self.output(run("custom_moe", folder)).splitlines()
            saved = json.loads((Path(folder) / "gshard.index.json").read_text())["tensors"]
        losses = [float(line.split("loss ")[1].split(";")[0]) for line in lines if "loss" in line]
        self.assertLess(losses[-1], losses[0] / 4)
        self.assertLessEqual({"router.sharpness", "experts.down.bias"}, set(saved))
        self.assertLess(len((SOURCE / "examples/custom_moe/experts.hpp").read_text().splitlines()), 40)

    @needs_mpi
    def test_mpi_routes_as_threads_do(self):
        self.assertEqual(self.check_layer("MPI", ranks=4), self.check_layer("threads"))

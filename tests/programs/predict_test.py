"""Dry runs, traces, calibration and the search, as users run them."""

import csv
import json
import os
import shlex
import struct
import tempfile
import unittest
from pathlib import Path

from support import compiler
from support.programs import BUILD, ProgramTest, needs_mpi, run

MATMUL = "einsum ab,bc->ac --size a=64,b=32,c=256"
PAPER_LAYER = "moe --width 1024 --hidden 8192 --dry-run --json"


def bench(line, **options):
    return run("gshard-bench", *shlex.split(line), **options)


class InFolder(ProgramTest):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def record(self, line, **options):
        return json.loads(self.output(bench(line, **options)))


class DryRun(InFolder):
    def test_an_unchanged_program_runs_for_2048_devices(self):
        report = self.output(run("algorithm2", GSHARD_DRY_RUN="2048", GSHARD_TOPOLOGY="tpu-v3"))
        for part in ("mesh<dev=2048> on 2048 x tpu-v3", "peak memory", "FLOPs utilisation", "all_to_all"):
            self.assertIn(part, report)

    def test_training_stops_early_and_writes_nothing(self):
        flags = ["--experts", "512", "--batch", "2048", "--checkpoints", self.folder / "saved", "--save-every", "1"]
        flags += ["--log", self.folder / "log.csv"]
        report = self.output(run("train_lm", *flags, GSHARD_DRY_RUN="data=4, expert=512", GSHARD_DRY_STEPS="3"))
        for part in ("2048 x h100", "the median of 3", "every slot is sent", "GSHARD_DRY_STEPS"):
            self.assertIn(part, report)
        self.assertEqual(list(self.folder.iterdir()), [])

    @needs_mpi
    def test_under_a_launcher_one_process_reports(self):
        self.assertEqual(self.output(run("algorithm2", ranks=2, GSHARD_DRY_RUN="16")).count("Dry run"), 1)

    def test_bad_settings_are_named(self):
        for sizes, cause in [
            ("2,2", "one size per axis"),
            ("x=2", "does not name an axis"),
            ("dev=2,dev=2", "names one again"),
            ("0", "not a size"),
            ("2k", "not a size"),
            ("99999999", "more than 1048576 ranks"),
        ]:
            self.refused(run("algorithm2", GSHARD_DRY_RUN=sizes), cause)
        self.refused(run("algorithm2", GSHARD_DRY_RUN="2", GSHARD_TOPOLOGY="a100"), "'a100' is not tpu-v3")

    def test_predictions_beside_real_runs(self):
        machine = self.folder / "machine.json"
        rates = dict.fromkeys(("float_flops", "memory_bytes", "memory_bandwidth", "link_bandwidth"), 1e9)
        machine.write_text(json.dumps(rates | {"cpu_workers": 1.0}))
        layer = "moe --tokens 512 --groups 4 --width 64 --hidden 96 --experts 6 --capacity 40 --train"
        for job in (
            f"{MATMUL} --mesh x=3 --in b:x --in b:x --out a:x --ring",
            f"{layer} --mesh data=2,e=2,model=2",
            f"{layer} --mesh e=3 --dense",
            "convolution --height 31 --width 20 --inputs 3 --outputs 4 --mesh x=2,y=2 --train",
        ):
            result = self.record(f"{job} --topology {machine} --json --check", GSHARD_PAD_SLOTS="1", GSHARD_THREADS="1")
            self.assertIs(result["check_passed"], True)
            for figure in ("executed_flops", "bytes_moved"):
                self.assertEqual(result[f"predicted_{figure}"], result[figure], job)
            self.assertAlmostEqual(
                result["predicted_peak_bytes_per_rank"] / result["peak_bytes_per_rank"], 1, delta=0.05
            )

    def test_a_preset_does_not_depend_on_this_machine_and_the_rank_can_be_chosen(self):
        job = "convolution --mesh x=4,y=4 --dry-run --json"
        middle = self.record(job)
        self.assertEqual(self.record(job, GSHARD_THREADS="16"), middle)
        halos = [
            report["step"]["collectives"]["collective_permute"]["bytes"]
            for report in (self.record(job, GSHARD_DRY_RANK="0"), middle)
        ]
        self.assertEqual(halos, [4 * 64 * (side**2 - 128**2) for side in (129, 130)])

    def test_the_papers_layer_from_128_to_2048_cores(self):
        # TPU v3, with each all-to-all in one piece, as the paper has it.
        rates = {"float_flops": 61.5e12, "memory_bandwidth": 450e9, "node_bandwidth": 450e9, "link_bandwidth": 70e9}
        shape = {"name": "tpu", "memory_bytes": 2**34, "devices_per_node": 2, "torus_dimensions": 2, "overlaps": False}
        (self.folder / "tpu.json").write_text(json.dumps(rates | shape))
        layer = f"{PAPER_LAYER} --topology {self.folder}/tpu.json"
        small, large = (
            self.record(f"{layer} --mesh x={d} --experts {d} --groups {d} --tokens {1024 * d}") for d in (128, 2048)
        )
        seconds = [report["step"]["collectives"]["all_to_all"]["seconds"] for report in (small, large)]
        self.assertAlmostEqual(seconds[1] / seconds[0], 16**0.5, delta=0.1)
        # Only the router's matrix [M, E] and its logits [S, E] grow.
        router_bytes = 4 * (1024 + 1024) * (2048 - 128)
        self.assertAlmostEqual((large["peak_bytes"] - router_bytes) / small["peak_bytes"], 1, delta=0.02)

    def test_calibration_gives_a_topology(self):
        machine = self.folder / "machine.json"
        machine.write_text(self.output(bench("calibrate --ranks 2")))
        figures = json.loads(machine.read_text())
        self.assertEqual(figures["devices_per_node"], 2)
        for rate in ("float_flops", "bfloat16_flops", "double_flops", "memory_bandwidth", "node_bandwidth"):
            self.assertGreater(figures[rate], 0)
        self.assertEqual(
            self.record(f"{MATMUL} --dry-run --json --topology {machine}")["step"]["flops"], 2 * 64 * 32 * 256
        )
        self.refused(bench(f"{MATMUL} --mesh x=4 --dry-run --topology {machine}"), "links only 2")


class Search(InFolder):
    def test_every_sharding_is_ranked(self):
        result = self.record(f"{MATMUL} --mesh x=8,y=16 --search --dry-run --json")
        plain = [c for c in result["ranking"] if not c["ring"]]
        self.assertEqual(len({(*c["in"], c["out"]) for c in plain}), 11**3)
        times = [round(c["predicted_time_ms"], 7) for c in result["ranking"]]
        self.assertEqual(times, sorted(times))
        self.assertTrue(all(c["time_ms"] is None for c in result["ranking"]))

    def test_a_sharding_that_ends_in_any_keeps_its_start(self):
        job = f"{MATMUL} --mesh x=2,y=2 --in a:x,any --in whole --out a:x --search --dry-run --json"
        self.assertEqual({c["in"][0] for c in self.record(job)["ranking"]}, {"a:x", "a:x+y", "a:x,b:y"})

    def test_a_cpu_does_not_time_shardings_for_an_accelerator(self):
        self.assertIn("None was timed", self.output(bench(f"{MATMUL} --mesh x=1 --search --topology h100")))

    def test_a_memory_limit_changes_the_winner(self):
        search = (
            "einsum ab,bc->ac --size a=1024,b=4096,c=4096 --mesh x=64 --in a:x --in any --out a:x --search --dry-run"
        )
        self.assertEqual(self.record(f"{search} --json")["winner"]["in"], ["a:x", "whole"])
        rows = list(csv.DictReader(self.output(bench(f"{search} --csv --memory-limit 5.5MB")).splitlines()))
        self.assertEqual({row["ring"] for row in rows}, {"true"})
        self.refused(bench(f"{search} --memory-limit 1kB"), "no sharding fits in 1000 bytes")
        self.refused(bench(f"{search} --memory-limit 1MiB"), "no sharding fits in 1048576 bytes")
        self.refused(
            bench("einsum abcd,cdef->abef --size a=2,b=2,c=2,d=2,e=2,f=2 --mesh x=2,y=2,z=2 --search"), "--in or --out"
        )

    @needs_mpi
    def test_the_best_are_timed_and_the_winner_compiles(self):
        job = f"{MATMUL} --mesh int=2 --in a:int --in c:int --dtype bfloat16"
        result = self.record(f"{job} --search --top 2 --check --json --repeat 1", ranks=2)
        self.assertLess(result["winner"]["check_error"], 3e-2)
        measured = [c["time_ms"] for c in result["ranking"] if c["time_ms"] is not None]
        self.assertEqual((len(measured), result["winner"]["time_ms"]), (2, min(measured)))
        source = f"#include <gshard/gshard.hpp>\n{result['code']}"
        self.output(compiler.check(source, "-O0", "-o", os.devnull, action="-c"))


class Trace(InFolder):
    def check_trace(self, ranks):
        trace = self.folder / "trace.json"
        done = bench(
            f"{MATMUL} --mesh x=2 --in b:x --in b:x --out whole --repeat 1", ranks=ranks, GSHARD_TRACE=str(trace)
        )
        self.output(done)
        self.assertRegex(done.stderr, r"\neinsum +3 .* 0\.002 ")
        events = json.loads(trace.read_text())["traceEvents"]
        sums = [e for e in events if e["name"] == "all_reduce" and e["args"]["bytes"] == 4 * 64 * 256]
        self.assertEqual(sorted(e["pid"] for e in sums), [0, 0, 0, 1, 1, 1])
        self.assertEqual(sums[0]["args"]["call"], "all_reduce of float[64, 256] over x (in einsum)")

    def test_threads(self):
        self.check_trace(None)

    @needs_mpi
    def test_mpi(self):
        self.check_trace(2)


@unittest.skipUnless((BUILD / "bin/filter_image").exists(), "built without stb")
class FilterImage(InFolder):
    def test_it_draws_and_filters_a_picture(self):
        first, second = self.folder / "first.png", self.folder / "second.png"
        self.assertIn("| rank 3", self.output(run("filter_image", first)))
        self.output(run("filter_image", first, second))
        sizes = [struct.unpack(">II", path.read_bytes()[16:24]) for path in (first, second)]
        self.assertEqual(sizes, [(1602, 601), (3204, 601)])
        self.refused(run("filter_image", first), "exists")
        self.refused(run("filter_image", __file__, second), "cannot read it as a picture")

    @needs_mpi
    def test_mpi_gives_the_same_picture(self):
        self.output(run("filter_image", self.folder / "threads.png"))
        self.output(run("filter_image", self.folder / "mpi.png", ranks=4))
        self.assertEqual((self.folder / "threads.png").read_bytes(), (self.folder / "mpi.png").read_bytes())

"""A run that fails at a seeded point ends, names the cause, and leaves checkpoints that train on to the same loss.

GSHARD_TEST_FULL=1 takes 200 points for each fault and transport, and 10,000 steps for the memory.
"""

import functools
import os
import random
import signal
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support.programs import ProgramTest, mostly_waits, needs_mpi, run

FULL = os.environ.get("GSHARD_TEST_FULL") == "1"


def figures(done):
    return {name: float(value) for name, value in map(str.split, done.stdout.splitlines())}


@functools.cache
def figures_with_no_fault(ranks):
    with tempfile.TemporaryDirectory() as folder:
        return figures(run("training_faults", "none", folder, ranks=ranks))


class Threads(ProgramTest):
    ranks = None

    def setUp(self):
        self.sound = figures_with_no_fault(self.ranks)

    def assert_nothing_is_lost(self, folder, failed):
        resumed = run("training_faults", "resume", folder)
        self.output(resumed)
        for name in ("series", "single"):
            self.assertGreaterEqual(figures(resumed)[name], figures(failed).get(name, 0))
            self.assertAlmostEqual(figures(resumed)[f"{name}_loss"], self.sound["loss"], delta=1e-12)

    def sweep(self, fault, check, among="points", **environment):
        """With the default timeout, a job that needed it would outlast `run`."""

        def attempt(seed):
            draw = random.Random(f"{fault} {seed}")
            rank = draw.randrange(4)
            # Rank 0's process, which writes the index too, makes up to four times the calls of another.
            points = int(self.sound[among]) // (4 if among == "disk_calls" and self.ranks and rank else 1)
            arguments = [str(rank), str(draw.randrange(points))]
            with tempfile.TemporaryDirectory() as folder:
                done = run("training_faults", fault, folder, *arguments, ranks=self.ranks, **environment)
                try:
                    self.assertNotEqual(done.returncode, 0)
                    check(done, rank)
                    self.assert_nothing_is_lost(folder, done)
                except AssertionError as cause:
                    raise AssertionError(f"{fault} {arguments}: {cause}\n{done.stderr}") from None

        with ThreadPoolExecutor(8 if fault == "stall" else 2) as pool:
            list(pool.map(attempt, range(200 if FULL else 2)))

    def check_killed(self, done, _rank):
        """A thread dies with its process, which leaves nothing to name it."""
        self.assertEqual(done.returncode, -signal.SIGKILL)

    def test_a_rank_throws(self):
        self.sweep("throw", lambda done, rank: self.assertIn(f"rank {rank} threw: planned", done.stderr))

    def test_a_rank_dies(self):
        self.sweep("die", self.check_killed)

    @mostly_waits
    def test_a_rank_stalls(self):
        self.sweep("stall", lambda done, rank: self.assertIn(f"rank {rank} stalled", done.stderr), GSHARD_TIMEOUT="5")

    def test_a_rank_enters_the_wrong_collective(self):
        named = r"rank {} reached [^;]*\(in mesh.all_reduce\)"
        self.sweep("stray", lambda done, rank: self.assertRegex(done.stderr, named.format(rank)))

    def test_a_kill_during_a_save(self):
        self.sweep("die-saving", self.check_killed, "disk_calls")

    def test_a_full_disk(self):
        self.sweep("fill-disk", lambda done, _rank: self.assertIn("No space left", done.stderr), "disk_calls")

    def test_a_read_only_folder(self):
        as_a_user = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"] * (os.geteuid() == 0)
        for part in ("series", "single"):
            with self.subTest(part), tempfile.TemporaryDirectory() as folder:
                first = run("training_faults", "none", folder)
                for inside in (Path(folder, part), *Path(folder, part).rglob("*")):
                    inside.chmod(0o555)
                again = run("training_faults", "none", folder, ranks=self.ranks, prefix=as_a_user)
                self.refused(again, "Permission denied", part)
                self.assert_nothing_is_lost(folder, first)

    def test_memory_stays_flat(self):
        held = figures(run("training_faults", "last", "", "0", "10000" if FULL else "1000", ranks=self.ranks))
        print(held)
        self.assertEqual(held["late_in_use"], held["early_in_use"])
        # This has the pool's cache too, which gains a block when routing gives a new number of rows.
        self.assertLess(held["late_resident"] - held["early_resident"], 1 << 20)


class Limits(ProgramTest):
    def capped(self, *command):
        return run(*command, prefix=["prlimit", "--data=1000000000", "--cpu=20"], OMP_NUM_THREADS="1")

    def test_an_index_past_a_limit_is_refused_under_a_memory_cap(self):
        tensor = '{"format":"gshard","version":1,"id":"0","mesh":[1],"tensors":{"t":{"dtype":"F32","shape":%s}}}'
        for contents, cause in (
            (" " * 100_000_001, "at most 100 MB"),
            ("[" * 30_000_000, "nested deeper"),
            ("[" + "{}," * 10_000_000, "10000000 values"),
            (tensor % ([1] * 9), "more than 8 dimensions"),
            (tensor % [2**30, 2**30], "more than 2^59 elements"),
        ):
            with self.subTest(cause), tempfile.TemporaryDirectory() as folder:
                index = Path(folder, "series/step-0/gshard.index.json")
                index.parent.mkdir(parents=True)
                index.write_text(contents)
                self.refused(self.capped("training_faults", "resume", folder), cause)

    def test_a_header_past_its_limit_is_not_read(self):
        with tempfile.NamedTemporaryFile(suffix=".safetensors") as file:
            file.write((1 << 40).to_bytes(8, "little"))
            file.flush()
            self.refused(self.capped("released_checkpoint", file.name), "at most 100 MB")


@needs_mpi
class Mpi(Threads):
    ranks = 4

    def check_killed(self, done, rank):
        self.assertRegex(
            done.stdout + done.stderr, f"(?i)rank {rank} .*signal 9|Killed .signal 9"
        )  # MPICH names no rank

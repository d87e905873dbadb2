"""Runs the built programs. CTest says where they are, and how to start MPI."""

import atexit
import csv
import os
import subprocess
import tempfile
import unittest
from pathlib import Path

BUILD = Path(os.environ["GSHARD_TEST_BUILD"]).resolve()
SOURCE = Path(__file__).parents[2]
MPIEXEC = os.environ.get("GSHARD_TEST_MPIEXEC")
NO_MPI = "built without MPI"
needs_mpi = unittest.skipUnless(MPIEXEC, NO_MPI)
# A program that trains with no --checkpoints saves where it is started.
ELSEWHERE = tempfile.TemporaryDirectory()
atexit.register(ELSEWHERE.cleanup)


def mostly_waits(test):
    """Marks a test that spends its time asleep, for run.py to run beside the others. It gets no setUpClass."""
    test.mostly_waits = True
    return test


def run(program, *arguments, ranks=None, stdin="", prefix=(), cwd=None, **environment):
    """With `ranks` in a build without MPI, it skips the test, or the subtest that it is in."""
    if ranks and not MPIEXEC:
        raise unittest.SkipTest(NO_MPI)
    launcher = [MPIEXEC, "-n", str(ranks)] if ranks else []
    # Open MPI's launchers share a folder in TMPDIR, which one that ends may remove under one that starts.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as own:
        return subprocess.run(
            [*prefix, *launcher, BUILD / "bin" / program, *arguments],
            env=os.environ | {"TMPDIR": own} | environment,
            cwd=cwd or ELSEWHERE.name,
            input=stdin,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=120,
            check=False,
        )


class ProgramTest(unittest.TestCase):
    def output(self, done):
        self.assertEqual(done.returncode, 0, done.stderr)
        return done.stdout

    def refused(self, done, *causes):
        self.assertGreater(done.returncode, 0, done.stdout + done.stderr)
        self.assertEqual(done.stdout, "")
        for cause in causes:
            self.assertIn(cause, done.stderr)


class TrainingTest(ProgramTest):
    """In flags, @ stands for the test's own folder."""

    program = ""
    inputs = ""  # the flags that name its training data

    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def start(self, flags, **options):
        return run(self.program, *flags.replace("@", str(self.folder)).split(), **options)

    def train(self, flags, ranks=None):
        return self.start(f"{self.inputs} --log @/log.csv {flags}", ranks=ranks)

    def log(self, column):
        rows = csv.DictReader((self.folder / "log.csv").read_text().splitlines())
        return [float(row[column]) for row in rows if row[column]]

    def results(self, flags, ranks=None):
        printed = self.output(self.train(flags, ranks))
        return self.log("loss") + self.log("held_out_loss"), printed

    def assert_same(self, got, expected):
        self.assertLess(max(abs(a - b) for a, b in zip(got[0], expected[0], strict=True)), 1e-9)
        self.assertEqual(got[1], expected[1])

    def assert_meshes_agree(self, flags, ranks_by_mesh, mpi):
        expected = self.results(flags)
        for mesh, ranks in ranks_by_mesh.items():
            with self.subTest(mesh):
                self.assert_same(self.results(f"{flags} {mesh}", ranks if mpi else None), expected)

    def assert_resumes(self, flags, before, after):
        """Leaves its checkpoints in @/run, and gives what the resumed run printed."""
        expected = self.results(flags)
        self.results(f"{flags} --stop-at 3 --checkpoints @/run {before}")
        printed = self.output(self.start(f"--checkpoints @/run --log @/log.csv {after}"))
        self.assert_same((self.log("loss") + self.log("held_out_loss")[-1:], printed), expected)
        return printed

"""A test that cannot run says so, by name and with its reason, and never counts as passed."""

import subprocess
import sys
import tempfile
from pathlib import Path

from support.programs import SOURCE, ProgramTest, needs_mpi, run

SKIP_STATUS = 77
NEEDS_MPI = "a mesh borrows a program's own communicator"
NEEDS_TWO_RANKS = "bad shapes are named"
NEEDS_NOTHING = "equal layouts are equal types"


class Cpp(ProgramTest):
    def cases(self, *names, ranks=None):
        return run("gshard-tests", f"--test-case={','.join(names)}", ranks=ranks)

    def test_a_run_that_skips_every_case_is_skipped(self):
        done = self.cases(NEEDS_MPI)
        self.assertEqual(done.returncode, SKIP_STATUS)
        self.assertIn(f"skipped: {NEEDS_MPI} (it needs an MPI launcher)", done.stdout)

    def test_a_skipped_case_is_not_counted_as_passed(self):
        self.assertIn("1 passed, 1 skipped, 0 failed", self.output(self.cases(NEEDS_MPI, NEEDS_NOTHING)))

    def test_a_filter_that_matches_nothing_fails(self):
        self.assertEqual(self.cases("no such case").returncode, 1)

    @needs_mpi
    def test_a_case_with_no_mesh_for_these_processes_is_skipped(self):
        done = self.cases(NEEDS_TWO_RANKS, ranks=3)
        self.assertEqual(done.returncode, SKIP_STATUS)
        self.assertEqual(done.stdout.count(f"skipped: {NEEDS_TWO_RANKS} (it needs a mesh of size 2"), 1)


class Python(ProgramTest):
    def test_only_a_run_that_skips_every_test_is_skipped(self):
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "some_test.py")
            file.write_text(
                "import unittest\n"
                "from support.programs import mostly_waits\n"
                "class Some(unittest.TestCase):\n"
                "    def test_skip(self): self.skipTest('planned')\n"
                "    def test_pass(self): pass\n"
                "    @mostly_waits\n"
                "    def test_fail(self): self.fail()\n"
            )
            for others, status in (([], SKIP_STATUS), (["Some.test_pass"], 0), (["Some.test_fail"], 1)):
                command = [sys.executable, SOURCE / "tests/run.py", file, "Some.test_skip", *others]
                done = subprocess.run(command, capture_output=True, text=True, check=False)
                self.assertEqual(done.returncode, status, done.stderr)
                self.assertIn("skipped: some_test.Some.test_skip (planned)", done.stderr)

"""Runs the built programs. CTest says where they are, and how to start MPI."""

import os
import subprocess
import unittest
from pathlib import Path

BUILD = Path(os.environ["GSHARD_TEST_BUILD"])
SOURCE = Path(__file__).parents[2]
MPIEXEC = os.environ.get("GSHARD_TEST_MPIEXEC")
needs_mpi = unittest.skipUnless(MPIEXEC, "built without MPI")


def run(program, *arguments, ranks=None, stdin="", **environment):
    launcher = [MPIEXEC, "-n", str(ranks)] if ranks else []
    return subprocess.run(
        [*launcher, BUILD / "bin" / program, *arguments],
        env=os.environ | environment,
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

"""What worked with an earlier release still does."""

import json
import shutil
import tempfile
import unittest
from pathlib import Path

from support.programs import BUILD, SOURCE, ProgramTest, needs_mpi, run

RELEASED = SOURCE / "tests/released"


class Released(ProgramTest):
    def test_the_programs_check_themselves(self):
        with tempfile.TemporaryDirectory() as folder:
            self.output(run("released_attention"))
            self.output(run("released_router", folder))
            self.output(run("released_checkpoint", RELEASED / "checkpoint_v1"))

    @needs_mpi
    def test_a_program_that_owns_mpi(self):
        self.assertEqual(self.output(run("released_mpi_eigen", ranks=3)).count("tokens"), 6)

    @unittest.skipUnless((BUILD / "examples/libtokenizing.a").exists(), "built without the training programs")
    def test_the_training_programs_resume_their_runs(self):
        for program, losses in json.loads((RELEASED / "runs/losses.json").read_text()).items():
            with self.subTest(program), tempfile.TemporaryDirectory() as folder:
                shutil.copytree(RELEASED / "runs" / program, Path(folder, "run"))
                self.output(run(program, "--checkpoints", "run", "--log", "log.csv", cwd=folder))
                rows = Path(folder, "log.csv").read_text().splitlines()[1:]
                for row, loss in zip(rows, losses, strict=True):
                    self.assertAlmostEqual(float(row.split(",")[1]), loss, delta=1e-3)

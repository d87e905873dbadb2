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

    def test_the_training_programs_resume_their_runs(self):
        for program, loss in json.loads((RELEASED / "runs/losses.json").read_text()).items():
            with self.subTest(program), tempfile.TemporaryDirectory() as folder:
                if not (BUILD / "bin" / program).exists():
                    self.skipTest("it is not built")
                shutil.copytree(RELEASED / "runs" / program, Path(folder, "run"))
                self.output(run(program, "--checkpoints", "run", "--log", "log.csv", cwd=folder))
                first_step = Path(folder, "log.csv").read_text().splitlines()[1]
                self.assertAlmostEqual(float(first_step.split(",")[1]), loss, delta=1e-3)


if __name__ == "__main__":
    unittest.main()

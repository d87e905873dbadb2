"""The parts of a run on a GPU that need none: the runner of single cases, and the check of Kokkos against nvcc."""

import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

from support.programs import BUILD, SOURCE, mostly_waits


class GpuCheck(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def cases(self, *arguments):
        command = [sys.executable, SOURCE / "tools/run_cases.py", self.folder, *arguments]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        rows = done.stdout.split("not run\n")[-1].splitlines()
        return done, {row.split()[0]: [int(count) for count in row.split()[1:]] for row in rows}

    @mostly_waits
    def test_a_crash_or_a_hang_takes_no_other_case_with_it(self):
        (self.folder / "some_test.py").write_text(
            "import os, time, unittest\n"
            "class Some(unittest.TestCase):\n"
            "    def test_crash(self): os.abort()\n"
            "    def test_hang(self): time.sleep(100)\n"
            "    def test_pass(self): pass\n"
            "    def test_skip(self): self.skipTest('planned')\n"
        )
        (self.folder / "CTestTestfile.cmake").write_text(
            f"add_test(some {sys.executable} {SOURCE}/tests/run.py {self.folder}/some_test.py)\n"
            f"add_test(suite {BUILD}/bin/gshard-tests --source-file=*/work_test.cpp)\n"
        )
        done, counts = self.cases("first", "--tests", "some", "--case-seconds", "3", "--jobs", "4")
        self.assertEqual((done.returncode, counts), (1, {"first": [1, 1, 1, 1, 0]}))
        self.assertEqual(self.cases("second", "--tests", "suite", "--minutes", "0")[1], {"second": [0, 0, 0, 0, 4]})
        self.assertEqual(self.cases("second", "--tests", "suite")[0].returncode, 0)
        done, counts = self.cases("--summary", "first", "second", "third")
        self.assertEqual(counts, {"first": [1, 1, 1, 1, 0], "second": [4, 0, 0, 0, 0], "third": [0, 0, 0, 0, 1]})
        self.assertRegex(done.stdout, "failed +some: Some.test_crash")
        self.assertRegex(done.stdout, "skipped +some: Some.test_skip")

    @mostly_waits
    def test_a_stage_that_is_run_again_gets_past_its_hangs(self):
        stage = ["stage", "--case-seconds", "1", "--minutes", "0.025", "--command", "sleep 9", "--command", "sleep 8"]
        counts = [self.cases(*stage, "--command", "true")[1]["stage"] for _ in range(3)]
        self.assertEqual((counts[0], counts[2]), ([0, 0, 0, 1, 2], [1, 0, 0, 2, 0]))

    def test_versions_that_are_wrong_together_are_refused(self):
        for kokkos, nvcc, legacy_views, cause in (
            ("4.6.99", "13.0.88", "", "illegal addresses"),
            ("4.7.0", "12.9.41", "", "illegal addresses"),
            ("4.7.1", "13.0.88", "", "illegal addresses"),
            ("4.6.2", "13.0.88", "", "CUDA 13"),
            ("4.7.0", "13.0.88", "ON", "CUDA 13"),
            ("4.7.0", "12.8.93", "", None),
            ("4.6.2", "12.9.41", "", None),
            ("4.7.1", "13.0.88", "ON", None),
            ("4.7.2", "13.0.88", "", None),
            ("5.0.2", "13.0.88", "", None),
        ):
            with self.subTest(kokkos=kokkos, nvcc=nvcc):
                script = self.folder / "check.cmake"
                script.write_text(
                    f'include("{SOURCE}/cmake/library/kokkos_versions.cmake")\n'
                    f'gshard_check_kokkos_with_nvcc({kokkos} {nvcc} "{legacy_views}" problem)\nmessage("${{problem}}")'
                )
                said = subprocess.check_output(["cmake", "-P", script], stderr=subprocess.STDOUT, text=True).strip()
                self.assertRegex(said, f"{cause}.*Use Kokkos 5" if cause else "^$")

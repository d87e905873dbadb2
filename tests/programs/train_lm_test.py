"""train_lm, as its users run it."""

import csv
import random
import signal
import subprocess
import tempfile
import time
from pathlib import Path

from support.programs import BUILD, ProgramTest, needs_mpi, run

SMALL = "--layers 2 --width 16 --heads 2 --context 8 --experts 3 --batch 5 --warmup 2 --learning-rate 0.01 --sample 0"
EXACT = f"{SMALL} --dtype double --dropout 0.1"
TEXT = "the quick brown fox\njumps över the lazy dog, 狐\n" * 20


class TrainLm(ProgramTest):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        self.text = self.folder / "a text.txt"
        self.text.write_text(TEXT, "utf-8")
        self.log = self.folder / "log.csv"

    def arguments(self, flags):
        return [self.text, "--log", self.log, *flags.replace("@", str(self.folder)).split()]

    def train(self, flags, ranks=None):
        return run("train_lm", *self.arguments(flags), ranks=ranks)

    def column(self, name):
        return [float(row[name]) for row in csv.DictReader(self.log.read_text().splitlines()) if row[name]]

    def losses(self, flags, ranks=None):
        self.output(self.train(flags, ranks))
        return self.column("loss") + self.column("held_out_loss")[-1:]

    def assert_close(self, got, expected):
        self.assertLess(max(abs(a - b) for a, b in zip(got, expected, strict=True)), 1e-9)

    def start(self, flags, rows):
        """Returns once the log has that many rows."""
        process = subprocess.Popen(
            [BUILD / "bin/train_lm", *self.arguments(flags)], cwd=self.folder, stderr=subprocess.PIPE, text=True
        )
        self.addCleanup(process.stderr.close)
        self.addCleanup(process.wait)
        self.addCleanup(process.kill)
        while process.poll() is None and (not self.log.exists() or self.log.read_text().count("\n") <= rows):
            time.sleep(0.001)
        return process

    def check_meshes(self, mpi):
        expected = self.losses(f"{EXACT} --steps 20")
        self.assertEqual(len(expected), 21)
        for ranks, mesh in (
            (2, "--expert 2"),
            (4, "--data 2 --model 2"),
            (4, "--data 2 --expert 2 --split-weights --remat"),
            (3, "--data 3 --split-weights"),
            (3, "--model 3"),
        ):
            with self.subTest(mesh):
                self.assert_close(self.losses(f"{EXACT} --steps 20 {mesh}", ranks if mpi else None), expected)

    def test_every_mesh_of_threads_gives_the_same_losses(self):
        self.check_meshes(mpi=False)

    @needs_mpi
    def test_every_mesh_of_processes_gives_the_same_losses(self):
        self.check_meshes(mpi=True)

    def test_it_learns_the_text_with_each_optimizer_and_in_bfloat16(self):
        for flags in (
            "--dtype bfloat16",
            "--optimizer adafactor --learning-rate 0.1",
            "--optimizer sgd --learning-rate 0.1",
        ):
            with self.subTest(flags):
                losses = self.losses(f"{SMALL} --steps 200 --accumulate 2 {flags}")
                self.assertGreater(losses[0], 3)
                self.assertLess(losses[-1], 0.6)

    def test_a_checkpoint_samples_without_its_text(self):
        self.losses(f"{SMALL} --steps 400 --checkpoints @/run")
        self.text.unlink()
        flags = ["--prompt", "jumps ö", "--sample", "12", "--temperature", "0", "--model", "2"]
        self.assertEqual(self.output(run("train_lm", "--checkpoints", self.folder / "run", *flags)), TEXT[20:39] + "\n")

    def test_a_run_killed_at_random_moments_resumes_bit_for_bit(self):
        flags = f"{SMALL} --dropout 0.1 --steps 60 --expert 2"
        expected = self.losses(flags)
        self.log.unlink()
        moments = random.Random(1)
        for rows in sorted(moments.sample(range(2, 50), 8)):
            process = self.start(f"{flags} --checkpoints @/run --save-every 1 --keep 1", rows)
            time.sleep(moments.uniform(0, 0.005))
            process.kill()
            self.assertIn(process.wait(), (-signal.SIGKILL, 0), process.stderr.read())
        self.assertEqual(self.losses("--checkpoints @/run --expert 2 --sample 0"), expected)

    def test_a_run_carries_on_with_another_mesh(self):
        expected = self.losses(f"{EXACT} --steps 20")
        self.losses(f"{EXACT} --steps 20 --stop-at 9 --checkpoints @/run --expert 2 --model 2")
        self.assert_close(self.losses("--checkpoints @/run --data 3 --split-weights --sample 0"), expected)
        self.refused(self.train("--checkpoints @/run --width 32"), "trained with --width 16")

    def test_ctrl_c_saves_even_with_no_folder_named(self):
        process = self.start(f"{SMALL} --steps 1000000 --data 2", 3)
        process.send_signal(signal.SIGINT)
        self.assertEqual(process.wait(60), 130)
        self.assertIn("--checkpoints train_lm-1", process.stderr.read())
        done = len(self.column("step"))
        self.losses(f"--checkpoints @/train_lm-1 --stop-at {done + 2} --sample 0")
        self.assertEqual(self.column("step"), list(range(1, done + 3)))

    def test_ctrl_c_saves_when_the_output_is_a_closed_pipe(self):
        process = self.start(f"{SMALL} --steps 1000000 --eval-every 1 --checkpoints @/run", 3)
        process.stderr.close()
        process.send_signal(signal.SIGINT)
        self.assertEqual(process.wait(60), 130)
        self.assertTrue((self.folder / f"run/step-{len(self.column('step'))}/gshard.index.json").exists())

    def test_a_run_that_diverges_stops_and_keeps_its_checkpoints(self):
        self.losses(f"{SMALL} --optimizer sgd --steps 100 --stop-at 5 --checkpoints @/run")
        result = self.train("--checkpoints @/run --learning-rate 1e9 --weight-decay 1e9 --save-every 1 --keep 5")
        self.refused(result, "diverged", "--learning-rate")
        self.assertTrue((self.folder / "run/step-5").exists())

    def test_a_new_run_keeps_the_log_of_an_earlier_one(self):
        self.losses(f"{SMALL} --steps 3")
        earlier = self.log.read_text()
        self.assertEqual(len(self.losses(f"{SMALL} --steps 2")), 3)
        self.assertEqual((self.folder / "log.csv.1").read_text(), earlier)

    def test_resuming_notices_a_changed_text_and_a_damaged_or_missing_checkpoint(self):
        self.losses(f"{SMALL} --stop-at 1 --checkpoints @/run")
        self.assertNotIn("warning", self.train("--checkpoints @/run --stop-at 2").stderr)
        self.text.write_text(TEXT[::-1], "utf-8")
        self.assertIn("warning: the text", self.train("--checkpoints @/run --stop-at 3").stderr)
        self.refused(self.train("--checkpoints @/runs --generate"), "runs", "no checkpoint")
        self.refused(self.train("--checkpoints @/run/step-3"), "one checkpoint")
        self.refused(self.train("--checkpoints @/log.csv/run"), "cannot save checkpoints")
        (self.folder / "run/step-3/gshard.index.json").write_text("{")
        self.refused(self.train("--checkpoints @/run"), "corrupt", "step-3 away")

    def test_a_file_from_windows_reads_like_a_clean_one(self):
        expected = self.losses(f"{SMALL} --steps 3")
        self.text.write_text(TEXT, "utf-8-sig", newline="\r\n")
        self.assertEqual(self.losses(f"{SMALL} --steps 3"), expected)

    def test_bad_input_is_refused_by_name(self):
        self.refused(self.train("--width 10 --heads 4"), "--width")
        self.refused(self.train("--dropout nan"), "--dropout")
        self.refused(self.train("--context 1000"), "a text.txt", "--context 1000")
        self.refused(self.train("--prompt Z"), "--prompt", "'Z'")
        self.log.write_text("my notes\n")
        self.refused(self.train(f"{SMALL} --data 2"), "not a log")
        self.assertEqual(self.log.read_text(), "my notes\n")
        self.text.write_bytes(b"fine\ncaf\xe9\n")
        self.refused(self.train(""), "a text.txt", "line 2", "UTF-8")
        self.text.unlink()
        self.refused(self.train(""), "a text.txt")

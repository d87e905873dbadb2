"""What the four training programs share: they lose no work, and waste none, under their default settings."""

import os
import resource
import shutil
import signal
import subprocess
import time

from support.programs import BUILD, MPIEXEC, SOURCE, TrainingTest, mostly_waits, needs_mpi

SMALL = "--layers 2 --width 16 --context 8 --batch 2 --sample 0"
PAIRS = "".join(f"{a} {b}\t{b} {a}\n" for a in ("red", "green", "blue") for b in ("cat", "dog", "fox")) * 5
TRANSLATE = "--train @/pairs.tsv --layers 2 --width 16 --heads 2 --head-width 4 --hidden 16 --experts 2 --warmup 1"
TEXT = "the quick brown fox jumps over the lazy dog\n" * 60


class LostWork(TrainingTest):
    program = "train_lm"

    def setUp(self):
        super().setUp()
        (self.folder / "text.txt").write_text(TEXT)
        (self.folder / "pairs.tsv").write_text(PAIRS)

    def steps(self, folder="run"):
        return sorted(int(index.parent.name[5:]) for index in (self.folder / folder).glob("step-*/gshard.index.json"))

    def in_background(self, flags, prefix=(), **options):
        command = [*prefix, BUILD / "bin" / self.program, *flags.replace("@", str(self.folder)).split()]
        process = subprocess.Popen(command, cwd=self.folder, stderr=subprocess.PIPE, text=True, **options)
        self.addCleanup(process.__exit__, None, None, None)
        self.addCleanup(process.kill)
        return process

    def wait_for_rows(self, rows):
        log, deadline = self.folder / "log.csv", time.monotonic() + 60
        while not log.exists() or log.read_text().count("\n") <= rows:
            self.assertLess(time.monotonic(), deadline)
            time.sleep(0.01)

    def test_a_resumed_run_keeps_what_it_was_told_to_keep(self):
        self.output(self.start(f"{SMALL} --checkpoints @/run --steps 35 --stop-at 25 --save-every 5 --keep 100"))
        self.output(self.start("--checkpoints @/run"))
        self.assertEqual(self.steps(), list(range(5, 40, 5)))

    def test_a_run_from_the_first_release_that_kept_more_than_usual_keeps_all(self):
        for step in range(3):
            shutil.copytree(SOURCE / "tests/released/runs/train_lm/step-2", self.folder / f"run/step-{step}")
        (self.folder / "run/step-9").mkdir()
        self.output(self.start("--checkpoints @/run --steps 6 --save-every 1"))
        self.assertEqual(self.steps(), list(range(7)))

    def test_a_second_run_is_refused_and_a_killed_one_leaves_no_lock(self):
        first = self.in_background(
            f"{SMALL} --steps 100000000 --save-every 100000000 --checkpoints @/run --log @/log.csv"
        )
        self.wait_for_rows(2)
        self.refused(self.start(f"{SMALL} --steps 2 --checkpoints @/run"), "another run is saving there")
        first.kill()
        first.wait()
        self.output(self.start(f"{SMALL} --steps 2 --checkpoints @/run"))
        self.assertEqual(os.listdir(self.folder / "run"), ["step-2"])

    def test_weights_that_diverged_do_not_replace_good_ones(self):
        self.output(self.start(f"{SMALL} --steps 20 --stop-at 12 --keep 1 --checkpoints @/run"))
        for flags in ("1e9", "1e9 --stop-at 13", "100 --save-every 1", "8"):
            with self.subTest(flags):
                self.refused(self.start(f"{SMALL} --checkpoints @/run --learning-rate {flags}"), "diverged")
                self.assertEqual(self.steps(), [12])

    def test_another_runs_log_is_copied_before_it_is_cut(self):
        self.output(self.start(f"{SMALL} --steps 9 --log @/log.csv"))
        other = (self.folder / "log.csv").read_text()
        self.output(self.start(f"{SMALL} --steps 5 --stop-at 2 --checkpoints @/run"))
        self.output(self.start("--checkpoints @/run --log @/log.csv"))
        self.assertEqual((self.folder / "log.csv.1").read_text(), other)

    def test_a_closed_terminal_saves_unless_the_run_is_under_nohup(self):
        flags = f"{SMALL} --steps 100000000 --log @/log.csv"
        process = self.in_background(flags, preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL))
        self.wait_for_rows(2)
        process.send_signal(signal.SIGHUP)
        process.send_signal(signal.SIGHUP)
        self.assertEqual(process.wait(60), 129)
        self.assertEqual(self.steps("train_lm-1"), self.log("step")[-1:])
        (self.folder / "log.csv").unlink()
        process = self.in_background(flags, prefix=["nohup"], stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
        self.wait_for_rows(2)
        process.send_signal(signal.SIGHUP)
        self.wait_for_rows(len(self.log("step")) + 50)

    def test_a_save_that_fails_is_reported_long_before_the_next(self):
        def allow_only_the_log():
            signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
            resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

        flags = f"{SMALL} --width 64 --steps 2000 --save-every 300 --checkpoints @/run --log @/log.csv"
        process = self.in_background(flags, preexec_fn=allow_only_the_log)
        self.assertEqual(process.wait(60), 1)
        self.assertIn("File too large", process.stderr.read())
        self.assertLess(self.log("step")[-1], 600)

    def test_a_model_of_the_users_own_data_is_saved(self):
        done = self.start(f"@/text.txt {SMALL} --steps 3", cwd=self.folder)
        self.assertIn("saved step 3; go on with --checkpoints train_lm-1", done.stderr)
        self.output(self.start("--checkpoints @/train_lm-1 --evaluate"))
        self.output(self.start(f"{SMALL} --steps 3", cwd=self.folder))
        self.assertFalse((self.folder / "train_lm-2").exists())

    def test_a_leading_zero_is_not_octal(self):
        self.output(self.start(f"{SMALL} --steps 010 --stop-at=09 --checkpoints @/run"))
        self.output(self.start("--checkpoints @/run"))
        self.assertEqual(self.steps(), [9, 10])

    def test_a_run_that_cannot_fit_is_refused_before_it_takes_memory(self):
        for program, flags in (
            ("train_lm", "--layers 1000 --width 16384"),
            ("train_lm", "--batch 1000000 --width 4096"),
            ("palm", "--layers 1000 --width 16384"),
            ("switch_transformer", "--experts 100000 --hidden 100000"),
            ("translate", "--batch-tokens 1000000000"),
        ):
            with self.subTest(program=program, flags=flags):
                self.program = program
                self.refused(self.start(flags), "does not fit in memory", " bytes (")

    def test_a_vocabulary_cannot_change_on_resuming(self):
        text = "@/text.txt --width 16 --heads 2 --head-width 4 --context 12 --batch 4"
        for program, flags, flag in (
            ("palm", f"{text} --layers 1 --sample 0 --peak-flops 1e9", "--vocabulary"),
            ("switch_transformer", f"{text} --hidden 16 --max-tokens 2", "--vocabulary"),
            ("translate", TRANSLATE, "--source-vocabulary"),
            ("translate", TRANSLATE, "--target-vocabulary"),
        ):
            with self.subTest(program=program, flag=flag):
                self.program = program
                same = f"{flags} --checkpoints @/{program}{flag} {flag} 5000"
                self.output(self.start(f"{same} --stop-at 1"))
                self.refused(self.start(f"{same} {flag} 6000"), f"trained with {flag} 5000")
                self.output(self.start(f"{same} --stop-at 2"))

    def test_a_text_with_no_line_ends_takes_no_more_memory_than_one_with_them(self):
        self.program = "switch_transformer"
        flags = "@/text.txt --width 16 --heads 2 --head-width 4 --hidden 16 --steps 1 --eval-tokens 1 --max-tokens 1"
        peaks = []
        for text in (TEXT * 1500, TEXT.replace("\n", " ") * 1500):
            (self.folder / "text.txt").write_text(text)
            process = self.in_background(flags, stdout=subprocess.DEVNULL)
            _, status, usage = os.wait4(process.pid, 0)
            self.assertEqual(status, 0, process.stderr.read())
            peaks.append(usage.ru_maxrss)
        self.assertLess(peaks[1], 1.3 * peaks[0])

    def test_a_very_long_held_out_pair_is_cut(self):
        self.program = "translate"
        (self.folder / "long.tsv").write_text("red cat " * 100_000 + "\t" + "cat red " * 100_000)
        (self.folder / "short.tsv").write_text("red cat " * 50 + "\t" + "cat red " * 50)
        printed = self.output(
            self.start(f"{TRANSLATE} --valid @/long.tsv --max-length 40 --steps 2 --checkpoints @/run")
        )
        expected = self.output(self.start("--checkpoints @/run --evaluate --valid @/short.tsv"))
        self.assertEqual(printed.split(": ")[1], expected.split(": ")[1])

    def test_a_run_saves_before_it_evaluates_and_a_signal_ends_the_evaluation(self):
        (self.folder / "text.txt").write_text(TEXT * 20_000)
        flags = f"@/text.txt {SMALL} --context 1 --batch 1 --steps 2 --eval-tokens 1000000000"
        process = self.in_background(f"{flags} --checkpoints @/run --log @/log.csv")
        deadline = time.monotonic() + 60
        while self.steps() != [2]:
            self.assertLess(time.monotonic(), deadline)
            time.sleep(0.01)
        process.terminate()
        self.assertEqual(process.wait(60), 143)
        self.assertEqual((self.log("step"), self.log("held_out_loss")), ([1, 2], []))

    def check_a_pause_at_the_keyboard(self, launcher):
        self.program = "translate"
        self.output(self.start(f"{TRANSLATE} --steps 1 --checkpoints @/run"))
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "env": os.environ | {"GSHARD_TIMEOUT": "2"}}
        process = self.in_background("--checkpoints @/run --translate --expert 2", prefix=launcher, **pipes)
        print("red cat\nblue", end="", file=process.stdin, flush=True)
        time.sleep(4)
        answers, said = process.communicate(" fox\n", 60)
        self.assertEqual((process.returncode, answers.count("\n")), (0, 2), said)

    @mostly_waits
    def test_threads_wait_for_the_keyboard(self):
        self.check_a_pause_at_the_keyboard([])

    @needs_mpi
    @mostly_waits
    def test_processes_wait_for_the_keyboard(self):
        self.check_a_pause_at_the_keyboard([MPIEXEC, "-n", "2"])

"""translate, as its users run it."""

import json
import random
import subprocess

from support.programs import BUILD, TrainingTest, needs_mpi

TINY = "--layers 2 --width 16 --heads 2 --head-width 8 --hidden 16 --experts 3 --batch-tokens 96 --warmup 5"
EXACT = f"{TINY} --dtype double --steps 8 --groups 2 --beams 2"
ENGLISH = ["red", "green", "cat", "dog", "runs", "sleeps"]
LANGUAGES = {"de": ["rot", "grün", "Katze", "Hund", "läuft", "schläft"], "ja": ["赤", "緑", "猫", "犬", "走る", "寝る"]}


def sentences(language, count, seed):
    """Pairs, in which the second language puts its words in reverse."""
    draws = random.Random(seed)
    for _ in range(count):
        chosen = draws.sample(range(6), draws.randint(1, 3))
        source = [LANGUAGES[language][i] for i in chosen]
        yield " ".join(source if language == "de" else reversed(source)), " ".join(ENGLISH[i] for i in chosen)


class Translate(TrainingTest):
    program = "translate"
    inputs = "--train @/a.de @/a.en --train @/b.tsv"

    def setUp(self):
        super().setUp()
        self.german = list(sentences("de", 600, 1))
        self.write("a.de", [source for source, _ in self.german])
        self.write("a.en", [target for _, target in self.german])
        self.write("b.tsv", ["\t".join(pair) for pair in sentences("ja", 200, 2)])

    def write(self, name, lines, **how):
        (self.folder / name).write_text("\n".join(lines) + "\n", **{"encoding": "utf-8"} | how)

    def test_it_learns_two_languages_and_translates_standard_input(self):
        self.output(self.train(f"{TINY} --width 32 --steps 700 --batch-tokens 160 --dropout 0 --checkpoints @/run"))
        self.assertLess(self.log("held_out_loss")[-1], 0.3)
        self.assertGreater(self.log("loss")[0], 5)
        for name in ("a.de", "a.en", "b.tsv"):
            (self.folder / name).unlink()
        pairs = [*sentences("de", 20, 3), ("", ""), *sentences("ja", 20, 4)]
        given = "\ufeff" + "\r\n".join(source for source, _ in pairs)
        best = self.output(self.start("--checkpoints @/run --translate", stdin=given))
        for found in (
            best,
            self.output(self.start("--checkpoints @/run --translate --beams 1 --model 2", stdin=given)),
        ):
            right = [line == target for line, (_, target) in zip(found.splitlines(), pairs, strict=True)]
            self.assertGreaterEqual(sum(right), 38)
            self.assertTrue(right[20])
        with self.subTest("on two processes"):
            self.assertEqual(
                self.output(self.start("--checkpoints @/run --translate --expert 2", stdin=given, ranks=2)), best
            )

    def check_meshes(self, mpi):
        meshes = {"--expert 2": 2, "--data 2 --model 2 --split-weights --remat": 4, "--expert 3": 3}
        self.assert_meshes_agree(EXACT, meshes, mpi)

    def test_every_mesh_of_threads_gives_the_same_losses_and_translations(self):
        self.check_meshes(mpi=False)

    @needs_mpi
    def test_every_mesh_of_processes_gives_the_same_losses_and_translations(self):
        self.check_meshes(mpi=True)

    def test_a_run_resumes_on_another_mesh_and_is_evaluated(self):
        printed = self.assert_resumes(EXACT, "--expert 2", "--model 2 --beams 2")
        losses = [line for line in printed.splitlines() if "held-out" in line]
        self.assertEqual(self.output(self.start("--checkpoints @/run --evaluate")).splitlines(), losses)
        self.refused(self.start("--checkpoints @/run --hidden 9"), "trained with --hidden 16")
        self.write("b.tsv", ["猫\tcat", "犬\tdog"])
        for flags in ("--evaluate", "--steps 9"):
            self.assertIn("warning: the data", self.start(f"--checkpoints @/run {flags}").stderr)
        self.assertIn("nothing is trained", self.start("--checkpoints @/run --beams 1").stderr)

    def test_the_temperature_evens_out_the_languages(self):
        self.write("a.de", ["rot"] * 900)
        self.write("a.en", ["red"] * 900)
        self.write("b.tsv", ["猫\tcat cat cat cat cat cat cat"] * 100)
        for temperature, share in ((1, 0.1), (2, 0.25), (1e6, 0.5)):
            flags = "--steps 300 --groups 1 --batch-tokens 16 --valid @/b.tsv --experts 0"
            flags += f" --sampling-temperature {temperature}"
            self.output(self.train(f"{TINY} {flags} --learning-rate 0 --dropout 0 --label-smoothing 0 --beams 1"))
            # Nothing is learnt, so a batch of the long pair has the held-out loss. It holds 2 of those, or 8 others.
            long = sum(abs(loss - self.log("held_out_loss")[-1]) < 1e-4 for loss in self.log("loss"))
            self.assertAlmostEqual(2 * long / (2 * long + 8 * (300 - long)), share, delta=0.02)

    def test_files_as_people_save_them_read_like_clean_ones(self):
        expected = self.results(EXACT)
        sources, targets = map(list, zip(*self.german, strict=True))
        self.write(
            "a.de", [*sources[:5], "", "ohne Übersetzung", *sources[5:], "", " "], encoding="utf-8-sig", newline="\r\n"
        )
        self.write("a.en", [*targets[:5], "", "", *targets[5:]])
        self.write("b.tsv", ["", *("\t".join(pair) for pair in sentences("ja", 200, 2)), "\t"], newline="\r\n")
        self.assert_same(self.results(EXACT), expected)
        self.write("a.de", [source.replace(" ", "\r", 1) for source in sources], newline="\r\n")
        self.write("a.en", targets, newline="\r")
        self.write("b.tsv", ['"{}"\t"{}"\t'.format(*pair) for pair in sentences("ja", 200, 2)])
        self.assert_same(self.results(EXACT), expected)

    def test_quotes_are_text_unless_a_spreadsheet_wrote_them(self):
        for line, source in (('"ja"\tyes', '"ja"'), ('"sag ""ja"""\tsay yes', 'sag "ja"')):
            self.write("c.tsv", [line])
            self.assertIn(f"  {source}\n", self.output(self.train(f"{TINY} --steps 1 --valid @/c.tsv --beams 1")))

    def test_a_script_with_more_characters_than_pieces_is_learnt(self):
        self.write("b.tsv", [*(f"rot\t{chr(0x4E00 + i)}{chr(0x5E00 + i)}" for i in range(400)), "rot\t"])
        done = self.train(f"{TINY} --steps 1 --target-vocabulary 300 --beams 1")
        self.output(done)
        self.assertIn("without 1 that have a blank side", done.stderr)

    def test_bad_input_names_the_file_and_the_line(self):
        self.output(self.train(f"{TINY} --steps 1 --checkpoints @/run --beams 1"))
        command = [BUILD / "bin/translate", "--checkpoints", self.folder / "run", "--translate", "--beams", "1"]
        for line, cause in ((b"caf\xe9", b"line 2 is not UTF-8"), (b"a " * 3000, b"line 2 is longer than the limit")):
            done = subprocess.run(command, input=b"rot\n" + line, capture_output=True, check=False)
            self.assertEqual((done.returncode, done.stdout.count(b"\n")), (1, 1))
            self.assertIn(cause, done.stderr)
        self.refused(self.start("--checkpoints @/none --translate"), "no checkpoint")
        self.refused(self.start("--train @/a.de @/a.en @/b.tsv"), "one TSV or two")
        self.refused(self.start("--train @/b.tsv @/b.tsv"), "both TSV")
        self.refused(self.train("--layers 3"), "--layers must be even")
        self.refused(self.train("--train @/none"), "none", "cannot read")
        self.write("b.tsv", ["a\tb", "c\td\te"])
        self.refused(self.train(""), "b.tsv: line 2 has more than two columns")
        self.write("a.en", ["red", "cat"])
        self.refused(self.train(""), "a.de: line 3 has no partner", "a.en has only 2 lines")
        (self.folder / "a.en").write_bytes(b"red\ncaf\xe9\n")
        self.refused(self.train(""), "a.en: line 2 is not UTF-8")

    def test_with_no_data_it_learns_numbers_in_words(self):
        printed = self.output(self.start("--steps 2 --beams 1 --dtype bfloat16"))
        for part in ("German: held-out loss", "  vierundsiebzig\n", "French: held-out loss", "  cent cinquante\n"):
            self.assertIn(part, printed)

    def test_the_dry_run_builds_the_papers_six_models(self):
        published = {"600B": 2048, "200B": 2048, "150B": 512, "50B": 512, "37B": 128, "12.5B": 128}
        for name, devices in published.items():
            report = json.loads(self.output(self.start(f"--dry-run --json --paper {name}")))
            self.assertAlmostEqual(report["weights"] / (1e9 * float(name[:-1])), 1, delta=0.08)
            self.assertEqual((report["devices"], report["fits"]), (devices, True))
        self.assertIn("2048 x tpu-v3", self.output(self.start("--dry-run")))

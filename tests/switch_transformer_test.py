"""switch_transformer, as its users run it. fixtures/make_t5_fixtures.py saved Transformers' models and logits."""

import array
import json
import random
import re
import shutil
import unittest

from support.programs import MPIEXEC, SOURCE, TrainingTest, needs_mpi

MODELS = SOURCE / "tests/fixtures/t5"
TINY = (
    "--vocabulary 450 --encoder-layers 2 --decoder-layers 2 --width 16 --heads 2 --head-width 8 --hidden 16 "
    "--experts 3 --context 12 --batch 6 --groups 3 --warmup 5 --max-tokens 8"
)
EXACT = f"{TINY} --dtype double --steps 6 --dropout 0.1 --expert-dropout 0.4"
COUNT = "one two three four five six seven eight nine ten eleven "


def tensors_in(path):
    raw = path.read_bytes()
    start = 8 + int.from_bytes(raw[:8], "little")
    spans = {name: entry["data_offsets"] for name, entry in json.loads(raw[8:start]).items() if name.isdigit()}
    return {name: array.array("f", raw[start + first : start + stop]) for name, (first, stop) in spans.items()}


class SwitchTransformer(TrainingTest):
    program = "switch_transformer"
    inputs = "@/text.txt"

    def setUp(self):
        super().setUp()
        (self.folder / "text.txt").write_text(f"{COUNT.strip()}\n" * 60)

    def answer(self, model, flags="", ranks=None):
        prompts = (MODELS / "prompts.txt").read_text()
        return self.start(f"--pretrained {model} --generate --max-tokens 14 {flags}", stdin=prompts, ranks=ranks)

    def test_hugging_faces_folders_give_transformers_logits_along_its_greedy_answers(self):
        meshes = [("", None), ("--model 3", None), ("--expert 2 --data 2 --split-weights --batch 2", None)]
        for name in ("plain", "gated", "switch"):
            expected = tensors_in(MODELS / f"{name}.safetensors")
            for mesh, ranks in meshes + [("--expert 2", 2)] * bool(MPIEXEC):
                with self.subTest(name=name, mesh=mesh):
                    self.output(self.answer(MODELS / name, f"--logits @/logits {mesh}", ranks))
                    found = tensors_in(next(self.folder.glob("logits/part-*-0.safetensors")))
                    for line, logits in expected.items():
                        self.assertLess(max(abs(a - b) for a, b in zip(found[line], logits, strict=True)), 1e-3)

    def test_the_printed_answer_is_the_greedy_one(self):
        # This model writes only sentinels, which count down from 123 in a vocabulary of 127.
        logits = tensors_in(MODELS / "plain.safetensors")["3"]
        rows = [logits[127 * step : 127 * (step + 1)] for step in range(14)]
        expected = " ".join(f"<extra_id_{123 - row.index(max(row))}>" for row in rows)
        for given in ("\non\n", "\ufeff\r\non", "\ron\r"):
            done = self.start(f"--pretrained {MODELS}/plain --generate --max-tokens 14", stdin=given)
            self.assertEqual(self.output(done), f"\n{expected}\n")

    def test_an_unsupported_folder_is_refused_by_name(self):
        model = shutil.copytree(MODELS / "switch", self.folder / "model")
        clean = json.loads((model / "config.json").read_text())
        faults = {"model_type": "bart", "router_bias": True, "dense_act_fn": "gelu", "d_model": -8, "vocab_size": 999}
        faults |= {"quantization_config": {}, "num_heads": None, "eos_token_id": [1, 2], "num_layers": 1}
        for field, value in faults.items():
            (model / "config.json").write_text(json.dumps(clean | {field: value}))
            self.refused(self.answer(model), "config.json", field)
        (model / "config.json").write_text(json.dumps(clean | {"num_experts": 4}))
        self.refused(self.answer(model), "experts.expert_3")
        (model / "config.json").write_text(json.dumps(clean, indent=2), "utf-8-sig", newline="\r\n")
        self.assertEqual(self.output(self.answer(model)), self.output(self.answer(MODELS / "switch")))
        (model / "spiece.model").write_text("not a model")
        self.refused(self.answer(model), "spiece.model")
        for name in ("spiece.model", "model.safetensors", "config.json"):
            (model / name).unlink()
            self.refused(self.answer(model), name)

    def test_it_fine_tunes_a_folder_and_needs_it_no_more(self):
        model = shutil.copytree(MODELS / "switch", self.folder / "model")
        flags = "--context 12 --batch 8 --steps 40 --warmup 1 --learning-rate 0.03 --checkpoints @/run --max-tokens 2"
        before = float(self.output(self.train(f"--pretrained {model} {flags} --evaluate")).split()[-1])
        self.output(self.train(f"--pretrained {model} {flags}"))
        self.refused(self.answer(MODELS / "plain", "--checkpoints @/run"), "did not start from")
        for folder in ("run", "run/step-40", "model"):
            self.refused(self.answer(model, f"--checkpoints @/run --logits @/{folder}"), "holds other files")
        shutil.rmtree(model)
        self.assertLess(float(self.output(self.start("--checkpoints @/run --evaluate")).split()[-1]), before - 1)

    def test_it_learns_to_fill_in_spans(self):
        self.output(self.train(f"{TINY} --width 32 --batch 12 --steps 500 --checkpoints @/run"))
        self.assertGreater(self.log("loss")[0], 5)
        self.assertLess(self.log("held_out_loss")[-1], 0.1)
        given = "one two three four five six seven eight nine ten <extra_id_0>\n\n"
        for flags in ("", "--beams 3 --expert 2"):
            found = self.output(self.start(f"--checkpoints @/run --generate {flags}", stdin=given))
            self.assertEqual(found, "<extra_id_0> eleven one\n\n")

    def test_the_spans_and_the_input_make_up_the_text(self):
        words = random.Random(0).choices(COUNT.split(), k=3000)
        (self.folder / "text.txt").write_text(" ".join(words))
        printed = self.output(self.train(f"{TINY} --context 100 --steps 1 --dtype bfloat16"))
        shown, hidden = (re.split(r"<extra_id_\d>", line.split(": ")[1]) for line in printed.splitlines()[:2])
        self.assertEqual((len(hidden[1:]), len("".join(hidden).split())), (5, 15))
        self.assertEqual("".join(a + b for a, b in zip(shown, hidden[1:], strict=False)).split(), words[:100])

    def check_meshes(self, mpi):
        meshes = {"--expert 2": 2, "--data 2 --model 2 --split-weights --remat": 4, "--expert 3": 3}
        self.assert_meshes_agree(EXACT, meshes, mpi)

    def test_every_mesh_of_threads_gives_the_same_losses_and_answers(self):
        self.check_meshes(mpi=False)
        self.assertNotEqual(self.results(f"{EXACT} --expert-dropout 0")[0][0], self.results(EXACT)[0][0])

    @needs_mpi
    def test_every_mesh_of_processes_gives_the_same_losses_and_answers(self):
        self.check_meshes(mpi=True)

    def test_a_run_resumes_on_another_mesh(self):
        self.assert_resumes(EXACT, "--expert 2", "--model 2 --max-tokens 8")
        self.refused(self.start("--checkpoints @/run --experts 2"), "trained with --experts 3")
        self.refused(self.train("--batch 6"), "a multiple of --groups")

    def test_with_no_text_it_trains_on_the_story(self):
        self.assertIn("held out: ", self.output(self.start("--steps 2 --max-tokens 2")))

    def test_the_dry_run_builds_switch_c(self):
        report = json.loads(self.output(self.start("--dry-run --json")))
        self.assertEqual((round(report["weights"] / 1e10), report["devices"], report["fits"]), (157, 2048, True))
        self.assertEqual((report["input_tokens"], report["target_tokens"]), (512, 114))


if __name__ == "__main__":
    unittest.main()

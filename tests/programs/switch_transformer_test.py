"""switch_transformer, as its users run it. fixtures/make_t5_*.py saved Transformers' models and logits."""

import array
import json
import random
import re
import shutil

from support.programs import SOURCE, TrainingTest, needs_mpi

MODELS = SOURCE / "tests/fixtures/t5"
VARIANTS = json.loads((MODELS / "variants.json").read_text())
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


def store_rolled_embeddings(path, rolled):
    """Adds a copy of shared.weight under each name, with its rows moved up by so many."""
    raw = path.read_bytes()
    start = 8 + int.from_bytes(raw[:8], "little")
    header, data = json.loads(raw[8:start]), raw[start:]
    shared = header["shared.weight"]
    table = data[slice(*shared["data_offsets"])]
    for name, rows in rolled.items():
        cut = rows * len(table) // shared["shape"][0]
        header[name] = shared | {"data_offsets": [len(data), len(data) + len(table)]}
        data += table[cut:] + table[:cut]
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)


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
            for mesh, ranks in [*meshes, ("--expert 2", 2)]:
                with self.subTest(name=name, mesh=mesh):
                    self.output(self.answer(MODELS / name, f"--logits @/logits {mesh}", ranks))
                    found = tensors_in(next(self.folder.glob("logits/part-*-0.safetensors")))
                    for line, logits in expected.items():
                        self.assertLess(max(abs(a - b) for a, b in zip(found[line], logits, strict=True)), 1e-3)

    def folder_of(self, variant):
        model = self.folder / "model"
        shutil.rmtree(model, ignore_errors=True)
        shutil.copytree(MODELS / variant["base"], model)
        if "pieces" in variant:
            shutil.copy(MODELS / variant["pieces"], model / "spiece.model")
        config = json.loads((model / "config.json").read_text())
        config = {field: value for field, value in config.items() if field not in variant.get("dropped", [])}
        files = variant.get("files", {})
        for name, fields in (files | {"config.json": config | files.get("config.json", {})}).items():
            (model / name).write_text(json.dumps(fields))
        store_rolled_embeddings(model / "model.safetensors", variant.get("rolled", {}))
        return model

    def assert_answers_as_recorded(self, variant, flags):
        prompts = "\n".join(variant["prompts"]) if "prompts" in variant else (MODELS / "prompts.txt").read_text()
        length = "" if "sets_length" in variant else "--max-tokens 14"
        printed = self.output(self.start(f"--generate --logits @/logits {length} {flags}", stdin=prompts))
        self.assertEqual(printed.splitlines(), variant["answers"])
        found = tensors_in(next(self.folder.glob("logits/part-*-0.safetensors")))
        for line, expected in enumerate(variant["peaks"], 1):
            logits = found[str(line)]
            peaks = [max(logits[at : at + 127]) for at in range(0, len(logits), 127)]
            self.assertLess(max(abs(a - b) for a, b in zip(peaks, expected, strict=True)), 1e-3)

    def test_embeddings_tokens_capacity_and_generation_settings_act_as_in_transformers(self):
        for name, variant in VARIANTS.items():
            model = self.folder_of(variant)
            for mesh in ("", "--expert 2 --model 2 --batch 2"):
                with self.subTest(name=name, mesh=mesh):
                    self.assert_answers_as_recorded(variant, f"--pretrained {model} {mesh}")

    def test_a_tuned_run_keeps_them_and_ties_only_equal_copies(self):
        for name in ("equal copies", "encoder", "all apart", "capacity", "tokenizer.json", "early beams"):
            with self.subTest(name=name):
                variant = VARIANTS[name]
                model = self.folder_of(variant)
                run = f"--checkpoints @/{name.replace(' ', '-')}"
                done = self.train(f"--pretrained {model} {run} --context 12 --batch 4 --steps 1 --learning-rate 0")
                self.output(done)
                self.assertRegex(done.stderr, rf"\b{variant['weights']} weights")
                shutil.rmtree(model)
                self.assert_answers_as_recorded(variant, run)

    def test_a_training_text_is_cut_at_added_tokens(self):
        model = self.folder_of(VARIANTS["added_tokens.json"])
        flags = f"--pretrained {model} --context 12 --batch 4 --steps 1"
        (self.folder / "text.txt").write_text("<sep>" * 119)
        self.refused(self.train(flags), "it has 119 tokens")
        (self.folder / "text.txt").write_text("<sep>" * 120)
        self.assertIn(f"trained on: {'<sep>' * 10} <extra_id_0>\n", self.output(self.train(flags)))

    def test_flags_win_over_generation_settings(self):
        settings = {"generation_config.json": {"num_beams": 1000, "max_new_tokens": 2}}
        model = self.folder_of({"base": "gated", "files": settings})
        self.assertEqual(self.output(self.answer(model, "--beams 1")), self.output(self.answer(MODELS / "gated")))

    def test_other_generation_settings_are_refused_only_when_it_generates(self):
        faults = {"do_sample": True, "no_repeat_ngram_size": 3, "min_length": 30, "repetition_penalty": 1.2}
        faults |= {"bad_words_ids": [[5]], "forced_eos_token_id": 1, "num_beams": 1000, "use_cache": False}
        for name in ("config.json", "generation_config.json"):
            for field, value in faults.items():
                model = self.folder_of({"base": "switch", "files": {name: {field: value}}})
                config = json.loads((model / "config.json").read_text())
                (model / "config.json").write_text(json.dumps(config | {"expert_capacity": 3}))
                self.refused(self.answer(model), f"/{name}: {field}")
        for text in ('{"eos_token_id": [1, 2]}', '{"decoder_start_token_id": 0}'):
            (model / "generation_config.json").write_text(text)
            self.refused(self.answer(model), "generation_config.json: eos_token_id")
        (model / "generation_config.json").write_text('{"do_sample": true}')
        flags = "--checkpoints @/run --context 12 --batch 4 --steps 1 --max-tokens 2"
        self.output(self.train(f"--pretrained {model} {flags}"))
        self.assertIn("held-out loss", self.output(self.start("--checkpoints @/run --evaluate")))
        self.refused(self.start("--checkpoints @/run --generate", stdin="on"), "generation_config.json: do_sample")
        (model / "generation_config.json").write_text('{"max_new_tokens": 2}')
        self.assertIn("2 tokens in", self.start("--checkpoints @/run --generate", stdin="on").stderr)

    def test_an_unsupported_tokenizer_is_refused_by_name(self):
        for name, field, value in (
            ("added_tokens.json", "fox", 126),
            ("added_tokens.json", "fox", "124"),
            ("tokenizer_config.json", "added_tokens_decoder", {"124": {"content": "fox", "single_word": True}}),
            ("tokenizer_config.json", "added_tokens_decoder", {"5": {"content": "fox"}}),
            ("tokenizer_config.json", "extra_ids", -1),
            ("tokenizer_config.json", "split_special_tokens", True),
            ("tokenizer_config.json", "eos_token", "<pad>"),
            ("special_tokens_map.json", "sep_token", "<sep>"),
            ("tokenizer.json", "added_tokens", [{"content": "fox"}]),
            ("tokenizer.json", "model", {"vocab": [["fox", 0]] * 30}),
        ):
            model = self.folder_of({"base": "plain", "files": {name: {field: value}}})
            self.refused(self.answer(model), f"{name}: {field}")
        model = self.folder_of({"base": "plain", "files": {"tokenizer_config.json": {"extra_ids": 104}}})
        self.refused(self.answer(model), "config.json: vocab_size")
        (model / "tokenizer_config.json").write_text('{"extra_ids": 2}')
        self.refused(self.train(f"--pretrained {model}"), "tokenizer_config.json: extra_ids gives 2", "needs 3")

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
        faults |= {"expert_capacity": 0}
        for field, value in faults.items():
            (model / "config.json").write_text(json.dumps(clean | {field: value}))
            self.refused(self.answer(model), "config.json", field)
        (model / "config.json").write_text(json.dumps(clean | {"num_experts": 4}))
        self.refused(self.answer(model), "router.classifier.weight", "F32[3, 8]", "F32[4, 8]")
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

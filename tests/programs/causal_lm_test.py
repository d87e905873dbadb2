"""causal_lm on the seeded models that Transformers saved in fixtures/causal_lm."""

import json
import math
import shutil
import statistics

from support.programs import SOURCE, TrainingTest, needs_mpi
from support.safetensors_files import distance, read_tensors, write_tensors

FIXTURES = SOURCE / "tests/fixtures/causal_lm"
EXPECTED = json.loads((FIXTURES / "expected.json").read_text())
PROMPTS = "".join(" ".join(map(str, prompt)) + "\n" for prompt in EXPECTED["prompts"])
MESHES = {"": 1, "--model 2": 2, "--expert 2": 2, "--expert 3": 3, "--data 2 --split-weights --expert 2 --model 2": 8}
LONG_MESHES = [
    "--micro-batches 2",
    "--pipeline 2 --remat",
    "--sequence 3",
    "--pipeline 2 --sequence 2 --data 2 --split-weights --expert 2 --model 2",
]
TEXT = "@/text --tokens --context 14"
LORA = "--lora 3 --lora-alpha 5 --lora-experts --batch 3 --steps 6 --warmup 1 --learning-rate 0.02"


class CausalTest(TrainingTest):
    program = "causal_lm"
    inputs = TEXT

    def setUp(self):
        super().setUp()
        (self.folder / "text").write_text(json.dumps(EXPECTED["text"]))

    def model(self, family, changes=None, generation=None):
        """Copies it to @/model. A change to None removes a field."""
        folder = self.folder / "model"
        shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(FIXTURES / family, folder)
        config = json.loads((folder / "config.json").read_text())
        for field, value in (changes or {}).items():
            config.pop(field, None)
            config |= {} if value is None else {field: value}
        (folder / "config.json").write_text(json.dumps(config))
        if generation:
            (folder / "generation_config.json").write_text(json.dumps(generation))
        return "--pretrained @/model"

    def logits(self, flags, ranks=None):
        self.output(self.start(f"{TEXT} --evaluate --logits @/logits.safetensors {flags}", ranks=ranks))
        return read_tensors(self.folder / "logits.safetensors")["logits"][1]

    def generate(self, flags, stdin=PROMPTS, ranks=None):
        return self.start(f"--generate --tokens {flags}", stdin=stdin, ranks=ranks)

    def answers(self, flags, **how):
        return [list(map(int, line.split())) for line in self.output(self.generate(flags, **how)).splitlines()]

    def perplexity(self, flags):
        return json.loads(self.output(self.start(f"--evaluate --json {flags}")))


class LikeTransformers(CausalTest):
    def check_family(self, family, mesh, ranks=None):
        model = f"{self.model(family)} {mesh}"
        expected = read_tensors(FIXTURES / f"{family}.safetensors")
        self.assertLess(distance(self.logits(f"{model} --batch 2", ranks), expected["logits"][1]), 2e-5)
        greedy = EXPECTED["models"][family]["greedy"]
        self.assertEqual(self.answers(f"{model} --max-tokens 10 --batch 3", ranks=ranks), greedy)
        self.check_gradients(family, mesh, ranks)

    def check_gradients(self, family, mesh, ranks=None):
        model = f"{self.model(family)} {mesh}"
        expected = read_tensors(FIXTURES / f"{family}.safetensors")
        del expected["logits"]
        # One step of SGD moves each weight by its gradient, clipped to a norm of 1.
        step = "--in-order --batch 2 --steps 1 --warmup 0 --optimizer sgd --learning-rate 0.5 --export @/out"
        shutil.rmtree(self.folder / "out", ignore_errors=True)
        self.output(self.train(f"{model} {step}", ranks))
        self.assertAlmostEqual(self.log("loss")[0], EXPECTED["models"][family]["loss"], 5)
        norm = math.sqrt(sum(value**2 for _, values in expected.values() for value in values))
        self.assertAlmostEqual(self.log("gradient_norm")[0] / norm, 1, 4)
        rate = self.log("learning_rate")[0] / max(norm, 1)
        before, after = (read_tensors(self.folder / name / "model.safetensors") for name in ("model", "out"))
        self.assertEqual(after.keys(), expected.keys())
        for name, (shape, gradient) in expected.items():
            self.assertEqual(after[name][0], shape)
            moved = [(a - b) / rate for a, b in zip(before[name][1], after[name][1], strict=True)]
            self.assertLess(distance(moved, gradient), 1e-5 * norm, name)

    def test_each_family_has_its_logits_answers_and_gradients_on_every_mesh(self):
        for family in EXPECTED["models"]:
            for mesh in MESHES:
                with self.subTest(f"{family} {mesh}"):
                    self.check_family(family, mesh)

    @needs_mpi
    def test_under_mpi(self):
        self.check_family("qwen2_moe", "--model 2", 2)
        self.check_family("granitemoe", "--expert 3", 3)
        self.check_gradients("qwen2_moe", "--pipeline 2 --sequence 2", 4)

    def test_pipelines_and_split_sequences_have_its_gradients_beside_the_other_axes(self):
        for family in EXPECTED["models"]:
            for mesh in LONG_MESHES:
                with self.subTest(f"{family} {mesh}"):
                    self.check_gradients(family, mesh)
        expected = read_tensors(FIXTURES / "mixtral.safetensors")["logits"][1]
        self.assertLess(distance(self.logits(f"{self.model('mixtral')} --batch 2 --sequence 3"), expected), 2e-5)

    def test_flags_that_a_pipeline_cannot_follow_are_refused(self):
        model = self.model("llama")
        self.refused(self.train(f"{model} --pipeline 3"), "the model's 2 blocks")
        self.refused(self.train(f"{model} --micro-batches 5"), "--batch of 4")
        self.refused(self.generate(f"{model} --sequence 2"), "for training and --evaluate")
        self.refused(self.start(f"{TEXT} {model} --evaluate --pipeline 2 --logits @/a.safetensors"), "--logits")

    def test_rope_scalings_windows_and_defaults(self):
        expected = read_tensors(FIXTURES / "variants.safetensors")
        for number, (family, changes) in enumerate(EXPECTED["variants"]):
            with self.subTest(changes):
                self.assertLess(distance(self.logits(self.model(family, changes)), expected[str(number)][1]), 2e-5)

    def test_the_fused_layout_of_transformers_5(self):
        for family in ("granitemoe", "mixtral"):
            expected = self.logits(self.model(family))
            shutil.copy(FIXTURES / f"{family}_fused.safetensors", self.folder / "model/model.safetensors")
            self.assertEqual(self.logits("--pretrained @/model"), expected)

    def test_a_stored_head_is_tied_only_if_it_is_equal(self):
        tied = self.logits(self.model("granitemoe"))
        path = self.folder / "model/model.safetensors"
        tensors = read_tensors(path)
        shape, values = tensors["model.embed_tokens.weight"]
        for factor in (1, 2):
            write_tensors(path, tensors | {"lm_head.weight": (shape, [factor * value for value in values])})
            self.assertEqual(list(self.logits("--pretrained @/model")), [factor * value for value in tied])
            self.output(self.start(f"--pretrained @/model --export @/out{factor}"))
            self.assertEqual(
                "lm_head.weight" in read_tensors(self.folder / f"out{factor}/model.safetensors"), factor > 1
            )

    def test_tied_weights_may_be_stored_as_the_head(self):
        tied = self.logits(self.model("granitemoe"))
        tensors = read_tensors(self.folder / "model/model.safetensors")
        tensors["lm_head.weight"] = tensors.pop("model.embed_tokens.weight")
        write_tensors(self.folder / "model/model.safetensors", tensors)
        self.assertEqual(self.logits("--pretrained @/model"), tied)

    def test_narrow_types_stay_close_and_are_the_default_of_their_files(self):
        exact = self.logits(self.model("llama"))
        for dtype, tolerance in {"bfloat16": 2**-6, "float16": 2**-9}.items():
            self.output(self.start(f"--pretrained @/model --dtype {dtype} --export @/{dtype}"))
            self.assertLess(0, distance(self.logits(f"--pretrained @/{dtype} --dtype float"), exact))
            own = self.perplexity(f"{TEXT} --pretrained @/{dtype}")
            config = json.loads((self.folder / dtype / "config.json").read_text())
            (self.folder / dtype / "config.json").write_text(json.dumps(config | {"dtype": None}))
            self.assertEqual(own, self.perplexity(f"{TEXT} --pretrained @/{dtype}"))
            self.assertEqual(own, self.perplexity(f"{TEXT} --pretrained @/model --dtype {dtype}"))
            self.assertLess(abs(own["loss"] - self.perplexity(f"{TEXT} --pretrained @/model")["loss"]), tolerance)

    def test_perplexity_counts_every_token_once(self):
        model = self.model("olmoe")
        first = self.perplexity(f"{TEXT} {model} --eval-tokens 28")
        self.assertAlmostEqual(first["perplexity"], math.exp(EXPECTED["models"]["olmoe"]["loss"]), 3)
        whole = self.perplexity(f"{TEXT} {model}")
        self.assertEqual(whole["tokens"], 199)
        self.assertAlmostEqual(self.perplexity(f"{TEXT} {model} --batch 4 --data 3")["loss"], whole["loss"], 5)
        self.assertEqual(self.perplexity(f"{TEXT} {model} --held-out")["tokens"], 19)


class Generating(CausalTest):
    greedy = EXPECTED["models"]["mixtral"]["greedy"]

    def test_it_obeys_the_folder_unless_a_flag_says_otherwise(self):
        ends = [self.greedy[0][4], self.greedy[2][2]]
        cut = [answer[: min([i for i, t in enumerate(answer) if t in ends] + [7])] for answer in self.greedy]
        self.assertEqual(self.answers(self.model("mixtral", {}, {"eos_token_id": ends, "max_new_tokens": 7})), cut)
        model = self.model("mixtral", {}, {"max_length": 19})
        expected = [answer[: 19 - len(p)] for p, answer in zip(EXPECTED["prompts"], self.greedy, strict=True)]
        self.assertEqual([answer[:10] for answer in self.answers(f"{model} --batch 4")], expected)
        model = self.model("mixtral", {}, {"repetition_penalty": 1.7, "max_new_tokens": 10})
        self.assertEqual(self.answers(f"{model} --batch 2 --model 2"), EXPECTED["models"]["mixtral"]["penalised"])
        self.assertEqual(self.answers(f"{model} --repetition-penalty 1"), self.greedy)

    def test_sampling_is_the_same_on_every_mesh(self):
        model = self.model("mixtral", {}, {"do_sample": True, "top_k": 9, "top_p": 0.9, "max_new_tokens": 10})
        sampled = self.answers(f"{model} --batch 4")
        self.assertNotEqual(sampled, self.greedy)
        self.assertNotEqual(self.answers(f"{model} --batch 4 --seed 1"), sampled)
        for mesh in MESHES:
            self.assertEqual(self.answers(f"{model} --batch 4 {mesh}"), sampled)
        for flag in ("--temperature 0", "--top-k 1", "--top-p 0.001"):
            self.assertEqual(self.answers(f"{model} {flag}"), self.greedy)

    def test_it_stops_at_the_models_limit_and_answers_the_lines_before_a_bad_one(self):
        model = self.model("mixtral")
        self.assertEqual([len(answer) for answer in self.answers(model, stdin="1 " * 60 + "\n\n2\n")], [4, 0, 63])
        for line, cause in {"1 " * 64: "limit of 64", "23": "only 23", "1 x": "'x' is not", "\0": "UTF-8"}.items():
            done = self.generate(f"{model} --batch 3 --max-tokens 10 --json --expert 2", f"{PROMPTS}{line}\n")
            self.assertEqual([json.loads(line)["tokens"] for line in done.stdout.splitlines()], self.greedy)
            self.assertEqual(done.returncode, 1)
            self.assertRegex(done.stderr, f"line 5.*{cause}")


class FineTuning(CausalTest):
    def test_lora_learns_alike_on_every_mesh_and_after_resuming(self):
        flags = f"{self.model('qwen2_moe')} {LORA}"
        expected = self.results(flags)[0]
        for mesh in [*MESHES, *LONG_MESHES]:
            with self.subTest(mesh):
                self.assertLess(distance(self.results(f"{flags} {mesh}")[0], expected), 1e-4)
        self.assert_resumes(flags, "", "")

    def test_a_pipeline_saves_what_resumes_without_one_and_exports_it(self):
        for training in (f"{LORA} --weights int8", "--steps 6 --learning-rate 0.01"):
            flags = f"{self.model('granitemoe')} {training}"
            for name in ("run", "plain", "out"):
                shutil.rmtree(self.folder / name, ignore_errors=True)
            expected = self.results(f"{flags} --export @/plain")[0]
            self.results(f"{flags} --stop-at 2 --checkpoints @/run --pipeline 2")
            self.output(self.start("--checkpoints @/run --log @/log.csv --stop-at 4"))
            self.output(self.train("--checkpoints @/run --pipeline 2 --sequence 2 --export @/out"))
            self.assertLess(distance(self.log("loss") + self.log("held_out_loss")[-1:], expected), 1e-4)
            exported = self.perplexity(f"{TEXT} --pretrained @/out --batch 4 --pipeline 2")["loss"]
            self.assertAlmostEqual(exported, self.perplexity(f"{TEXT} --pretrained @/plain")["loss"], 4)

    def test_only_adapters_are_saved_and_the_export_has_their_logits(self):
        model = self.model("granitemoe")
        base = self.logits(model)
        self.output(self.train(f"{model} {LORA} --checkpoints @/run --export @/out --expert 2"))
        index = json.loads((self.folder / "run/step-6/gshard.index.json").read_text())
        kinds = {name.rsplit(".", 2)[1] for name in index["tensors"] if name.startswith("weights.")}
        self.assertEqual(kinds, {"lora"})
        tuned = self.logits("--checkpoints @/run --held-out --model 2")
        self.assertLess(distance(self.logits("--pretrained @/out --held-out"), tuned), 2e-5)
        self.assertGreater(distance(self.logits("--pretrained @/out"), base), 0.1)
        trained_on = f"{TEXT} --eval-tokens 168"
        self.assertLess(*(self.perplexity(f"{trained_on} --pretrained @/{name}")["loss"] for name in ("out", "model")))
        held_out = self.perplexity("--checkpoints @/run")
        self.assertTrue(held_out["held_out"])
        self.assertAlmostEqual(held_out["loss"], self.log("held_out_loss")[-1], 5)
        self.output(self.start("--checkpoints @/run --export @/again"))
        self.assertEqual(self.logits("--pretrained @/again"), self.logits("--pretrained @/out"))
        self.refused(self.start("--checkpoints @/run --pretrained @/out --evaluate"), "from other weights")
        self.refused(self.start("--checkpoints @/run --lora 4"), "--lora 3")

    def test_merging_into_bfloat16_loses_no_update_unless_it_is_asked_to_round(self):
        self.output(self.start(f"{self.model('granitemoe')} --dtype bfloat16 --export @/narrow"))
        flags = "--pretrained @/narrow --lora 2 --lora-experts --warmup 0 --stop-at 2 --checkpoints @/run"
        self.output(self.train(f"{flags} --export @/out --model 2"))
        tuned = self.logits("--checkpoints @/run --dtype float --held-out")
        self.assertLess(distance(self.logits("--pretrained @/out --held-out"), tuned), 2e-5)
        self.output(self.start("--checkpoints @/run --dtype bfloat16 --export @/rounded --batch 100000"))
        self.assertEqual([step.name for step in (self.folder / "run").glob("step-*")], ["step-2"])
        self.assertEqual(read_tensors(self.folder / "rounded/model.safetensors"), {})
        self.assertLess(2e-5, distance(self.logits("--pretrained @/rounded --dtype float --held-out"), tuned))

    def test_training_every_weight_resumes_and_its_checkpoint_is_used(self):
        self.assert_resumes(f"{self.model('granitemoe')} --steps 5 --learning-rate 0.01", "", "")
        self.assertAlmostEqual(self.perplexity("--checkpoints @/run")["loss"], self.log("held_out_loss")[-1], 5)
        quantised = self.perplexity("--checkpoints @/run --weights int8")["loss"]
        self.assertTrue(1e-6 < abs(quantised - self.log("held_out_loss")[-1]) < 0.03)

    def test_an_export_overwrites_nothing_and_is_refused_before_training(self):
        model = self.model("llama")
        for target, cause in {"@/model": "exists already", "@/text/out": "cannot make", "@/run": "checkpoints"}.items():
            self.refused(self.train(f"{model} --checkpoints @/run --export {target}"), cause)
        self.refused(self.start(f"{TEXT} {model} --export @/new --log @/new/log.csv"), "the log")
        self.assertFalse((self.folder / "log.csv").exists())


class Quantising(CausalTest):
    def test_logits_stay_near_and_are_the_same_however_the_experts_are_split(self):
        model = self.model("mixtral")
        exact = self.logits(model)
        vocabulary = json.loads((FIXTURES / "mixtral/config.json").read_text())["vocab_size"]
        for weights, least, most in (("int8", 1e-5, 0.05), ("int4", 0.01, 0.5)):
            with self.subTest(weights):
                logits = self.logits(f"{model} --weights {weights}")
                # The median position, since rounding can send a token to another expert.
                rows = [slice(at, at + vocabulary) for at in range(0, len(exact), vocabulary)]
                error = statistics.median(math.dist(logits[row], exact[row]) / math.hypot(*exact[row]) for row in rows)
                self.assertTrue(least < error < most, error)
                self.assertLess(
                    distance(self.logits(f"{model} --weights {weights} --expert 2 --batch 2")[: len(logits)], logits),
                    1e-4,
                )
        self.refused(self.start(f"{TEXT} --evaluate {model} --weights int4 --model 2"), "blocks of 64")

    def test_lora_trains_over_them_and_a_run_keeps_its_format(self):
        model = f"{self.model('granitemoe')} --weights int4"
        self.refused(self.train(model), "--lora")
        self.output(self.train(f"{model} {LORA} --checkpoints @/run --export @/out"))
        self.assertAlmostEqual(self.perplexity("--checkpoints @/run")["loss"], self.log("held_out_loss")[-1], 5)
        self.assertAlmostEqual(
            self.perplexity(f"{TEXT} --pretrained @/out --held-out")["loss"], self.log("held_out_loss")[-1], delta=0.03
        )
        trained_on = f"{TEXT} --eval-tokens 168"
        self.assertLess(*(self.perplexity(f"{trained_on} {flags}")["loss"] for flags in ("--pretrained @/out", model)))
        self.refused(self.start("--checkpoints @/run --weights int8"), "--weights int4")


class Refusals(CausalTest):
    def test_fields_that_would_change_the_numbers_are_named(self):
        for changes, cause in [
            ({"model_type": "gpt2"}, 'model_type ("gpt2")'),
            ({"hidden_act": "gelu"}, "hidden_act"),
            ({"mlp_bias": True}, "mlp_bias"),
            ({"sliding_window": 8}, "sliding_window"),
            ({"quantization_config": {"bits": 4}}, "quantization_config"),
            ({"rope_scaling": {"rope_type": "longrope"}}, "rope_scaling.rope_type"),
            ({"rope_parameters": {"partial_rotary_factor": 0.5}}, "rope_parameters.partial_rotary_factor"),
            ({"num_key_value_heads": 3}, "must divide"),
            ({"hidden_size": "12"}, "hidden_size"),
            ({"attention_bias": True}, "q_proj.bias"),
            ({"num_hidden_layers": 1}, "model.layers.1."),
            ({"intermediate_size": 8}, "gate_proj.weight"),
        ]:
            with self.subTest(changes):
                self.refused(self.generate(self.model("llama", changes)), cause)
        for field, value in {"num_beams": 2, "no_repeat_ngram_size": 3, "min_p": 0.1, "eos_token_id": "x"}.items():
            self.refused(self.generate(self.model("llama", {}, {"do_sample": True, field: value})), field)

    def test_fields_of_training_stop_only_training(self):
        for field, value in {
            "attention_dropout": 0.1,
            "router_jitter_noise": 0.1,
            "output_router_logits": True,
        }.items():
            model = self.model("mixtral", {field: value})
            self.assertEqual(self.answers(f"{model} --max-tokens 10"), EXPECTED["models"]["mixtral"]["greedy"])
            self.refused(self.train(model), field)

    def test_missing_inputs(self):
        self.refused(self.start("--generate"), "--pretrained")
        self.refused(self.start("--generate --pretrained owner/name"), "download")
        self.refused(self.start(f"--generate {self.model('llama')}"), "tokenizer.json", "--tokens")
        self.refused(self.start("--generate --pretrained @/model --checkpoints @/none"), "no checkpoint")
        self.refused(self.generate("--pretrained @/model --lora 2"), "--checkpoints")
        self.refused(self.train("--pretrained @/model --context 65"), "limit of 64")
        self.refused(self.train("--pretrained @/model --dtype float16"), "float16")


class Memory(CausalTest):
    def report(self, flags):
        return json.loads(self.output(self.start(f"--json {flags}")))

    def test_a_dry_run_needs_only_the_config_and_finds_a_mesh(self):
        sizes = {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32, "vocab_size": 32000}
        heads = {"num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": None, "num_local_experts": 8}
        model = self.model("mixtral", sizes | heads | {"dtype": "bfloat16", "max_position_embeddings": 32768})
        (self.folder / "model/model.safetensors").unlink()
        alone = self.report(f"{model} --dry-run --topology h100")
        self.assertEqual(alone["weights"], 46_702_792_704)  # Mixtral 8x7B
        self.assertFalse(alone["fits"])
        self.assertEqual([alone["smallest_mesh"][axis] for axis in ("devices", "expert", "model")], [2, 2, 1])
        self.assertTrue(self.report(f"{model} --dry-run --topology h100 --expert 2")["fits"])
        self.assertEqual(self.report(f"{model} --dry-run --topology tpu-v3 --lora 8")["smallest_mesh"]["expert"], 8)
        here = self.report(f"{model} --dry-run --expert 8 --model 8 --dtype float")
        self.assertEqual(here["fits"], 64 * here["peak_bytes"] <= here["memory_bytes"])

    def test_a_dry_run_models_stages_and_split_sequences(self):
        sizes = {
            "hidden_size": 1024,
            "intermediate_size": 8192,
            "num_hidden_layers": 16,
            "max_position_embeddings": 9000,
        }
        flags = f"{self.model('llama', sizes)} {TEXT.split()[0]} --dry-run --topology h100 --context 8192 --batch 16"
        alone = self.report(f"{flags} --micro-batches 16")
        staged, split = (self.report(f"{flags} --micro-batches 16 --{axis} 4") for axis in ("pipeline", "sequence"))
        self.assertAlmostEqual(staged["step_seconds"] / alone["step_seconds"], (16 + 3) / 16 / 4, delta=0.03)
        self.assertLess(split["peak_bytes"], 0.6 * alone["peak_bytes"])
        # Of 16 blocks, the first of 15 stages has one, and of 9 stages too; but there the second has two.
        few, many = (self.report(f"{flags} --micro-batches 16 --pipeline {n}")["peak_bytes"] for n in (9, 15))
        self.assertGreater(few, 1.4 * many)

    def test_a_dense_model_that_heads_cannot_split_enough_gets_fsdp(self):
        sizes = {"hidden_size": 8192, "intermediate_size": 2**17, "num_hidden_layers": 12}
        found = self.report(f"{self.model('llama', sizes)} --dry-run --topology h100")["smallest_mesh"]
        self.assertEqual([found[field] for field in ("data", "split_weights", "model")], [2, True, 1])

    def test_a_long_prompt_takes_memory_linear_in_its_length_as_predicted(self):
        model = self.model("llama", {"max_position_embeddings": 10000})
        peaks = [self.report(f"{model} --benchmark --repeats 1 --context {n}")["peak_bytes"] for n in (1024, 8192)]
        cache = 2 * 2 * 16 * 4  # bytes for a token: two layers' keys and values
        self.assertLess(peaks[1] - peaks[0], 1.3 * cache * (8192 - 1024))
        predicted = self.report(f"{model} --dry-run --context 8192")["peak_bytes"]
        self.assertAlmostEqual(predicted / peaks[1], 1, delta=0.2)

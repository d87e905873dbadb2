"""palm, as its users run it."""

import json
import re

from support.programs import TrainingTest, needs_mpi

TINY = "--vocabulary 300 --layers 2 --width 16 --heads 3 --head-width 4 --context 12 --batch 6 --peak-flops 1e9"
EXACT = f"{TINY} --dtype double --steps 6 --warmup 2 --dropout 0.1 --sample 20"
VERSE = "Größer als ein Berg,\n\t kleiner als ein Zwerg.\n\n"


class Palm(TrainingTest):
    program = "palm"
    inputs = "@/text.txt"

    def setUp(self):
        super().setUp()
        (self.folder / "text.txt").write_text(VERSE * 60, "utf-8")

    def test_it_learns_a_verse_and_writes_it_past_its_context(self):
        self.output(self.train(f"{TINY} --width 32 --steps 300 --learning-rate 0.03 --checkpoints @/run"))
        self.assertGreater(self.log("loss")[0], 5)
        self.assertLess(self.log("held_out_loss")[-1], 0.3)
        self.assertIn(f"{self.log('held_out_loss')[-1]:.4f}", self.output(self.start("--checkpoints @/run --evaluate")))
        (self.folder / "text.txt").unlink()
        written = self.output(self.start("--checkpoints @/run --generate --prompt Größer --temperature 0 --model 2"))
        self.assertTrue(written.startswith(VERSE * 3), written)

    def check_meshes(self, mpi):
        meshes = {"--data 2 --model 2 --remat": 4, "--pods 2": 2, "--model 3": 3}
        self.assert_meshes_agree(EXACT, meshes, mpi)

    def test_every_mesh_of_threads_gives_the_same_losses_and_sample(self):
        self.check_meshes(mpi=False)

    @needs_mpi
    def test_every_mesh_of_processes_gives_the_same_losses_and_sample(self):
        self.check_meshes(mpi=True)

    def test_a_run_resumes_on_another_mesh(self):
        self.assert_resumes(EXACT, "--pods 2 --data 2", "--model 2 --sample 20 --peak-flops 1e9")
        self.refused(self.start("--checkpoints @/run --heads 2"), "trained with --heads 3")

    def test_only_a_ranks_own_gradient_shards_cross_between_pods(self):
        steps, trace = 3, self.folder / "trace.json"
        flags = f"{TINY} --heads 2 --steps {steps} --pods 2 --data 2 --model 2 --sample 0 --compare-pods"
        done = self.start(f"@/text.txt {flags}", GSHARD_TRACE=str(trace))
        self.assertIn("2 pods have the same bits", done.stderr)
        weights = int(re.search(r"(\d+) weights on", done.stderr)[1])
        crossing = [
            e for e in json.loads(trace.read_text())["traceEvents"] if "pod" in e.get("args", {}).get("axes", "")
        ]
        tensors = [event for event in crossing if "[] over" not in event["args"]["call"]]
        self.assertEqual({(e["name"], e["args"]["axes"]) for e in tensors}, {("all_reduce", "pod")})
        # The four ranks of a pod together receive one float for each weight.
        for ranks in (range(4), range(4, 8)):
            self.assertEqual(sum(e["args"]["bytes"] for e in tensors if e["pid"] in ranks), steps * 4 * weights)

    def test_it_reports_utilisation_with_and_without_what_is_recomputed(self):
        def hardware_over_model(flags):
            said = self.train(f"{TINY} --peak-flops 1e6 --steps 3 --sample 0 {flags}").stderr
            model, hardware = re.search(r"model FLOPs utilisation ([\d.]+)%, hardware ([\d.]+)%", said).groups()
            return float(hardware) / float(model)

        self.assertAlmostEqual(hardware_over_model("--data 2"), 1, delta=0.03)
        self.assertGreater(hardware_over_model("--remat"), 1.15)

    def test_files_as_people_save_them_read_like_clean_ones(self):
        expected = self.results(EXACT)
        (self.folder / "text.txt").write_text(VERSE * 60, "utf-8-sig", newline="\r\n")
        self.assert_same(self.results(EXACT), expected)
        (self.folder / "text.txt").write_text("山と川と海" * 2000, "utf-8")
        self.output(self.train(f"{TINY} --steps 1 --context 2 --eval-tokens 2 --sample 1 --dtype bfloat16"))

    def test_bad_input_names_the_cause(self):
        self.refused(self.train("--head-width 3"), "--head-width must be even")
        self.refused(self.train("--context 5000"), "text.txt", "needs at least 50010")
        self.refused(self.start("--generate"), "no checkpoint")
        (self.folder / "text.txt").write_text("\n \n")
        self.refused(self.train(""), "text.txt: it has no text")

    def test_with_no_text_it_trains_on_the_story(self):
        self.assertTrue(self.output(self.start("--steps 2 --prompt Once --sample 3 --peak-flops 1")).startswith("Once"))

    def test_the_dry_run_builds_the_largest_model(self):
        report = json.loads(self.output(self.start("--dry-run --json")))
        self.assertEqual((report["weights"] // 10**7, report["devices"], report["fits"]), (54035, 6144, True))
        self.assertAlmostEqual(report["paper"]["model_flops_utilization"], 0.462, delta=0.0005)

"""Runs Hugging Face's language models in causal_lm and in Transformers: logits, text, LoRA beside PEFT, and speed.

It fails if results disagree. Speed and memory are only printed.
"""

import argparse
import csv
import json
import math
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import peft
import torch
from huggingface_hub import snapshot_download
from running import PEERS, output_of
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast
from transformers_peer import ATTENTION

MODELS = ["ibm-granite/granite-3.1-1b-a400m-instruct", "HuggingFaceTB/SmolLM2-135M-Instruct"]
PARTS = ["answers", "lora", "export", "speed", "memory"]
PROMPTS = [
    "Name three rivers.",
    "The capital of Australia is",
    "def is_prime(n):",
    "Übersetze ins Englische: Das Haus am Fluss ist sehr alt.",
    "Why is the sky blue? Answer:",
    "2, 3, 5, 7, 11, 13,",
    "The ferry left the island at dawn, but thick fog soon forced the captain to drop anchor near the",
    "Once",
]
# Each has the flags for a mesh, and its MPI processes, or 0 for threads.
MESHES = [("", 0), ("--expert 2", 0), ("--model 3", 0), ("", 1), ("--model 2", 2), ("--expert 3", 3)]
AS_ANY_USER = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
MAX_TOKENS, CONTEXT, BATCH, STEPS, TOLERANCE = 24, 128, 2, 20, 1e-3


class Comparison:
    def __init__(self, program: str, name: str, text: str, scratch: Path, repeats: int) -> None:
        self.program, self.scratch, self.repeats = program, scratch, repeats
        self.folder = (
            name if Path(name).is_dir() else snapshot_download(name, allow_patterns=["*.json", "*.safetensors"])
        )
        self.tokenizer = PreTrainedTokenizerFast.from_pretrained(self.folder).backend_tokenizer
        self.ids = torch.tensor(self.tokenizer.encode(text).ids)
        self.text = scratch / "text.txt"
        self.text.write_text(text)

    def run(self, flags: str, processes: int = 0, stdin: str = "") -> str:
        launcher = ["mpirun", "--oversubscribe", "-n", str(processes)] if processes else []
        command = [*launcher, self.program, "--pretrained", self.folder, *flags.split()]
        done = subprocess.run(command, input=stdin, capture_output=True, text=True, env=os.environ | AS_ANY_USER)
        if done.returncode != 0:
            sys.exit(done.stderr)
        return done.stdout

    def peer(self) -> torch.nn.Module:
        return AutoModelForCausalLM.from_pretrained(self.folder, dtype=torch.float32)

    def logit_error(self, model: torch.nn.Module, flags: str, processes: int = 0) -> float:
        path = self.scratch / "logits.safetensors"
        self.run(
            f"{self.text} --dtype float --evaluate --batch 1 --eval-tokens {CONTEXT} --logits {path} {flags}", processes
        )
        ours = load_file(path)
        with torch.no_grad():
            return float((ours["logits"] - model(ours["tokens"].long()).logits).abs().max())

    def answers(self) -> bool:
        model = self.peer()
        expected = []
        for prompt in PROMPTS:
            ids = torch.tensor([self.tokenizer.encode(prompt).ids])
            all_ids = model.generate(
                ids, attention_mask=torch.ones_like(ids), max_new_tokens=MAX_TOKENS, do_sample=False
            )
            expected.append(self.tokenizer.decode(all_ids[0, ids.shape[1] :].tolist()))
        agrees = True
        for mesh, processes in MESHES:
            flags = f"--dtype float --generate --json --temperature 0 --max-tokens {MAX_TOKENS} --batch 4 {mesh}"
            texts = [json.loads(line)["text"] for line in self.run(flags, processes, "\n".join(PROMPTS)).splitlines()]
            equal = sum(ours == theirs for ours, theirs in zip(texts, expected, strict=True))
            error = self.logit_error(model, mesh, processes)
            where = f"{mesh or 'one rank'}, {'MPI' if processes else 'threads'}"
            print(f"{where}: {equal} of {len(PROMPTS)} texts are equal; logits differ by {error:.1e}")
            agrees = agrees and equal == len(PROMPTS) and error < TOLERANCE
        return agrees

    def peft_losses(self, start: dict[str, torch.Tensor], rates: list[float]) -> list[float]:
        model = peft.get_peft_model(self.peer(), peft.LoraConfig(r=16, lora_alpha=16, target_modules=ATTENTION))
        paths = dict(zip(ATTENTION, ["q.weights", "k.weights", "v.weights", "output"], strict=True))
        for name, weight in model.named_parameters():
            if "lora_A" in name:
                layer, _, projection = name.split(".")[-6:-3]
                weight.data = start[f"weights.blocks.{layer}.{paths[projection]}.lora.a"].T.contiguous()
        trained = [weight for weight in model.parameters() if weight.requires_grad]
        adam = torch.optim.AdamW(trained, betas=(0.9, 0.99), weight_decay=0)
        rows = self.ids[: len(self.ids) * 9 // 10].unfold(0, CONTEXT + 1, CONTEXT)
        losses = []
        for step, rate in enumerate(rates):
            batch = rows[torch.arange(step * BATCH, (step + 1) * BATCH) % len(rows)]
            loss = torch.nn.functional.cross_entropy(model(batch[:, :-1]).logits.flatten(0, 1), batch[:, 1:].flatten())
            adam.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(trained, 1)
            adam.param_groups[0]["lr"] = rate
            adam.step()
            losses.append(loss.item())
        return losses

    def lora(self) -> bool:
        run, log = self.scratch / "run", self.scratch / "log.csv"
        data = f"{self.text} --dtype float --context {CONTEXT} --eval-tokens 2048"
        before = json.loads(self.run(f"{data} --evaluate --held-out --json"))["perplexity"]
        recipe = f"--lora 16 --batch {BATCH} --steps {STEPS} --warmup 2 --learning-rate 1e-3 --in-order"
        # The first step has a rate of 0, so its checkpoint has the factors that PEFT is to start from.
        self.run(f"{data} {recipe} --checkpoints {run} --log {log} --stop-at 1 --eval-tokens 1")
        start = load_file(next(run.glob("step-1/part-*-0.safetensors")))
        self.run(f"{data} --checkpoints {run} --log {log}")
        rows = list(csv.DictReader(log.read_text().splitlines()))
        after = math.exp(float(rows[-1]["held_out_loss"]))
        theirs = self.peft_losses(start, [float(row["learning_rate"]) for row in rows])
        gaps = [abs(float(row["loss"]) - loss) for row, loss in zip(rows, theirs, strict=True)]
        print(f"LoRA: held-out perplexity {before:.2f} to {after:.2f}")
        print("each step's loss differs from PEFT's by", *(f"{gap:.0e}" for gap in gaps))
        return after < before and max(gaps) < 10 * TOLERANCE

    def export(self) -> bool:
        """Trains in the folder's own type, and opens the export in the type that it names."""
        run, tuned = self.scratch / "narrow-run", self.scratch / "narrow-tuned"
        recipe = f"--lora 16 --batch 1 --context {CONTEXT} --steps 4 --warmup 0 --eval-tokens 1"
        self.run(f"{self.text} {recipe} --checkpoints {run} --export {tuned}")
        error = self.logit_error(AutoModelForCausalLM.from_pretrained(tuned), f"--checkpoints {run}")
        print(f"an export's logits in Transformers differ from the adapted model's by {error:.1e}")
        return error < TOLERANCE

    def speed(self) -> None:
        """Without bfloat16 instructions PyTorch is far faster in float, so it is timed in both."""
        ours = json.loads(self.run(f"--dtype bfloat16 --benchmark --json --lora 16 --repeats {self.repeats}"))
        for dtype in ("bfloat16", "float32"):
            peer = [sys.executable, "-B", str(PEERS / "transformers_peer.py"), self.folder, dtype, str(self.repeats)]
            for kind, theirs in json.loads(output_of(peer)).items():
                rate = ours[kind.split(",")[0] + "_tokens_per_second"]
                print(
                    f"{kind}: {rate:.1f} tokens/s, Transformers in {dtype} {theirs:.1f}, a ratio of {rate / theirs:.2f}"
                )

    def memory(self) -> None:
        for length in (512, 2048, 4096, 8192):
            ours = json.loads(self.run(f"--dtype bfloat16 --benchmark --json --repeats 1 --context {length}"))
            weights, tensors, resident = (ours[f"{kind}_bytes"] for kind in ("weight", "peak", "peak_resident"))
            extra, rate = (tensors - weights) / 1e6, ours["prefill_tokens_per_second"]
            print(f"{length} tokens, at {rate:.0f} a second: {extra:.0f} MB of tensors beside the weights;", end=" ")
            print(f"the process peaks at {resident / weights:.2f} times the weights")


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/compare causal-lm", description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS, help="or folders")
    parser.add_argument("--program", required=True, help=argparse.SUPPRESS)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--text", type=Path, help="to score and to train on (default: this manual)")
    parser.add_argument("--repeats", type=int, default=2, help="timed runs, of which the best counts (default: 2)")
    options = parser.parse_args()
    pages = [options.text] if options.text else sorted((PEERS.parents[1] / "docs").glob("*.md"))
    agrees = True
    for name in options.models:
        print(name)
        with tempfile.TemporaryDirectory() as scratch:
            text = "".join(page.read_text() for page in pages)
            comparison = Comparison(options.program, name, text, Path(scratch), options.repeats)
            for part in options.parts:
                agrees = getattr(comparison, part)() is not False and agrees
                sys.stdout.flush()
    sys.exit(0 if agrees else 1)


if __name__ == "__main__":
    main()

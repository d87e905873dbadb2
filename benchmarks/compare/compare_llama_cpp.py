"""Runs Granite in causal_lm and in llama.cpp, in 16, 8 and 4 bits: speed, and what quantising loses."""

import argparse
import json
import re
import statistics
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

import torch
from common import RANKS
from huggingface_hub import snapshot_download
from running import PEERS, output_of
from safetensors.torch import load_file
from transformers import PreTrainedTokenizerFast

MODEL = "ibm-granite/granite-3.1-1b-a400m-instruct"
FORMATS = {"exact": "BF16", "int8": "Q8_0", "int4": "Q4_0"}
MESHES = ("", f"--model={RANKS}", f"--expert={RANKS}")
CONTEXT = 512


class Comparison:
    def __init__(self, program: str, peer: Path) -> None:
        self.peer = peer
        self.folder = snapshot_download(MODEL, allow_patterns=["*.json", "*.safetensors"])
        self.command = [program, "--pretrained", self.folder, "--json"]
        if not self.gguf("int4").exists():
            output_of([sys.executable, str(PEERS / "granite_to_gguf.py"), self.folder, str(self.gguf("exact"))])
            for weights in ("int8", "int4"):
                output_of([self.tool("quantize"), str(self.gguf("exact")), str(self.gguf(weights)), FORMATS[weights]])

    def gguf(self, weights: str) -> Path:
        return self.peer / f"granite-{FORMATS[weights]}.gguf"

    def tool(self, name: str) -> str:
        return str(self.peer / "bin" / f"llama-{name}")

    def ours(self, weights: str, flags: str) -> dict[str, Any]:
        return dict(json.loads(output_of([*self.command, "--weights", weights, *flags.split()])))

    def their_rate(self, weights: str, test: str) -> float:
        flags = f"-t {RANKS} -fa 1 -r 2 -o json {test}".split()
        result = json.loads(output_of([self.tool("bench"), "-m", str(self.gguf(weights)), *flags]))
        return float(max(result[0]["samples_ts"]))

    def speed(self, rounds: int) -> None:
        """Each side's rate in a round is the better of two runs, and each ratio is taken within a round."""
        print("| Weights | Task | gshard, tokens/s | llama.cpp | Speed-up | Range |", " | ".join(MESHES[1:]), "|")
        for weights in FORMATS:
            rates: dict[str, list[list[float]]] = defaultdict(list)
            for _ in range(rounds):
                ours = [self.ours(weights, f"--benchmark --repeats 2 {mesh}") for mesh in MESHES]
                for task, test in (("prefill", f"-p {CONTEXT} -n 0"), ("decode", f"-p 0 -n 128 -d {CONTEXT}")):
                    own = [result[f"{task}_tokens_per_second"] for result in ours]
                    theirs = self.their_rate(weights, test)
                    rates[task].append([own[0], theirs, own[0] / theirs, *(rate / own[0] for rate in own[1:])])
            for task, rows in rates.items():
                own_rate, their_rate, ratio, *split = map(statistics.median, zip(*rows, strict=True))
                least, most = min(row[2] for row in rows), max(row[2] for row in rows)
                print(f"| {weights} | {task} | {own_rate:.1f} | {their_rate:.1f} | {ratio:.2f} ", end="")
                print(f"| {least:.2f} to {most:.2f} |", *(f"{share:.2f} |" for share in split))
            sizes = ours[0]["weight_bytes"] / 1e6, self.gguf(weights).stat().st_size / 1e6
            print(f"| {weights} | MB of weights | {sizes[0]:.0f} | {sizes[1]:.0f} |", flush=True)

    def own_scores(self, weights: str, ids: Path, chunks: int) -> tuple[torch.Tensor, torch.Tensor]:
        """The log-probabilities and the labels that llama-perplexity scores: the second half of each chunk."""
        logits = self.peer / "logits.safetensors"
        self.ours(weights, f"{ids} --tokens --evaluate --dtype float --batch {chunks} --logits {logits}")
        saved = load_file(logits)
        scores = saved["logits"][:, CONTEXT // 2 : -1].log_softmax(-1).flatten(0, 1)
        logits.unlink()
        return scores, saved["tokens"][:, CONTEXT // 2 + 1 :].flatten().long()

    def their_losses(self, weights: str, text: Path, chunks: int) -> tuple[float, float]:
        flags = f"-t {RANKS} -fa 1 -c {CONTEXT} --chunks {chunks} --kl-divergence-base {self.peer / 'logits.kld'}"
        command = [self.tool("perplexity"), "-m", str(self.gguf(weights)), "-f", str(text), *flags.split()]
        command += [] if weights == "exact" else ["--kl-divergence"]
        log = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=True).stdout
        divergence = re.findall(r"Mean\s+KLD:\s+(\S+)", log) or ["0"]
        return float(re.findall(r"(?:estimate: PPL =|Mean PPL\(Q\)\s+:)\s+(\S+)", log)[0]), float(divergence[0])

    def quality(self, text: Path, chunks: int) -> None:
        tokens = PreTrainedTokenizerFast.from_pretrained(self.folder).backend_tokenizer.encode(text.read_text()).ids
        if len(tokens) <= chunks * CONTEXT:
            sys.exit(f"{text} has {len(tokens)} tokens, which is too few for {chunks} chunks")
        ids = self.peer / "ids.txt"
        ids.write_text(" ".join(map(str, tokens[: chunks * CONTEXT + 1])))
        print("| Weights | gshard's perplexity | KL divergence | llama.cpp's perplexity | KL divergence |")
        exact = None
        for weights in FORMATS:
            scores, labels = self.own_scores(weights, ids, chunks)
            exact = scores if exact is None else exact
            perplexity = torch.nn.functional.nll_loss(scores, labels).exp()
            divergence = (exact.exp() * (exact - scores)).sum(-1).mean()
            theirs = self.their_losses(weights, text, chunks)
            print(
                f"| {weights} | {perplexity:.3f} | {divergence:.4f} | {theirs[0]:.3f} | {theirs[1]:.4f} |", flush=True
            )


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/compare llama-cpp", description=__doc__)
    parser.add_argument("--program", required=True, help=argparse.SUPPRESS)
    parser.add_argument("--peer", required=True, type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--rounds", type=int, default=3, help="turns for each side, or 0 to time nothing (default: 3)")
    parser.add_argument("--text", type=Path, help="to measure perplexity on; without it, none is measured")
    parser.add_argument("--chunks", type=int, default=16, help=f"of {CONTEXT} tokens, from that text (default: 16)")
    options = parser.parse_args()
    comparison = Comparison(options.program, options.peer)
    if options.rounds > 0:
        comparison.speed(options.rounds)
    if options.text:
        comparison.quality(options.text, options.chunks)


if __name__ == "__main__":
    main()

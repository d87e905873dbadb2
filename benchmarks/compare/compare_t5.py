"""Runs Hugging Face's T5 models in switch_transformer and in Transformers, and compares logits, text and speed."""

import argparse
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from common import RANKS
from huggingface_hub import snapshot_download
from running import summary
from safetensors.torch import load_file
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

MAX_TOKENS = 48
STORY = "The ferry left the island at dawn, but thick fog soon forced the captain to drop anchor near the lighthouse. "
PROMPTS = [
    "translate English to German: The house is wonderful, and the garden behind it is full of old apple trees.",
    "translate English to French: We will meet at the station at half past nine, unless it snows again.",
    "translate English to Romanian: She has been learning to play the violin for twelve years.",
    "summarize: " + STORY * 6 + "The passengers were brought ashore by fishing boats in the afternoon.",
    "Answer the question, and explain why. Is a whale a fish?",
    "The <extra_id_0> walks in <extra_id_1> park",
    "Write a short story about a robot that learns to bake bread.",
    "translate English to German: Zoë paid €12 for a café crème in São Paulo.",
]


class Peer:
    def __init__(self, folder: str) -> None:
        self.model = AutoModelForSeq2SeqLM.from_pretrained(folder, dtype=torch.float32).eval()
        self.tokenizer = AutoTokenizer.from_pretrained(folder)

    def generate(self, prompts: list[str]) -> torch.Tensor:
        inputs = self.tokenizer(prompts, return_tensors="pt", padding=True)
        return self.model.generate(**inputs, max_new_tokens=MAX_TOKENS, do_sample=False, num_beams=1)

    def seconds(self, batch: int) -> float:
        start = time.perf_counter()
        for first in range(0, len(PROMPTS), batch):
            self.generate(PROMPTS[first : first + batch])
        return time.perf_counter() - start

    def answer(self, prompt: str) -> tuple[str, torch.Tensor]:
        """The text keeps its sentinels, each with a space before it."""
        marks = self.tokenizer.convert_tokens_to_ids(["<pad>", "</s>", "<unk>"])
        ids = self.generate([prompt])[0].tolist()
        if ids[-1] == self.tokenizer.eos_token_id:
            ids.pop()
        logits = self.model(**self.tokenizer(prompt, return_tensors="pt"), decoder_input_ids=torch.tensor([ids])).logits
        text = self.tokenizer.decode([i for i in ids if i not in marks], clean_up_tokenization_spaces=False)
        return re.sub(r" ?(<extra_id_\d+>) ?", r" \1 ", text).replace(">  <", "> <").strip(), logits


def run_gshard(program: str, folder: str, *flags: object) -> tuple[list[str], float]:
    command = [program, "--pretrained", folder, "--generate", "--max-tokens", str(MAX_TOKENS), *map(str, flags)]
    done = subprocess.run(command, input="\n".join(PROMPTS), capture_output=True, text=True)
    found = re.search(r"tokens in (\S+) s", done.stderr)
    if not found:
        sys.exit(done.stderr)
    return done.stdout.splitlines(), float(found[1])


def compare(program: str, name: str, rounds: int) -> bool:
    wanted = ["*.json", "*.safetensors", "spiece.model"]
    folder = name if Path(name).is_dir() else snapshot_download(name, allow_patterns=wanted)
    peer = Peer(folder)
    expected = [peer.answer(prompt) for prompt in PROMPTS]
    agrees = True
    for ranks in (2, 3):
        with tempfile.TemporaryDirectory() as saved:
            lines, _ = run_gshard(program, folder, "--model", ranks, "--logits", saved)
            logits = load_file(next(Path(saved).glob("part-*-0.safetensors")))
        errors = []
        for number, (line, (text, reference)) in enumerate(zip(lines, expected, strict=True), 1):
            if line == text and logits[str(number)].shape == reference.shape:
                errors.append(float((logits[str(number)] - reference).abs().max()))
            else:
                print(f"gshard:       {line}\nTransformers: {text}")
        worst = max(errors, default=float("inf"))
        print(f"{name} on {ranks} ranks: {len(errors)} of {len(PROMPTS)} texts are equal; logits differ by {worst:.1e}")
        agrees = agrees and len(errors) == len(PROMPTS) and worst < 1e-3
    for batch in (1, len(PROMPTS)) if rounds > 0 else ():
        flags = ("--model", RANKS, "--batch", batch)
        times = [(run_gshard(program, folder, *flags)[1], peer.seconds(batch)) for _ in range(rounds)]
        speed_up = summary([theirs / ours for ours, theirs in times], 2)
        print(f"{name}, {batch} at a time: {summary([ours for ours, _ in times], 2)} s, a speed-up of {speed_up}")
    return agrees


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/compare t5", description=__doc__)
    parser.add_argument("models", nargs="*", default=["google-t5/t5-small", "google/flan-t5-small"], help="or folders")
    parser.add_argument("--program", required=True, help=argparse.SUPPRESS)
    parser.add_argument("--rounds", type=int, default=3, help="timed turns for each side (default: 3)")
    options = parser.parse_args()
    torch.set_num_threads(RANKS)
    with torch.inference_mode():
        results = [compare(options.program, name, options.rounds) for name in options.models]
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()

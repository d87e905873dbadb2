"""Times palm's default model and the same in PyTorch in turn, with AdamW and no rematerialisation."""

import argparse
import csv
import json
import re
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from running import PEERS, output_of, summary

MESHES = {"one rank of two workers": [], "`--data 2`": ["--data", "2"], "`--model 2`": ["--model", "2"]}
FLAGS = "--steps 6 --optimizer adamw --learning-rate 1e-4 --sample 0 --eval-tokens 1"
REPORT = re.compile(r"(\d+) weights on.*utilisation ([\d.]+)%, hardware ([\d.]+)%, of (\d+) GFLOP/s", re.DOTALL)


def run_gshard(command: list[str]) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder) / "log.csv"
        output = ["--log", str(log), "--checkpoints", str(Path(folder) / "run")]
        said = subprocess.run([*command, *FLAGS.split(), *output], capture_output=True, text=True).stderr
        found = REPORT.search(said)
        if not found:
            sys.exit(said)
        seconds = [float(row["seconds"]) for row in csv.DictReader(log.read_text().splitlines())]
    figures = dict(zip(("weights", "model", "hardware", "rate"), map(float, found.groups()), strict=True))
    return figures | {"seconds": statistics.mean(seconds[1:])}


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/compare palm", description=__doc__)
    parser.add_argument("text", help="long enough for a vocabulary of 8,192")
    parser.add_argument("--program", required=True, help=argparse.SUPPRESS)
    parser.add_argument("--rounds", type=int, default=3, help="turns for each side (default: 3)")
    options = parser.parse_args()
    runs: dict[str, list[dict[str, float]]] = defaultdict(list)
    peers = []
    for _ in range(max(options.rounds, 1)):
        peers.append(json.loads(output_of([sys.executable, str(PEERS / "torch_palm.py")])))
        for name, mesh in MESHES.items():
            runs[name].append(run_gshard([options.program, options.text, *mesh]))
            if runs[name][-1]["weights"] != peers[-1]["weights"]:
                sys.exit(f"{options.text} gives another vocabulary than PyTorch's model has; use a longer text")
    print("| Mesh | Step, s | Speed-up | Model utilisation, % | Hardware, % | Of GFLOP/s |\n|---|--:|--:|--:|--:|--:|")
    for name, own in runs.items():
        ratios = [peer["seconds"] / run["seconds"] for peer, run in zip(peers, own, strict=True)]
        seconds, model, hardware, rate = ([run[f] for run in own] for f in ("seconds", "model", "hardware", "rate"))
        cells = [summary(seconds, 2), summary(ratios, 2), summary(model, 0), summary(hardware, 0), summary(rate, 0)]
        print(f"| {name} | {' | '.join(cells)} |")
    rates = summary([peer["gemm_rate"] / 1e9 for peer in peers], 0)
    print(f"| PyTorch | {summary([peer['seconds'] for peer in peers], 2)} | | | | {rates} |")


if __name__ == "__main__":
    main()

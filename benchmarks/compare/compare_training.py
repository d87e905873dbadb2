"""Trains on a text with train_lm and with PyTorch in turn, and prints the held-out losses and step times."""

import argparse
import csv
import json
import statistics
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from running import PEERS, output_of, summary

RUNS = {
    "gshard, dense, one rank": ["--experts", "0"],
    "gshard, dense, two ranks": ["--experts", "0", "--data", "2"],
    "gshard, 4 experts, two ranks": ["--experts", "4", "--expert", "2"],
}
PEER = "PyTorch, dense"


def run_gshard(command: list[str]) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder) / "log.csv"
        output_of([*command, "--sample", "0", "--log", str(log), "--checkpoints", str(Path(folder) / "run")])
        rows = list(csv.DictReader(log.read_text().splitlines()))
    result = {"ms": 1e3 * statistics.median(float(row["seconds"]) for row in rows)}
    if rows[0]["least_load"]:
        result["least_load"] = min(float(row["least_load"]) for row in rows[len(rows) // 2 :])
    return result | {"held_out_loss": float(rows[-1]["held_out_loss"])}


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/compare training", description=__doc__)
    parser.add_argument("text")
    parser.add_argument("--program", required=True, help=argparse.SUPPRESS)
    parser.add_argument("--steps", type=int, default=2000, help="of each run (default: 2000)")
    parser.add_argument("--rounds", type=int, default=3, help="turns for each side, each with a seed (default: 3)")
    options = parser.parse_args()
    if min(options.rounds, options.steps) < 1:
        parser.error("--rounds and --steps must be at least 1")

    results: dict[str, list[dict[str, float]]] = defaultdict(list)
    for seed in range(options.rounds):
        recipe = [options.text, "--steps", str(options.steps), "--seed", str(seed)]
        for name, flags in RUNS.items():
            results[name].append(run_gshard([options.program, *recipe, *flags]))
        results[PEER].append(json.loads(output_of([sys.executable, str(PEERS / "torch_lm.py"), *recipe])))

    print("| Model | Held-out loss | Step, ms | Speed-up | Least load |\n|---|--:|--:|--:|--:|")
    for name, runs in results.items():
        loss, ms = ([run[field] for run in runs] for field in ("held_out_loss", "ms"))
        ratios = [peer["ms"] / own for peer, own in zip(results[PEER], ms, strict=True)]
        load = f"{min(run['least_load'] for run in runs):.2f}" if "least_load" in runs[0] else ""
        speed_up = "" if name == PEER else summary(ratios, 2)
        print(f"| {name} | {summary(loss, 3)} | {statistics.mean(ms):.1f} | {speed_up} | {load} |")


if __name__ == "__main__":
    main()

"""Prints a training step's time and memory as the tokens grow tenfold, beside PyTorch's memory."""

import argparse
import itertools
import json
from typing import Any

import torch
import torch_peer
from common import RANKS, workloads
from running import flags_of, output_of


def run_gshard(bench: str, w: dict[str, Any]) -> dict[str, Any]:
    flags = flags_of(w)
    return dict(json.loads(output_of([bench, "moe", f"--mesh=x={RANKS}", "--train", "--repeat=5", "--json", *flags])))


def torch_peak_bytes(w: dict[str, Any]) -> int:
    """The most that tensors hold at once, as gshard counts its pool."""
    inputs = torch_peer.inputs_of(w)
    with torch.profiler.profile(profile_memory=True) as profile:
        torch_peer.train_step(w, torch_peer.layer, inputs)
    events = [e for e in profile.profiler.kineto_results.events() if e.name() == "[memory]"]
    changes = [e.nbytes() for e in sorted(events, key=lambda e: e.start_ns())]
    return int(sum(t.nbytes for t in inputs) + max(itertools.accumulate(changes)))


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/compare scaling", description=__doc__)
    parser.add_argument("cases", nargs="*", help="such as moe/top2; by default, every layer that trains")
    parser.add_argument("--program", required=True, help=argparse.SUPPRESS)
    options = parser.parse_args()
    print("| Workload | Tokens | gshard, ms | gshard, MB | PyTorch, MB |\n|---|--:|--:|--:|--:|")
    for (name, base), times in itertools.product(workloads("moe", options.cases).items(), (1, 10)):
        if not base.get("train", True):
            continue
        w = base | {"tokens": times * base["tokens"], "groups": times * base["groups"]}
        own = run_gshard(options.program, w)
        print(
            f"| `moe/{name}/train` | {w['tokens']:,} | {own['time_ms']:.0f} "
            f"| {RANKS * own['peak_bytes_per_rank'] / 1e6:.0f} | {torch_peak_bytes(w) / 1e6:.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()

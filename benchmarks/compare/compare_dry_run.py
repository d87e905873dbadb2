"""Calibrates this machine, and prints each workload's dry run beside its real one."""

import argparse
import json
import statistics
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from running import PEERS, flags_of

WORKLOADS = json.loads((PEERS / "workloads.json").read_text())


def cases() -> Iterator[tuple[str, list[str]]]:
    for name, w in WORKLOADS["einsum"].items():
        sizes = ",".join(f"{label}={size}" for label, size in w["sizes"].items())
        *inputs, output = (f"{label}:x" if label else "whole" for label in w["split"])
        yield (
            f"einsum/{name}",
            ["einsum", w["equation"], f"--size={sizes}", f"--out={output}", *(f"--in={s}" for s in inputs)],
        )
    for kind in ("moe", "convolution"):
        for name, w in WORKLOADS[kind].items():
            flags = [kind, *flags_of(w)]
            yield f"{kind}/{name}/forward", flags
            if w.get("train", True):
                yield f"{kind}/{name}/train", [*flags, "--train"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/compare dry-run", description=__doc__)
    parser.add_argument("--program", required=True, help=argparse.SUPPRESS)
    parser.add_argument("--rounds", type=int, choices=range(1, 100), default=3, metavar="N", help="(default: 3)")
    options = parser.parse_args()
    results: dict[str, list[dict[str, Any]]] = {}
    with tempfile.TemporaryDirectory() as folder:
        machine = Path(folder) / "machine.json"
        for _ in range(options.rounds):
            machine.write_bytes(subprocess.check_output([options.program, "calibrate", "--ranks=2"]))
            for name, flags in cases():
                command = [options.program, *flags, "--mesh=x=2", "--repeat=5", "--json", f"--topology={machine}"]
                results.setdefault(name, []).append(json.loads(subprocess.check_output(command)))
    print("| Predicted over measured | Time | Peak memory | FLOPs | Bytes |\n|---|--:|--:|--:|--:|")
    for name, rounds in results.items():
        ratios = [
            statistics.median(r[f"predicted_{figure}"] / r[figure] if r[figure] else 1 for r in rounds)
            for figure in ("time_ms", "peak_bytes_per_rank", "executed_flops", "bytes_moved")
        ]
        print(
            f"| `{name}` | {ratios[0]:.2f} | "
            + " | ".join("exact" if r == 1 else f"{r:.3f}" for r in ratios[1:])
            + " |"
        )


if __name__ == "__main__":
    main()

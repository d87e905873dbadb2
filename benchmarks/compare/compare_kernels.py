"""Prints each kernel's share of memory bandwidth, or of the GEMM library's rate, beside PyTorch's.

A share counts only the bytes or FLOPs that the job needs. Its ceiling is the faster of the two sides' plain copies, or
of their large products, which on a GPU are cudaMemcpy and cuBLAS.
"""

import argparse
import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from running import PEERS


def least_bytes(s: dict[str, int], element_bytes: int) -> dict[str, float]:
    passes = {"copy": 2, "add": 3, "sum": 1, "softmax": 2, "softmax/train": 5, "rms_norm": 2, "rms_norm/train": 5}
    passes |= {"layer_norm": 2, "cumsum": 2, "argmax": 1, "top_50": 1, "cross_entropy": 1}
    passes |= {"dispatch": 1 + s["k"], "combine": 1 + s["k"]}
    moved: dict[str, float] = {name: count * s["rows"] * s["width"] * element_bytes for name, count in passes.items()}
    return moved | {"routing": s["rows"] * (4 * s["experts"] + 20 * s["k"])}  # float logits; choices, slots and gates


def least_flops(s: dict[str, int]) -> dict[str, float]:
    grouped = 2 * s["rows"] * s["k"] * s["width"] * s["hidden"]
    causal_product = s["sequences"] * s["heads"] * s["length"] ** 2 * s["depth"]
    return {
        "gemm": 2 * s["gemm"] ** 3,
        **dict.fromkeys(("grouped", "grouped/input_gradient", "grouped/weight_gradient"), grouped),
        "attention": 2 * causal_product,
        "attention/train": 7 * causal_product,
    }


def lines_of(command: list[Any]) -> list[dict[str, Any]]:
    """A side that fails keeps the kernels that it had timed."""
    done = subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, text=True, check=False)
    return [json.loads(line) for line in done.stdout.splitlines()]


def print_table(work: dict[str, float], unit: str, own: dict[str, float], peer: dict[str, float]) -> None:
    """The first kernel is the ceiling."""
    first = next(iter(work))
    ceiling = work[first] / min(own[first], peer.get(first, own[first]))
    print(f"\n| Share of {1e-6 * ceiling:,.1f} {unit} | gshard, ms | Share | PyTorch, ms | Share | Time / PyTorch's |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, amount in work.items():
        cells = [f"{s[name]:.3f} | {amount / s[name] / ceiling:.0%}" if name in s else " | " for s in (own, peer)]
        ratio = f"{own[name] / peer[name]:.2f}" if name in own and name in peer else ""
        print(f"| `{name}` | {' | '.join(cells)} | {ratio} |")


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/compare kernels", description=__doc__)
    parser.add_argument("--program", required=True, help=argparse.SUPPRESS)
    parser.add_argument("--sizes", type=Path, default=PEERS / "kernels.json")
    parser.add_argument("--no-peers", action="store_true")
    given = parser.parse_args()
    lines = lines_of([given.program, given.sizes])
    if len(lines) < 2:
        sys.exit("gshard failed before it had timed its ceilings.")
    device, peer_lines = lines[0]["device"], []
    has_peer = not given.no_peers and importlib.util.find_spec("torch") is not None
    if not has_peer:
        print("PyTorch is left out.", file=sys.stderr)
    else:
        # PyTorch would else map and fault in every large result anew on a CPU, while gshard has a pool.
        os.environ |= {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**40), "THP_MEM_ALLOC_ENABLE": "1"}
        peer_lines = lines_of([sys.executable, "-B", PEERS / "torch_kernels.py", given.sizes, device])
    own, peer = ({line["workload"]: line["ms"] for line in side} for side in (lines, peer_lines))
    sizes = json.loads(given.sizes.read_text())[device]
    print_table(least_bytes(sizes, 2 if device == "gpu" else 4), "GB/s", own, peer)
    print_table(least_flops(sizes), "GFLOP/s", own, peer)
    if len(own) < len(least_bytes(sizes, 1) | least_flops(sizes)) or (has_peer and len(peer) < len(own)):
        sys.exit("A side failed, so some cells are blank.")


if __name__ == "__main__":
    main()

"""Times einsum beside TBLIS and PyTorch on the 24 default contractions of the TCCG benchmark, and then transpositions.

The cases and the sizing rule are Springer and Bientinesi's (github.com/HPAC/tccg), with labels reversed for row-major
storage.
"""

import argparse
import json
import math
import os
import statistics
import time
from collections.abc import Callable

import numpy as np
import torch
from running import output_of

# TBLIS runs plain C on a processor that it does not know, such as Zen 5. It reads this when it is loaded.
if torch.backends.cpu.get_cpu_capability() == "AVX512":
    os.environ.setdefault("BLIS_ARCH_TYPE", "skx")
import pytblis

COUPLED_CLUSTER = (
    "ij-ik-kj ij-ikl-ljk ij-kil-lkj ijk-ikl-lj ijk-ilk-jl ijk-ilmk-mjl ijkl-imjn-lnkm ijkl-imjn-nlmk ijkl-minl-njmk "
    "aqrs-pa-pqrs abrs-qb-aqrs abcs-rc-abrs abcijk-ijma-mkbc abcijk-ijmb-mkac abcijk-ijmc-mkab abcijk-ikmb-mjac"
)
TIMES_MATRIX = (
    "abj-bka-kj ajb-kba-jk abjc-cbka-kj ajbc-ckba-jk abjc-kbac-jk abjcd-dkbac-jk adbjc-cbdka-kj ajbdc-ckbad-jk"
)
TRANSPOSITIONS = [("abc->acb", {"a": 32, "b": 512, "c": 1024}), ("abc->cba", {"a": 300, "b": 200, "c": 280})]
RUNS = 3


def cases(elements: float) -> list[tuple[str, dict[str, int]]]:
    """Each case as a row-major equation and its sizes."""
    found = []
    for case in COUPLED_CLUSTER.split() + TIMES_MATRIX.split():
        out, a, b = terms = [term[::-1] for term in case.split("-")]
        side = elements ** (1 / max(map(len, terms)))
        contiguous = {term[-1] for term in terms}
        sizes = {x: 24 * math.ceil(side / 24) if x in contiguous else 4 * round(side / 4) for x in sorted(set(a + b))}
        if case in TIMES_MATRIX.split():
            sizes["j"] = 24
        found.append((f"{a},{b}->{out}", sizes))
    return found


def best_ms(run: Callable[[], object]) -> float:
    times = []
    for _ in range(RUNS):
        start = time.perf_counter()
        run()
        times.append(1e3 * (time.perf_counter() - start))
    return min(times)


def peers_ms(equation: str, sizes: dict[str, int], dtype: np.dtype) -> tuple[float, float]:
    inputs, output = equation.split("->")
    a, b = (np.full([sizes[x] for x in term], 0.5, dtype) for term in inputs.split(","))
    out = np.zeros([sizes[x] for x in output], dtype)
    tblis = best_ms(lambda: pytblis.contract(equation, a, b, out=out))
    return tblis, best_ms(lambda: torch.einsum(equation, torch.from_numpy(a), torch.from_numpy(b)).contiguous())


def own_ms(bench: str, equation: str, sizes: dict[str, int], kind: str) -> float:
    flags = ["--size", ",".join(f"{x}={n}" for x, n in sizes.items()), "--dtype", kind, "--repeat", str(RUNS), "--json"]
    return float(json.loads(output_of([bench, "einsum", equation, *flags]))["time_ms"])


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/compare contractions", description=__doc__)
    parser.add_argument("--program", required=True, help=argparse.SUPPRESS)
    parser.add_argument("--dtype", choices=["float", "double"], default="double")
    parser.add_argument("--mib", type=float, default=200, help="about the size of a case's largest tensor")
    options = parser.parse_args()
    dtype = np.dtype({"float": np.float32, "double": np.float64}[options.dtype])
    pytblis.set_num_threads(len(os.sched_getaffinity(0)))
    speedups = []
    print("| Equation | gshard, ms | TBLIS | PyTorch | Speed-up |")
    for equation, sizes in cases(options.mib * 2**20 / dtype.itemsize):
        ours = own_ms(options.program, equation, sizes, options.dtype)
        tblis, pytorch = peers_ms(equation, sizes, dtype)
        speedups.append(min(tblis, pytorch) / ours)
        print(f"| `{equation}` | {ours:.1f} | {tblis:.1f} | {pytorch:.1f} | {speedups[-1]:.2f} |", flush=True)
    print(f"over the faster peer: geometric mean {statistics.geometric_mean(speedups):.2f}, least {min(speedups):.2f}")
    for equation, sizes in TRANSPOSITIONS:
        for kind in ("bfloat16", "float", "double"):
            moved, copied = (own_ms(options.program, each, sizes, kind) for each in (equation, "abc->abc"))
            print(f"{equation} of {list(sizes.values())} in {kind}: {moved / copied:.2f} times as long as a copy")


if __name__ == "__main__":
    main()

"""Runs gshard and its peers in turn, and prints how many times faster gshard is."""

import argparse
import json
import statistics
import sys
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from running import PEERS, output_of

PEER_SCRIPTS = ("jax_peer.py", "torch_peer.py")
LARGE_PRODUCT = "einsum ab,bc->ac --size a=4096,b=2048,c=2048 --mesh x=2 --in a:x --in whole --repeat 5 --json"


def run_case(bench: list[str], case: str) -> dict[str, Any]:
    flags = [f"--benchmark_filter=^{case}$", "--benchmark_format=json"]
    return dict(json.loads(output_of(bench + flags))["benchmarks"][0])


def run_peer(script: str, *cases: str) -> list[dict[str, Any]]:
    lines = output_of([sys.executable, str(PEERS / script), *cases]).splitlines()
    return [json.loads(line) for line in lines if line.startswith("{")]


def time_peers(case: str, other_bench: list[str] | None) -> list[tuple[str, float]]:
    if other_bench:
        return [
            (
                "gshard on MPI" if other_bench[0] == "mpirun" else "the other build",
                run_case(other_bench, case)["median_ms"],
            )
        ]
    return [(r["peer"], r["ms"]) for script in PEER_SCRIPTS for r in run_peer(script, case) if r["workload"] == case]


def share_of_limit(program: str, own: dict[str, Any]) -> float:
    """A layer's rate over the fastest library's on a large product, or over the memory's, whichever is nearer."""
    gflops = json.loads(output_of([program, *LARGE_PRODUCT.split()]))["gflops"]
    gemm, memory = run_peer("torch_peer.py", "gemm", "memory")
    return float(max(own["gflops"] / max(gflops, gemm["gflops"]), own["weight_gbps"] / memory["gbps"]))


def compare(bench: list[str], other_bench: list[str] | None, case: str, rounds: int) -> Iterator[str]:
    """Each ratio is taken within one round, so that a slow spell of the machine falls on both sides of it."""
    own, shares = [], []
    times: dict[str, list[float]] = defaultdict(list)
    ratios: dict[str, list[float]] = defaultdict(list)
    for _ in range(rounds):
        result = run_case(bench, case)
        own.append(result["median_ms"])
        if "weight_gbps" in result and not other_bench:
            shares.append(share_of_limit(bench[bench.index("--workloads") - 1], result))
        for peer, ms in time_peers(case, other_bench):
            times[peer].append(ms)
            ratios[peer].append(ms / own[-1])
    share = f"{statistics.median(shares):.0%}" if shares else ""
    for peer, ratio in ratios.items():
        yield (
            f"| `{case}` | {statistics.median(own):.4g} | {peer} | {statistics.median(times[peer]):.4g} "
            f"| {statistics.median(ratio):.2f} | {min(ratio):.2f} to {max(ratio):.2f} | {share} |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/compare workloads", description=__doc__)
    parser.add_argument("cases", nargs="*", help="such as einsum/tiny or moe; by default, all that gshard runs")
    parser.add_argument("--program", required=True, help=argparse.SUPPRESS)
    parser.add_argument("--against", metavar="BENCH", help="another build of gshard-bench, in place of the peers")
    parser.add_argument("--rounds", type=int, default=5, help="turns for each side (default: 5)")
    parser.add_argument("--mpi", action="store_true", help="run gshard's ranks as MPI processes")
    parser.add_argument("--transports", action="store_true", help="time MPI processes, in place of the peers")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")

    bench = [options.program, "--workloads", str(PEERS / "workloads.json")]
    known = output_of([*bench, "--benchmark_list_tests"]).split()
    cases = []
    for name in options.cases or known:
        cases += [case for case in known if f"{case}/".startswith(f"{name}/")] or parser.error(
            f"'{name}' is not one of {', '.join(known)}"
        )
    launcher = ["mpirun", "-n", "2"] if options.mpi else []
    other_bench = [*launcher, options.against, *bench[1:]] if options.against else None
    if options.transports:
        other_bench = ["mpirun", "-n", "2", *bench]

    print("| Workload | gshard, ms | Peer | Peer, ms | Speed-up | Range | Of the limit |")
    print("|---|--:|---|--:|--:|--:|--:|", flush=True)
    for case in cases:
        print("\n".join(compare(launcher + bench, other_bench, case, options.rounds)), flush=True)


if __name__ == "__main__":
    main()

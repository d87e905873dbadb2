"""Runs gshard and its peers in turn, and prints how many times faster gshard is."""

import argparse
import json
import statistics
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

HERE = Path(__file__).parent
PEERS = ("jax_peer.py", "torch_peer.py")


def output_of(command: list[str]) -> str:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(f"{' '.join(command)} failed:\n{done.stderr}")
    return done.stdout


def time_gshard(bench: list[str], case: str) -> float:
    flags = [f"--benchmark_filter=^{case}$", "--benchmark_format=json"]
    return float(json.loads(output_of(bench + flags))["benchmarks"][0]["median_ms"])


def time_peers(case: str, other_bench: list[str] | None) -> Iterator[tuple[str, float]]:
    if other_bench:
        yield "the other build", time_gshard(other_bench, case)
        return
    for script in PEERS:
        for line in output_of([sys.executable, str(HERE / script), case]).splitlines():
            if line.startswith("{") and (result := json.loads(line))["workload"] == case:
                yield result["peer"], result["ms"]


def compare(bench: list[str], other_bench: list[str] | None, case: str, rounds: int) -> Iterator[str]:
    """Each ratio is taken within one round, so that a slow spell of the machine falls on both sides of it."""
    own = []
    times: dict[str, list[float]] = defaultdict(list)
    ratios: dict[str, list[float]] = defaultdict(list)
    for _ in range(rounds):
        own.append(time_gshard(bench, case))
        for peer, ms in time_peers(case, other_bench):
            times[peer].append(ms)
            ratios[peer].append(ms / own[-1])
    for peer, ratio in ratios.items():
        yield (
            f"| `{case}` | {statistics.median(own):.4g} | {peer} | {statistics.median(times[peer]):.4g} "
            f"| {statistics.median(ratio):.2f} | {min(ratio):.2f} to {max(ratio):.2f} |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/compare", description=__doc__)
    parser.add_argument("cases", nargs="*", help="such as einsum/tiny or moe; by default, all that gshard runs")
    parser.add_argument("--bench", required=True, help=argparse.SUPPRESS)
    parser.add_argument("--against", metavar="BENCH", help="another build of gshard-bench, in place of the peers")
    parser.add_argument("--rounds", type=int, default=5, help="turns for each side (default: 5)")
    parser.add_argument("--mpi", action="store_true", help="run gshard's ranks as MPI processes")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")

    bench = [options.bench, "--workloads", str(HERE / "workloads.json")]
    known = output_of([*bench, "--benchmark_list_tests"]).split()
    cases = []
    for name in options.cases or known:
        cases += [case for case in known if f"{case}/".startswith(f"{name}/")] or parser.error(
            f"'{name}' is not one of {', '.join(known)}"
        )
    launcher = ["mpirun", "-n", "2"] if options.mpi else []
    other_bench = [*launcher, options.against, *bench[1:]] if options.against else None

    print("| Workload | gshard, ms | Peer | Peer, ms | Speed-up | Range |\n|---|--:|---|--:|--:|--:|", flush=True)
    for case in cases:
        print("\n".join(compare(launcher + bench, other_bench, case, options.rounds)), flush=True)


if __name__ == "__main__":
    main()

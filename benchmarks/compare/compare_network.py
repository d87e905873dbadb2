"""Times collectives and training steps across rate-limited links, beside PyTorch, the bare MPI call and the dry run."""

import argparse
import json
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

from running import PEERS, output_of, summary

CLUSTER = Path(__file__).parents[2] / "scripts/cluster"
COLLECTIVES = ["all_reduce", "reduce_scatter", "all_gather", "all_to_all"]
STEPS = {
    "moe": [],
    "moe_training": [],
    "data_parallel": ["ddp_4", "ddp_25"],
    "fsdp": ["fsdp", "fsdp_keeping"],
}
MEGABITS = 1000  # a second, unless a table finds its own rate
REPEATS = 5

Result = dict[str, float]
Rows = Iterator[tuple[str, Result]]


@dataclass
class Bench:
    program: Path
    launcher: str
    folder: Path
    has_peers: bool
    machine: dict[str, Any] = field(default_factory=dict)

    def across(self, hosts: int, megabits: int | None, launcher: str, command: list[str]) -> str:
        rate = ["--rate", f"{megabits}mbit"] if megabits else []
        counts = ["--counts", str(self.folder / "counts.json")]
        return output_of([str(CLUSTER), "--hosts", str(hosts), *rate, "--launcher", launcher, *counts, *command])

    def ours(self, job: str, hosts: int, megabits: int | None, overlaps: bool = True) -> Result:
        command = ["env", f"GSHARD_OVERLAP={overlaps:d}", str(self.program), job, str(REPEATS)]
        result: Result = json.loads(self.across(hosts, megabits, self.launcher, command))
        links = json.loads((self.folder / "counts.json").read_text())
        return result | {"on_link": max(max(link.values()) for link in links) / (1 + REPEATS)}

    def beside_torch(self, ours: Result, jobs: list[str], hosts: int, megabits: int) -> Result:
        if not jobs or not self.has_peers:
            return {}
        commands = [[sys.executable, "-B", str(PEERS / "torch_network.py"), job, str(REPEATS)] for job in jobs]
        best = min(json.loads(self.across(hosts, megabits, "torch", command))["seconds"] for command in commands)
        return {"Time over PyTorch's": ours["seconds"] / best}

    def calibrated(self) -> dict[str, Any]:
        command = [str(self.program.with_name("gshard-bench")), "calibrate"]
        return dict(json.loads(self.across(2, None, self.launcher, command)))

    def predicted(self, job: str, hosts: int, megabits: int) -> Result:
        machine = self.machine | {"link_bandwidth": megabits * 1e6 / 8}
        (self.folder / "topology.json").write_text(json.dumps(machine))
        result: Result = json.loads(output_of([str(self.program), job, str(hosts), str(self.folder / "topology.json")]))
        return result


def collective_rows(bench: Bench) -> Rows:
    for hosts in (2, 4):
        for job in COLLECTIVES:
            ours, dry = bench.ours(job, hosts, MEGABITS), bench.predicted(job, hosts, MEGABITS)
            if dry["bytes"] != ours["bytes"]:
                sys.exit(f"{job}: the dry run has {dry['bytes']} bytes, but traffic() {ours['bytes']}")
            yield (
                f"{job}, {hosts} hosts",
                {
                    "Share of the rate": 8 * ours["bytes"] / ours["seconds"] / (MEGABITS * 1e6),
                    "Link's bytes over traffic()": ours["on_link"] / ours["bytes"],
                    **bench.beside_torch(ours, [job], hosts, MEGABITS),
                    "Dry run": dry["seconds"] / ours["seconds"],
                },
            )


def small_rows(bench: Bench) -> Rows:
    for hosts in (2, 4) * 3:
        ours, bare = (bench.ours(job, hosts, MEGABITS)["seconds"] for job in ("small", "small_bare"))
        yield f"{hosts} hosts", {"Microseconds": 1000 * ours, "Over MPI_Allreduce": ours / bare}


def overlap_rows(bench: Bench) -> Rows:
    """At the rate at which the job's bytes take as long as its work."""
    for job, peers in STEPS.items():
        free = bench.ours(job, 2, None, overlaps=False)
        megabits = round(8 * free["bytes"] / (free["seconds"] - free["communicating"]) / 1e6)
        ours, waiting = bench.ours(job, 2, megabits), bench.ours(job, 2, megabits, overlaps=False)
        yield (
            job,
            {
                "Mbit/s": megabits,
                "Over no overlap": ours["seconds"] / waiting["seconds"],
                **bench.beside_torch(ours, peers, 2, megabits),
                "Dry run": bench.predicted(job, 2, megabits)["seconds"] / ours["seconds"],
            },
        )


def long_rows(bench: Bench) -> Rows:
    for job in ("pipeline", "attention"):
        ours, dry = bench.ours(job, 2, MEGABITS), bench.predicted(job, 2, MEGABITS)
        yield job, {"Seconds": ours["seconds"], "Dry run": dry["seconds"] / ours["seconds"]}


def main() -> None:
    tables = {"collectives": collective_rows, "small": small_rows, "overlap": overlap_rows, "long": long_rows}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, required=True, help="give it again for a build with another MPI")
    parser.add_argument("--launcher", choices=["openmpi", "mpich"], default="openmpi")
    parser.add_argument("--tables", nargs="+", choices=list(tables), default=list(tables))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--no-peers", action="store_true", help="leave PyTorch out")
    parser.add_argument("--topology", type=Path, help="in place of calibrating with the program's gshard-bench")
    given = parser.parse_args()
    found: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(given.program.resolve(), given.launcher, Path(folder), not given.no_peers)
        for _ in range(given.rounds):
            bench.machine = json.loads(given.topology.read_text()) if given.topology else bench.calibrated()
            for name, figures in chain.from_iterable(tables[table](bench) for table in given.tables):
                for figure, value in figures.items():
                    found[name][figure].append(value)
    for name, columns in found.items():
        print(f"{name}:", "; ".join(f"{figure} {summary(values, 3)}" for figure, values in columns.items()))


if __name__ == "__main__":
    main()

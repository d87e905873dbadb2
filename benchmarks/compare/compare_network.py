"""Times collectives and training steps across rate-limited links, beside PyTorch, the bare MPI call and the dry run."""

import argparse
import json
import statistics
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from running import PEERS, output_of

CLUSTER = Path(__file__).parents[2] / "scripts/cluster"
COLLECTIVES = ["all_reduce", "reduce_scatter", "all_gather", "all_to_all"]
STEPS = {
    "moe": [],
    "moe_training": [],
    "data_parallel": ["ddp_4", "ddp_25"],
    "fsdp": ["fsdp", "fsdp_keeping"],
    "pipeline": [],
    "attention": [],
}
MEGABITS = 1000  # a second, for the collectives
REPEATS = 5

Result = dict[str, float]


@dataclass
class Bench:
    program: Path
    launcher: str
    folder: Path

    def across(self, hosts: int, megabits: int | None, launcher: str, command: list[str]) -> str:
        rate = ["--rate", f"{megabits}mbit"] if megabits else []
        counts = ["--counts", str(self.folder / "counts.json")]
        return output_of([str(CLUSTER), "--hosts", str(hosts), *rate, "--launcher", launcher, *counts, *command])

    def ours(self, job: str, hosts: int, megabits: int | None, overlaps: bool = True) -> Result:
        command = ["env", f"GSHARD_OVERLAP={overlaps:d}", str(self.program), job, str(REPEATS)]
        result: Result = json.loads(self.across(hosts, megabits, self.launcher, command))
        links = json.loads((self.folder / "counts.json").read_text())
        return result | {"on_link": max(max(link.values()) for link in links) / (1 + REPEATS)}

    def torch(self, job: str, hosts: int, megabits: int) -> float:
        command = [sys.executable, "-B", str(PEERS / "torch_network.py"), job, str(REPEATS)]
        return float(json.loads(self.across(hosts, megabits, "torch", command))["seconds"])

    def calibrate(self) -> None:
        command = [str(self.program.with_name("gshard-bench")), "calibrate"]
        (self.folder / "measured.json").write_text(self.across(2, None, self.launcher, command))

    def predicted(self, job: str, hosts: int, megabits: int) -> Result:
        machine = json.loads((self.folder / "measured.json").read_text()) | {"link_bandwidth": megabits * 1e6 / 8}
        (self.folder / "topology.json").write_text(json.dumps(machine))
        result: Result = json.loads(output_of([str(self.program), job, str(hosts), str(self.folder / "topology.json")]))
        return result


def row(*cells: object) -> None:
    print("|", " | ".join(f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in cells), "|", flush=True)


def compare_collectives(bench: Bench, with_peers: bool) -> None:
    row("Collective", "Hosts", "Share of the rate", "Link's bytes over traffic()", "Time over Gloo's", "Dry run")
    for hosts in (2, 4):
        for job in COLLECTIVES:
            ours, dry = bench.ours(job, hosts, MEGABITS), bench.predicted(job, hosts, MEGABITS)
            if dry["bytes"] != ours["bytes"]:
                sys.exit(f"{job}: the dry run has {dry['bytes']} bytes, but traffic() {ours['bytes']}")
            share = 8 * ours["bytes"] / ours["seconds"] / (MEGABITS * 1e6)
            gloo = ours["seconds"] / bench.torch(job, hosts, MEGABITS) if with_peers else ""
            row(job, hosts, share, f"{ours['on_link'] / ours['bytes']:.3f}", gloo, dry["seconds"] / ours["seconds"])


def compare_small(bench: Bench, _with_peers: bool) -> None:
    row("Hosts", "Microseconds", "Over MPI_Allreduce")
    for hosts in (2, 4):
        pairs = [[bench.ours(job, hosts, MEGABITS)["seconds"] for job in ("small", "small_bare")] for _ in range(5)]
        row(hosts, 1000 * statistics.median(ours for ours, _ in pairs), statistics.median(a / b for a, b in pairs))


def compare_steps(bench: Bench, with_peers: bool) -> None:
    row("Job", "Mbit/s", "Seconds", "Over no overlap", "Over PyTorch's best", "Link's bytes over traffic()", "Dry run")
    for job, peers in STEPS.items():
        free = bench.ours(job, 2, None, overlaps=False)
        megabits = round(8 * free["bytes"] / (free["seconds"] - free["communicating"]) / 1e6)
        ours, waiting = bench.ours(job, 2, megabits), bench.ours(job, 2, megabits, overlaps=False)
        seconds = ours["seconds"]
        theirs = seconds / min(bench.torch(peer, 2, megabits) for peer in peers) if peers and with_peers else ""
        dry = bench.predicted(job, 2, megabits)["seconds"] / seconds
        row(job, megabits, seconds, seconds / waiting["seconds"], theirs, ours["on_link"] / ours["bytes"], dry)


def main() -> None:
    tables = {"collectives": compare_collectives, "small": compare_small, "steps": compare_steps}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, required=True, help="give it again for a build with another MPI")
    parser.add_argument("--launcher", choices=["openmpi", "mpich"], default="openmpi")
    parser.add_argument("--tables", nargs="+", choices=list(tables), default=list(tables))
    parser.add_argument("--no-peers", action="store_true", help="leave PyTorch out")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(given.program.resolve(), given.launcher, Path(folder))
        bench.calibrate()
        for name in given.tables:
            tables[name](bench, not given.no_peers)
            print()


if __name__ == "__main__":
    main()

"""Workloads and timing shared by the peer benchmarks."""

import json
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

RANKS = 2


def wanted(case: str, names: Sequence[str] = sys.argv[1:]) -> bool:
    """Whether the arguments name this case, a part of it or a group that it is in. With none, all are wanted."""
    return not names or any(f"{case}/".startswith(f"{n}/") or n.startswith(f"{case}/") for n in names)


def workloads(
    kind: str, names: Sequence[str] = sys.argv[1:], file: str = "workloads.json"
) -> dict[str, dict[str, Any]]:
    table = json.loads(Path(__file__).with_name(file).read_text())[kind]
    return {name: w for name, w in table.items() if wanted(f"{kind}/{name}", names)}


def median_ms(step: Callable[[], object], runs: int) -> float:
    step()
    step()
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


def report(workload: str, peer: str, ms: float, **more: float) -> None:
    print(json.dumps({"workload": workload, "peer": peer, "ms": round(ms, 4), **more}), flush=True)

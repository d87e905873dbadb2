"""What the comparisons share: where the peers are, how a program is run, and how rounds are summarised."""

import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

PEERS = Path(__file__).parents[1] / "peers"


def output_of(command: list[str]) -> str:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(f"{' '.join(command)} failed:\n{done.stderr}")
    return done.stdout


def flags_of(workload: dict[str, Any]) -> list[str]:
    """The flags with which gshard-bench runs a layer or a convolution from workloads.json."""
    renamed = {"expert": "activation", "model": "width"}
    given = {key: value for key, value in workload.items() if value is not None and key != "train"}
    return [f"--{renamed.get(key, key)}={value}" for key, value in given.items()]


def summary(values: list[float], digits: int) -> str:
    return f"{statistics.mean(values):.{digits}f} ({min(values):.{digits}f} to {max(values):.{digits}f})"

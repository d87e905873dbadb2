"""What the comparisons share: where the peers are, how a program is run, and how rounds are summarised."""

import statistics
import subprocess
import sys
from pathlib import Path

PEERS = Path(__file__).parents[1] / "peers"


def output_of(command: list[str]) -> str:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(f"{' '.join(command)} failed:\n{done.stderr}")
    return done.stdout


def summary(values: list[float], digits: int) -> str:
    return f"{statistics.mean(values):.{digits}f} ({min(values):.{digits}f} to {max(values):.{digits}f})"

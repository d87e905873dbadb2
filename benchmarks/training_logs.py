"""Reads and draws the CSV logs of gshard's training programs."""

import csv
from pathlib import Path
from statistics import fmean
from typing import Any

import matplotlib.pyplot as plt


def column(log: Path, name: str) -> dict[int, float]:
    """By step, for the steps that have a value."""
    return {int(row["step"]): float(row[name]) for row in csv.DictReader(log.read_text().splitlines()) if row[name]}


def smoothed(values: dict[int, float], points: int = 100) -> dict[int, float]:
    steps = list(values)
    size = max(len(steps) // points, 1)
    windows = [steps[start : start + size] for start in range(0, len(steps), size)]
    return {window[-1]: fmean(values[step] for step in window) for window in windows}


def draw(logs: dict[str, Path], path: Path) -> None:
    """Each run's training loss, held-out loss, and the range of its experts' loads."""
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "gshard", "font.size": 9})
    figure, plots = plt.subplots(1, 3, figsize=(10, 3.1), layout="constrained")

    def line(plot: Any, values: dict[int, float], **style: Any) -> None:
        plot.plot(list(values), list(values.values()), **style)

    for number, (name, log) in enumerate(logs.items()):
        line(plots[0], smoothed(column(log, "loss")), color=f"C{number}", label=name)
        line(plots[1], column(log, "held_out_loss"), color=f"C{number}", marker="o", markersize=3)
        for bound in ("least_load", "most_load"):
            line(plots[2], smoothed(column(log, bound)), color=f"C{number}")
    titles = ("Training loss", "Held-out loss", "The idlest and the busiest expert")
    for plot, title, unit in zip(plots, titles, ("Nats", "Nats", "Tokens, over an even share"), strict=True):
        plot.set(title=title, xlabel="Step", ylabel=unit)
    plots[2].set_ylim(bottom=0)
    plots[0].legend(frameon=False)
    figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)

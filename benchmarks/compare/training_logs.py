"""Names, reads and draws the CSV logs of gshard's training programs."""

import csv
from pathlib import Path
from statistics import fmean, median

import matplotlib.pyplot as plt


def log_of(run: Path) -> Path:
    return Path(f"{run}.csv")


def place_run(folder: Path, settings: list[str], eval_every: int) -> tuple[Path, list[str]]:
    """A checkpoint folder that is named by the settings, and the flags that save and log there."""
    run = folder / "-".join(word.strip("-").replace("/", "-") for word in settings)
    return run, ["--checkpoints", str(run), "--log", str(log_of(run)), "--keep", "1", "--eval-every", str(eval_every)]


def step_and_loss(log: Path) -> str:
    """Two cells of a table: the median step in ms, and the last held-out loss."""
    *_, loss = column(log, "held_out_loss").values()
    return f"{1e3 * median(column(log, 'seconds').values()):.0f} | {loss:.3f}"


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

    def line(plot: int, values: dict[int, float], **style: object) -> None:
        plots[plot].plot(list(values), list(values.values()), **style)

    for number, (name, log) in enumerate(logs.items()):
        line(0, smoothed(column(log, "loss")), color=f"C{number}", label=name)
        line(1, column(log, "held_out_loss"), color=f"C{number}", marker="o", markersize=3)
        for bound in ("least_load", "most_load"):
            line(2, smoothed(column(log, bound)), color=f"C{number}")
    titles = ("Training loss", "Held-out loss", "The idlest and the busiest expert")
    for plot, title, unit in zip(plots, titles, ("Nats", "Nats", "Tokens, over an even share"), strict=True):
        plot.set(title=title, xlabel="Step", ylabel=unit)
    plots[2].set_ylim(bottom=0)
    plots[0].legend(frameon=False)
    figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)

"""Dry runs of GShard's MoE layer on TPU v3, beside the ratios that Lepikhin et al. (2020) measured.

Usage: plot_scaling.py GSHARD_BENCH OUTPUT.svg
"""

import json
import os
import subprocess
import sys
from typing import Any

import matplotlib.pyplot as plt

CORES = (128, 256, 512, 1024, 2048)
TOKENS_PER_CORE = 2048  # the largest model's 4M tokens on 2,048 cores
FLOATS_IN_8_MB = 1 << 21


def dry_run(cores: int, job: str) -> dict[str, Any]:
    command = [sys.argv[1], *job.split(), f"--mesh=x={cores}", "--dry-run", "--topology=tpu-v3", "--json"]
    return dict(json.loads(subprocess.check_output(command, env=os.environ | {"GSHARD_OVERLAP": "0"})))


def layer(cores: int) -> dict[str, Any]:
    sizes = f"--experts={cores} --groups={cores} --tokens={cores * TOKENS_PER_CORE}"
    return dry_run(cores, f"moe --width=1024 --hidden=8192 {sizes}")


def seconds_in(report: dict[str, Any], collective: str) -> float:
    return float(report["step"]["collectives"][collective]["seconds"])


def all_to_all(cores: int) -> float:
    return seconds_in(
        dry_run(cores, f"einsum ab->ab --size=a={cores},b={FLOATS_IN_8_MB} --in=a:x --out=b:x"), "all_to_all"
    )


def all_reduce(cores: int) -> float:
    return seconds_in(dry_run(cores, f"einsum a->a --size=a={FLOATS_IN_8_MB} --in=partial:x --out=whole"), "all_reduce")


def main() -> None:
    layers = [layer(cores) for cores in CORES]
    wide = (16, 32, 64, *CORES)
    # A title, the cores, the modelled values, their unit, and the paper's ratio of the last to the first.
    panels = [
        ("Memory per core", CORES, [r["peak_bytes"] / 1e6 for r in layers], "MB", 1.0),
        ("The layer's time", CORES, [1e3 * r["step"]["seconds"] for r in layers], "ms", 1.7),
        ("Its all-to-all time", CORES, [1e3 * seconds_in(r, "all_to_all") for r in layers], "ms", 3.75),
        ("An 8 MB all-to-all", wide, [1e3 * all_to_all(cores) for cores in wide], "ms", 9.0),
        ("An 8 MB all-reduce", wide, [1e3 * all_reduce(cores) for cores in wide], "ms", 1.0),
    ]
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "gshard", "font.size": 9})
    figure, plots = plt.subplots(1, len(panels), figsize=(11, 2.9), layout="constrained")
    print("| Figure | Cores | Modelled | Growth, modelled | Growth, in the paper |\n|---|---|---|--:|--:|")
    for plot, (title, cores, values, unit, published) in zip(plots, panels, strict=True):
        growth = [value / values[0] for value in values]
        modelled = f"{values[0]:.3g} to {values[-1]:.3g} {unit}"
        print(f"| {title} | {cores[0]} to {cores[-1]:,} | {modelled} | {growth[-1]:.2f} | {published:g} |")
        plot.plot(cores, growth, "o-", markersize=3, label="gshard's dry run (modelled)")
        plot.plot([cores[0], cores[-1]], [1, published], "D", fillstyle="none", label="Lepikhin et al. (measured)")
        if "all-to-all" in title:
            plot.plot(cores, [(d / cores[0]) ** 0.5 for d in cores], ":", color="grey", label="√D")
        plot.set_xscale("log", base=2)
        plot.set_xticks([cores[0], cores[len(cores) // 2], cores[-1]], [cores[0], cores[len(cores) // 2], cores[-1]])
        plot.set(title=title, xlabel="TPU v3 cores, D", ylim=(0, max(2, 1.15 * max(*growth, published))))
    plots[0].set_ylabel("Growth from the fewest cores")
    figure.legend(*plots[2].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(sys.argv[2], metadata={"Date": None} if sys.argv[2].endswith(".svg") else None)


if __name__ == "__main__":
    main()

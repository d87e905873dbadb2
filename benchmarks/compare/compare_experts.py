"""Pre-trains switch_transformer on a text with 1, 4 and 16 experts, at equal FLOPs per token, and plots the losses.

A run that was stopped goes on from its last checkpoint. Other flags go to the program, and make a run of their own.
"""

import argparse
import subprocess
from pathlib import Path

import training_logs


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/compare experts", description=__doc__, allow_abbrev=False)
    parser.add_argument("text", type=Path)
    parser.add_argument("--program", required=True, help=argparse.SUPPRESS)
    parser.add_argument("--folder", type=Path, default=Path("build/experts"), help="for checkpoints, logs and a plot")
    given, flags = parser.parse_known_args()
    given.folder.mkdir(parents=True, exist_ok=True)
    logs = {}
    for experts in (1, 4, 16):
        run, output = training_logs.place_run(given.folder, [given.text.stem, str(experts), *flags], eval_every=250)
        mesh = ["--data" if experts == 1 else "--expert", "2"]
        command = [given.program, given.text, "--experts", str(experts), "--eval-tokens", "50000"]
        subprocess.run([*command, *output, *mesh, *flags], check=True)
        logs[f"{experts} expert{'s' * (experts > 1)}"] = training_logs.log_of(run)
    training_logs.draw(logs, given.folder / "experts.svg")
    print("| Model | Step, ms | Held-out loss |\n|---|--:|--:|")
    for name, log in logs.items():
        print(f"| {name} | {training_logs.step_and_loss(log)} |")


if __name__ == "__main__":
    main()

"""Trains German, French and Czech into English, with experts and with a dense model of equal FLOPs per token.

A run that was stopped goes on from its last checkpoint. Other flags go to translate, and make a run of their own.
"""

import argparse
import gzip
import subprocess
from pathlib import Path

import sacrebleu
import training_logs

LANGUAGES = {"de": "German", "fr": "French", "cs": "Czech"}
PARTS = ("train", "val", "test_2016_flickr")


def unpack(data: Path, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name in (f"{part}.{language}" for part in PARTS for language in (*LANGUAGES, "en")):
        (folder / name).write_bytes(gzip.decompress((data / f"{name}.gz").read_bytes()))


def train(program: Path, folder: Path, flags: list[str]) -> None:
    files = [
        word
        for flag, part in (("--train", "train"), ("--valid", "val"))
        for language in LANGUAGES
        for word in (flag, f"{folder}/{part}.{language}", f"{folder}/{part}.en")
    ]
    subprocess.run([program, *files, "--expert", "2", *flags], check=True)


def bleu(program: Path, run: Path, source: Path) -> str:
    command = [str(program), "--checkpoints", str(run), "--expert", "2", "--translate"]
    found = subprocess.check_output(command, input=source.read_bytes()).decode().splitlines()
    references = source.with_suffix(".en").read_text(encoding="utf-8").splitlines()
    return f"{sacrebleu.corpus_bleu(found, [references]).score:.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("data", type=Path, help="data/task1/raw of github.com/multi30k/dataset")
    parser.add_argument("--program", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--folder", type=Path, default=Path("build/multi30k"), help="for checkpoints, logs and a plot")
    parser.add_argument("--experts", type=int, nargs="+", default=[8, 0], help="a run for each; 0 is dense")
    parser.add_argument("--score", choices=PARTS[1:], default=PARTS[2], help="use val to choose settings")
    given, flags = parser.parse_known_args()
    try:
        unpack(given.data, given.folder)
    except OSError as fault:
        parser.error(str(fault))
    logs = {}
    table = [f"| Model | Step, ms | Held-out loss | {' | '.join(LANGUAGES.values())} |", "|---|--:|--:|--:|--:|--:|"]
    for experts in given.experts:
        name = f"{experts} experts" if experts else "Dense"
        run, output = training_logs.place_run(given.folder, ["experts", str(experts), *flags], eval_every=400)
        train(given.program, given.folder, [*output, "--experts", str(experts), *flags])
        logs[name] = training_logs.log_of(run)
        scores = [bleu(given.program, run, given.folder / f"{given.score}.{language}") for language in LANGUAGES]
        table.append(f"| {name} | {training_logs.step_and_loss(logs[name])} | {' | '.join(scores)} |")
    training_logs.draw(logs, given.folder / "translation.svg")
    print(f"BLEU on {given.score}, by sacreBLEU {sacrebleu.__version__}\n", *table, sep="\n")


if __name__ == "__main__":
    main()

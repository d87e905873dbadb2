"""Runs each case of CTest's tests in a process of its own, so that a crash or a hang takes no other case with it."""

import argparse
import ast
import json
import os
import shlex
import signal
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

SKIP_STATUS = 77  # of gshard-tests and tests/run.py


@dataclass
class Case:
    name: str
    command: list[str]
    environment: dict[str, str]


def doctest_cases(test: Case, program: int) -> list[Case]:
    """`program` is the place of the test program in the command, after any launcher."""
    listing = subprocess.run([*test.command[program:], "--list-test-cases"], capture_output=True, text=True, check=True)
    names = [line for line in listing.stdout.splitlines() if not line.startswith(("[doctest]", "====="))]
    return [
        Case(f"{test.name}: {name}", [*test.command, f"--first={number}", f"--last={number}"], test.environment)
        for number, name in enumerate(names, 1)
    ]


def unittest_cases(test: Case) -> list[Case]:
    classes = [node for node in ast.parse(Path(test.command[-1]).read_text()).body if isinstance(node, ast.ClassDef)]
    names = [
        f"{each.name}.{member.name}"
        for each in classes
        for member in each.body
        if isinstance(member, ast.FunctionDef) and member.name.startswith("test")
    ]
    return [Case(f"{test.name}: {name}", [*test.command, name], test.environment) for name in names]


def cases_of(build: Path, selection: list[str]) -> list[Case]:
    listing = subprocess.check_output(["ctest", "--test-dir", build, "--show-only=json-v1", *selection])
    cases = []
    for entry in json.loads(listing[listing.index(b"{") :])["tests"]:
        settings: list[str] = next((p["value"] for p in entry.get("properties", []) if p["name"] == "ENVIRONMENT"), [])
        # CTest gives no command for a program that was not built.
        command = entry.get("command", ["sh", "-c", "echo It was not built.; false"])
        test = Case(entry["name"], command, dict(setting.split("=", 1) for setting in settings))
        program = next((i for i, word in enumerate(command) if word.endswith("/gshard-tests")), None)
        try:
            if program is not None:
                cases += doctest_cases(test, program)
            else:
                cases += unittest_cases(test) if command[-1].endswith("_test.py") else [test]
        except (OSError, subprocess.CalledProcessError):
            cases.append(test)  # it fails again as a whole, with a log
    return cases


def run_case(case: Case, log: Path, seconds: float) -> str:
    with log.open("w") as output:
        print(shlex.join(case.command), file=output, flush=True)
        process = subprocess.Popen(
            case.command,
            env=os.environ | case.environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    try:
        status = process.wait(seconds)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGTERM)  # first, so that a launcher ends its ranks
        try:
            process.wait(5)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        return "timed out"
    if status == SKIP_STATUS:
        return "skipped"
    return "passed" if status == 0 else "failed"


def record_of(build: Path, stage: str) -> Path:
    return build / "results" / stage / "outcomes.json"


def run_stage(options: argparse.Namespace) -> Path:
    """Goes on with the cases that have not run since the last build, and then tries again those that did not pass."""
    deadline = time.monotonic() + options.minutes * 60
    cases = [Case(command, ["sh", "-c", command], {}) for command in options.command]
    if options.tests:
        cases += cases_of(options.build, ["--tests-regex", options.tests])
    if options.label:
        cases += cases_of(options.build, ["--label-regex", options.label])
    record = record_of(options.build, options.stage)
    record.parent.mkdir(parents=True, exist_ok=True)
    built = max((program.stat().st_mtime for program in options.build.glob("bin/*")), default=0)
    is_current = not options.always and record.exists() and record.stat().st_mtime > built
    earlier = json.loads(record.read_text()) if is_current else {}
    outcomes = {
        case.name: earlier.get(case.name, {"outcome": "not run", "log": str(record.parent / f"{number}.log")})
        for number, case in enumerate(cases)
    }
    cases.sort(key=lambda case: outcomes[case.name]["outcome"] != "not run")

    def run(case: Case) -> None:
        result, left = outcomes[case.name], deadline - time.monotonic()
        if result["outcome"] in ("passed", "skipped") or left <= 0:
            return
        outcome = run_case(case, Path(result["log"]), min(left, options.case_seconds))
        if outcome != "timed out" or left > options.case_seconds:
            result["outcome"] = outcome
        if options.command:
            print(Path(result["log"]).read_text(errors="replace"), flush=True)

    with ThreadPoolExecutor(options.jobs) as pool:
        record.write_text(json.dumps(outcomes, indent=1))
        for _ in pool.map(run, cases):
            record.write_text(json.dumps(outcomes, indent=1))
    return record


def summarise(records: list[Path]) -> bool:
    """Lists every case that did not pass, and counts each stage's. True if none failed or is still to run."""
    counts = {}
    for record in records:
        stage = record.parent.name
        outcomes = json.loads(record.read_text()) if record.exists() else {stage: {"outcome": "not run"}}
        counts[stage] = Counter(result["outcome"] for result in outcomes.values())
        for name, result in outcomes.items():
            if result["outcome"] != "passed":
                log = f" ({result['log']})" if result["outcome"] in ("failed", "timed out") else ""
                print(f"{result['outcome']:9} {name}{log}")
    columns = ["passed", "skipped", "failed", "timed out", "not run"]
    print(f"\n{'stage':16}" + "".join(f"{column:>11}" for column in columns))
    for stage, count in counts.items():
        print(f"{stage:16}" + "".join(f"{count[column]:11}" for column in columns))
    return bool(counts) and not any(count[column] for count in counts.values() for column in columns[2:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the build folder; logs and outcomes go into its results/")
    parser.add_argument("stage", nargs="?", help="a name for this run")
    parser.add_argument("--summary", nargs="+", metavar="STAGE", help="run nothing, and list these stages' outcomes")
    parser.add_argument("--always", action="store_true", help="run even what has passed")
    parser.add_argument("--tests", help="a regular expression for CTest's names")
    parser.add_argument("--label", help="the same for its labels")
    parser.add_argument("--command", action="append", default=[], help="a shell command to run as one case")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--minutes", type=float, default=9, help="for the whole stage")
    parser.add_argument("--case-seconds", type=float, default=120)
    options = parser.parse_args()
    if not options.stage and not options.summary:
        parser.error("give a stage or --summary")
    records = [run_stage(options)] if options.stage else [record_of(options.build, each) for each in options.summary]
    sys.exit(0 if summarise(records) else 1)


if __name__ == "__main__":
    main()

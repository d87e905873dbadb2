"""Runs the compiler with the build's own flags. GSHARD_TEST_COMPILER replaces it."""

import functools
import json
import os
import shlex
import subprocess

from support.programs import BUILD


@functools.cache
def command():
    entries = json.loads((BUILD / "compile_commands.json").read_text())
    compiler, *flags = shlex.split(next(e["command"] for e in entries if e["file"].endswith("faults/ranks.cpp")))
    portable = [flag for flag in flags[: flags.index("-o")] if not flag.endswith("-max=128")]  # only GCC has those
    return [os.environ.get("GSHARD_TEST_COMPILER", compiler), *portable]


def check(source, *flags, action="-fsyntax-only"):
    arguments = [*command(), *flags, action, "-x", "c++", "-"]
    return subprocess.run(arguments, input=source, capture_output=True, text=True, env=os.environ | {"LC_ALL": "C"})


def precompile(name, folder, *flags):
    """Gives the flags with which a program starts from this header of gshard's."""
    header = folder / name.replace("/", "_")
    header.write_text(f"#include <gshard/{name}>\n")
    once = ["-fpch-instantiate-templates"] * ("clang" in command()[0])  # or every program instantiates them again
    subprocess.run([*command(), *flags, *once, "-x", "c++-header", header, "-o", f"{header}.gch"], check=True)
    return [*flags, "-include", header]

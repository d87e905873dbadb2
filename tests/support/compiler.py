"""Runs the compiler with the build's own flags. GSHARD_TEST_COMPILER replaces it."""

import json
import os
import shlex
import subprocess

from support.programs import BUILD, SOURCE

CONTROL = SOURCE / "tests/must_not_compile/control.cpp"


def command():
    entries = json.loads((BUILD / "compile_commands.json").read_text())
    compiler, *flags = shlex.split(next(e["command"] for e in entries if CONTROL.samefile(e["file"])))
    portable = [flag for flag in flags[: flags.index("-o")] if not flag.endswith("-max=128")]  # only GCC has those
    return [os.environ.get("GSHARD_TEST_COMPILER", compiler), *portable]


def check(source, *flags):
    """Parses it, and makes no object."""
    arguments = [*command(), *flags, "-fsyntax-only", "-x", "c++", "-"]
    return subprocess.run(arguments, input=source, capture_output=True, text=True, env=os.environ | {"LC_ALL": "C"})


def precompile(name, folder, *flags):
    """Gives the flags with which a program starts from this header of gshard's."""
    header = folder / name.replace("/", "_")
    header.write_text(f"#include <gshard/{name}>\n")
    subprocess.run([*command(), *flags, "-x", "c++-header", header, "-o", f"{header}.gch"], check=True)
    return [*flags, "-include", header]

"""Each mistake in must_not_compile/control.cpp gives one error, with its own message.

GSHARD_TEST_COMPILER replaces the build's compiler.
"""

import json
import os
import re
import shlex
import subprocess
import tempfile
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support.programs import BUILD, SOURCE

CONTROL = SOURCE / "tests/must_not_compile/control.cpp"


def control_command():
    entries = json.loads((BUILD / "compile_commands.json").read_text())
    compiler, *flags = shlex.split(next(e["command"] for e in entries if CONTROL.samefile(e["file"])))
    portable = [flag for flag in flags[: flags.index("-o")] if not flag.endswith("-max=128")]  # only GCC has those
    return [os.environ.get("GSHARD_TEST_COMPILER", compiler), *portable]


def with_mistake(source, mistake):
    """The control's other functions are left out, which spares most of the time."""

    def edited(function):
        if not function.start() <= mistake.start() < function.end():
            return ""
        return source[function.start() : mistake.start()] + mistake[1] + source[mistake.end() : function.end()]

    return re.sub(r"^void \w+\(.*\) \{\n(?:.*\n)*?\}$", edited, source, flags=re.MULTILINE)


class CompileErrors(unittest.TestCase):
    def test_each_mistake_gives_its_message_alone(self):
        source = CONTROL.read_text()
        mistakes = list(re.finditer(r"// wrong: (.*)\n *// error: (.*)", source))
        self.assertEqual(len(mistakes), source.count("// wrong:"))
        self.assertGreaterEqual(len(mistakes), 25)
        programs = [source] + [with_mistake(source, mistake) for mistake in mistakes]

        with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(os.cpu_count()) as pool:
            header = Path(folder) / "library.hpp"
            header.write_text("#include <gshard/gshard.hpp>\n")
            subprocess.run([*control_command(), "-x", "c++-header", header, "-o", f"{header}.gch"], check=True)

            def compile_program(text):
                command = [*control_command(), "-include", header, "-fsyntax-only", "-x", "c++", "-"]
                return subprocess.run(
                    command, input=text, capture_output=True, text=True, env=os.environ | {"LC_ALL": "C"}
                )

            control, *results = pool.map(compile_program, programs)

        self.assertEqual(control.returncode, 0, control.stderr)
        for mistake, result in zip(mistakes, results, strict=True):
            with self.subTest(mistake[1]):
                errors = re.findall(r"\berror: .*", result.stderr)
                self.assertEqual(len(errors), 1, errors)
                self.assertIn(mistake[2], errors[0])

    def test_the_readme_shows_the_example_and_its_real_error(self):
        readme, example = (SOURCE / "README.md").read_text(), (SOURCE / "examples/algorithm2.cpp").read_text()
        self.assertIn(example, readme)
        broken = example.replace("gs::split<0, dev>", "", 1)
        command = [*control_command(), "-fsyntax-only", "-x", "c++", "-"]
        errors = subprocess.run(command, input=broken, capture_output=True, text=True).stderr
        self.assertIn(re.search("static assertion failed: (.*)", readme)[1], errors)


if __name__ == "__main__":
    unittest.main()

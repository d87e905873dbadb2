"""Each mistake in must_not_compile/control.cpp gives one error, with its own message."""

import os
import re
import tempfile
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support import compiler
from support.programs import SOURCE


def with_mistake(source, mistake):
    """The control's other functions are left out, which spares most of the time."""

    def edited(function):
        if not function.start() <= mistake.start() < function.end():
            return ""
        return source[function.start() : mistake.start()] + mistake[1] + source[mistake.end() : function.end()]

    return re.sub(r"^void \w+\(.*\) \{\n(?:.*\n)*?\}$", edited, source, flags=re.MULTILINE)


class CompileErrors(unittest.TestCase):
    def test_each_mistake_gives_its_message_alone(self):
        source = (SOURCE / "tests/must_not_compile/control.cpp").read_text()
        mistakes = list(re.finditer(r"// wrong: (.*)\n *// error: (.*)", source))
        self.assertEqual(len(mistakes), source.count("// wrong:"))
        self.assertGreaterEqual(len(mistakes), 25)
        programs = [source] + [with_mistake(source, mistake) for mistake in mistakes]

        with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(os.cpu_count()) as pool:
            start = compiler.precompile("elementwise.hpp", Path(folder))
            control, *results = pool.map(lambda text: compiler.check(text, *start), programs)

        self.assertEqual(control.returncode, 0, control.stderr)
        for mistake, result in zip(mistakes, results, strict=True):
            with self.subTest(mistake[1]):
                errors = re.findall(r"\berror: .*", result.stderr)
                self.assertEqual(len(errors), 1, errors)
                self.assertIn(mistake[2], errors[0])

    def test_the_readme_shows_the_example_and_its_real_error(self):
        readme, example = (SOURCE / "README.md").read_text(), (SOURCE / "examples/algorithm2.cpp").read_text()
        self.assertIn(example, readme)
        errors = compiler.check(example.replace("gs::split<0, dev>", "", 1)).stderr
        self.assertIn(re.search("static assertion failed: (.*)", readme)[1], errors)

"""The headers include only downward, leave no stray macro, and each compiles alone."""

import functools
import os
import re
import tempfile
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support import compiler
from support.programs import SOURCE

HEADERS = SOURCE / "include/gshard"
ORDER = re.findall(r"^\| `(\w+)/` \|", (SOURCE / "docs/architecture.md").read_text(), re.MULTILINE)
HEADER_ONLY = ["-UGSHARD_USE_COMPILED", f"-I{SOURCE}/tests/comm/mock_nccl"]


@functools.cache
def included_by(name):
    """Itself, and all that it includes in every build."""
    always = re.sub(r"^#if.*?^#endif", "", (HEADERS / name).read_text(), flags=re.MULTILINE | re.DOTALL)
    return {name}.union(*map(included_by, re.findall(r'#include "gshard/(.*)"', always)))


class Headers(unittest.TestCase):
    def test_every_folder_has_a_place(self):
        self.assertCountEqual(ORDER, [path.name for path in HEADERS.iterdir() if path.is_dir()])

    def test_a_folder_includes_only_itself_and_earlier_ones(self):
        for place, folder in enumerate(ORDER):
            for header in (HEADERS / folder).rglob("*.hpp"):
                with self.subTest(header.name):
                    used = set(re.findall(r'#include (?:"|<(?=gshard/))(?:gshard/)?([\w.]+)', header.read_text()))
                    self.assertLessEqual(used, set(ORDER[: place + 1]))

    def test_only_three_macros_are_left_outside_detail(self):
        listing = compiler.check("#include <gshard/gshard.hpp>", *HEADER_ONLY, "-dM", action="-E").stdout
        in_headers = "".join(header.read_text() for header in HEADERS.rglob("*.hpp"))
        left = set(re.findall(r"#define (\w+)", in_headers)) & set(re.findall(r"#define (\w+)", listing))
        self.assertEqual(
            # Random123 defines its own two in any case.
            {name for name in left if not name.startswith(("GSHARD_DETAIL_", "R123_"))},
            {"GSHARD_FIELDS", "GSHARD_FUNCTION", "GSHARD_LAMBDA"},
        )

    @unittest.skipUnless("GSHARD_TEST_COMPILER" in os.environ, "it needs every optional library, so CI runs it")
    def test_each_compiles_alone(self):
        names = [str(header.relative_to(HEADERS)) for header in HEADERS.rglob("*.hpp")]
        # scripts/check-backend has those that need Kokkos.
        names = [name for name in names if not re.search(r"kokkos|backend/(gpu|cuda|hip)_", name)]
        with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(os.cpu_count()) as pool:
            common = ["io/json_file.hpp", "core/tensor.hpp", "base/element.hpp"]
            flags = pool.map(lambda name: compiler.precompile(name, Path(folder), *HEADER_ONLY), common)
            starts = dict(zip(common, flags, strict=True))

            def errors_of(name):
                start = next((starts[first] for first in common if first in included_by(name)), HEADER_ONLY)
                return compiler.check(f"#include <gshard/{name}>", *start).stderr

            errors = "".join(pool.map(errors_of, names))
        self.assertEqual(len(errors), 0, errors)


if __name__ == "__main__":
    unittest.main()

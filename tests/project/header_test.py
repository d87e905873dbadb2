"""The headers include only downward, keep the definitions from users of gshard::compiled, and each compiles alone."""

import functools
import os
import re
import subprocess
import tempfile
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support import compiler
from support.programs import BUILD, SOURCE

HEADERS = SOURCE / "include/gshard"
NAMES = sorted(str(path.relative_to(HEADERS)) for path in HEADERS.rglob("*.[hi]pp"))
ORDER = re.findall(r"^\| `(\w+)/` \|", (SOURCE / "docs/architecture.md").read_text(), re.MULTILINE)
HEADER_ONLY = ["-UGSHARD_USE_COMPILED", f"-I{SOURCE}/tests/comm/mock_nccl"]


def includes(text):
    return re.findall(r'#include "gshard/(.*)"', text)


@functools.cache
def included_by(name):
    """Itself, and all that it includes in every build."""
    always = re.sub(r"^#if.*?^#endif", "", (HEADERS / name).read_text(), flags=re.MULTILINE | re.DOTALL)
    return {name}.union(*map(included_by, includes(always)))


class Headers(unittest.TestCase):
    def test_every_folder_has_a_place(self):
        self.assertCountEqual(ORDER, [path.name for path in HEADERS.iterdir() if path.is_dir()])

    def test_a_folder_includes_only_itself_and_earlier_ones(self):
        for place, folder in enumerate(ORDER):
            for header in (HEADERS / folder).rglob("*.[hi]pp"):
                with self.subTest(header.name):
                    used = set(re.findall(r'#include (?:"|<(?=gshard/))(?:gshard/)?([\w.]+)', header.read_text()))
                    self.assertLessEqual(used, set(ORDER[: place + 1]))

    def test_both_targets_have_each_definition_once(self):
        listed = includes((HEADERS / "definitions.hpp").read_text())
        compiled = [name for path in (SOURCE / "src").rglob("*.cpp") for name in includes(path.read_text())]
        self.assertCountEqual(compiled, listed)
        included = {other for name in NAMES for other in includes((HEADERS / name).read_text())}
        self.assertEqual([name for name in NAMES if name.endswith(".ipp") and name not in included], [])

    def test_a_user_of_the_compiled_target_parses_only_the_interface(self):
        # Not -M, with which Clang also lists the files that __has_include only looks for.
        parsed = compiler.check("#include <gshard/gshard.hpp>", "-H", action="-E").stderr.split()
        self.assertIn(str(HEADERS / "ops/einsum.hpp"), parsed)
        foreign = r"(?i)/(eigen3|tbb|dnnl|nlohmann|Random123)/|/(mpi|nccl|cblas|xxhash)\.h"
        own = r"include/gshard/.*(\.ipp|impl/|packs\.hpp)"
        self.assertEqual([path for path in parsed if re.search(f"{foreign}|{own}", path)], [])

    def test_a_user_of_the_compiled_target_holds_no_kernel_or_gradient(self):
        (user,) = BUILD.rglob("every_kernel.cpp.o")
        symbols = subprocess.run(["nm", "-C", "--defined-only", user], capture_output=True, text=True, check=True)
        self.assertIn("run_range<every_kernel::write_ones>", symbols.stdout)
        self.assertEqual(re.findall(r".*(?:detail::\w+_kernel|routine_of|detail::pullback).*", symbols.stdout), [])

    def test_only_three_macros_are_left_outside_detail(self):
        listing = compiler.check("#include <gshard/gshard.hpp>", *HEADER_ONLY, "-dM", action="-E").stdout
        in_headers = "".join((HEADERS / name).read_text() for name in NAMES)
        left = set(re.findall(r"#define (\w+)", in_headers)) & set(re.findall(r"#define (\w+)", listing))
        self.assertEqual(
            # Random123 defines its own two in any case.
            {name for name in left if not name.startswith(("GSHARD_DETAIL_", "R123_"))},
            {"GSHARD_FIELDS", "GSHARD_FUNCTION", "GSHARD_LAMBDA"},
        )

    @unittest.skipUnless("GSHARD_TEST_COMPILER" in os.environ, "it needs every optional library, so CI runs it")
    def test_each_compiles_alone(self):
        # scripts/check-backend has those that need Kokkos.
        names = [
            name
            for name in NAMES
            if not re.search(r"kokkos|backend/gpu/(?!choice|column_major|cutlass|group_table)", name)
        ]
        with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(os.cpu_count()) as pool:
            # A header starts from the first of these that it includes anyway.
            common = ["io/impl/json_file.hpp", "ops/impl/math_functors.hpp", "core/tensor.hpp", "core/context.hpp"]
            common += ["backend/executor.hpp", "base/shape.hpp"]
            flags = pool.map(lambda name: compiler.precompile(name, Path(folder), *HEADER_ONLY), common)
            starts = dict(zip(common, flags, strict=True))

            def errors_of(name):
                start = next((starts[first] for first in common if first in included_by(name)), HEADER_ONLY)
                return compiler.check(f"#include <gshard/{name}>", *start).stderr

            errors = "".join(pool.map(errors_of, names))
        self.assertEqual(len(errors), 0, errors)

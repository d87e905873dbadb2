"""Holds the headers to the order of folders in docs/architecture.md."""

import re
import unittest

from support.programs import SOURCE

HEADERS = SOURCE / "include/gshard"
ORDER = re.findall(r"^\| `(\w+)/` \|", (SOURCE / "docs/architecture.md").read_text(), re.MULTILINE)


class Layering(unittest.TestCase):
    def test_every_folder_has_a_place(self):
        self.assertCountEqual(ORDER, [path.name for path in HEADERS.iterdir() if path.is_dir()])

    def test_a_folder_includes_only_itself_and_earlier_ones(self):
        for place, folder in enumerate(ORDER):
            for header in (HEADERS / folder).rglob("*.hpp"):
                with self.subTest(header.name):
                    used = set(re.findall(r'#include (?:"|<(?=gshard/))(?:gshard/)?([\w.]+)', header.read_text()))
                    self.assertLessEqual(used, set(ORDER[: place + 1]))


if __name__ == "__main__":
    unittest.main()

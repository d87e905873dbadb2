"""Holds the manual to the code: its C++ is in files that are built, its messages are real, and its links work."""

import re
import tempfile

from support.programs import SOURCE, ProgramTest, run

PAGES = [SOURCE / "README.md", *sorted((SOURCE / "docs").glob("*.md"))]
BUILT = [
    *(SOURCE / "examples").glob("*.cpp"),
    *(SOURCE / "examples/custom_moe").iterdir(),
    *(SOURCE / "tests/manual").glob("*.cpp"),
    *(SOURCE / "tests/released").glob("*.cpp"),
]


def packed(code):
    return re.sub(r"\s+", "", code)


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]


class Manual(ProgramTest):
    def test_each_paragraph_of_each_snippet_is_compiled(self):
        built = packed("".join(path.read_text() for path in BUILT))
        texts = [page.read_text() for page in PAGES if page.name != "api.md"]
        snippets = re.findall(r"```cpp\n(.*?)```", "".join(texts), re.DOTALL)
        self.assertGreater(len(snippets), 20)
        self.assertEqual([part for code in snippets for part in code.split("\n\n") if packed(part) not in built], [])

    def test_the_snippets_give_their_results(self):
        with tempfile.TemporaryDirectory() as folder:
            plan = self.output(run("snippets", cwd=folder))
        self.assertIn(f"// {plan.strip()}\n", (SOURCE / "docs/sharding.md").read_text())

    def test_the_tutorial_learns_alike_in_each_part(self):
        first, *others = (float(self.output(run("tutorial", part)).split()[1]) for part in "123")
        self.assertLess(first, 0.036)  # a tenth of the variance of |x|
        for loss in others:
            self.assertAlmostEqual(loss, first, delta=0.02 * first)

    def test_the_added_operations_pass_their_checks(self):
        self.assertIn("agree on every mesh", self.output(run("add_operation")))

    def test_the_listed_messages_are_tested(self):
        listed = re.findall(r"^\| `(.*?)` \|", (SOURCE / "docs/compiler_errors.md").read_text(), re.MULTILINE)
        tested = (SOURCE / "tests/must_not_compile/control.cpp").read_text()
        self.assertGreater(len(listed), 10)
        self.assertEqual([message for message in listed if message not in tested], [])

    def test_links(self):
        for page in PAGES:
            prose = re.sub(r"```.*?```|`.*?`", "", page.read_text(), flags=re.DOTALL)
            for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose):
                with self.subTest(f"{page.name}: {path}#{anchor}"):
                    target = page.parent / (path or page.name)
                    self.assertTrue(target.exists())
                    self.assertTrue(not anchor or anchor in anchors(target))

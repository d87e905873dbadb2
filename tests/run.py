"""Runs the Python tests of one file, or the named ones: tests/run.py FILE [CLASS[.TEST]...].

GSHARD_TEST_BUILD names the build folder. Each skipped test is listed with its reason. If all were skipped, the exit
status is the one that CTest shows as Skipped.
"""

import importlib
import sys
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SKIP_STATUS = 77


class Result(unittest.TextTestResult):
    """unittest counts no passes, and its count of tests cannot be compared with its skips, which may be subtests."""

    any_passed = False

    def addSuccess(self, test):
        super().addSuccess(test)
        self.any_passed = True

    def addSubTest(self, test, subtest, err):
        super().addSubTest(test, subtest, err)
        self.any_passed = self.any_passed or err is None


def cases_in(suite):
    for test in suite:
        yield from cases_in(test) if isinstance(test, unittest.TestSuite) else [test]


def mostly_waits(case):
    return hasattr(getattr(case, case.id().rpartition(".")[2], None), "mostly_waits")


class OverlappingSuite(unittest.TestSuite):
    """Runs each test that is marked `mostly_waits` on a thread of its own, and meanwhile the others in turn."""

    def run(self, result):
        with ThreadPoolExecutor(self.countTestCases()) as pool:
            waiting = [pool.submit(case, result) for case in cases_in(self) if mostly_waits(case)]
            unittest.TestSuite(case for case in cases_in(self) if not mostly_waits(case)).run(result)
            for each in waiting:
                each.result()
        return result


def main():
    if len(sys.argv) < 2 or not Path(sys.argv[1]).is_file():
        sys.exit(__doc__)
    file, names = Path(sys.argv[1]), sys.argv[2:]
    sys.path.append(str(file.parent))
    module, loader = importlib.import_module(file.stem), unittest.defaultTestLoader
    tests = loader.loadTestsFromNames(names, module) if names else loader.loadTestsFromModule(module)
    if tests.countTestCases() == 0:
        sys.exit(f"{file} has no tests")
    result = unittest.TextTestRunner(resultclass=Result).run(OverlappingSuite(tests))
    for test, reason in result.skipped:
        print(f"skipped: {test.id()} ({reason})", file=sys.stderr)
    if not result.wasSuccessful():
        sys.exit(1)
    sys.exit(0 if result.any_passed else SKIP_STATUS)


if __name__ == "__main__":
    main()

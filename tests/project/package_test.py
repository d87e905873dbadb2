"""Builds tests/consumer outside the checkout, in each way that a user can get gshard."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from support.programs import SOURCE, ProgramTest

FEWEST = ["-DGSHARD_BACKEND=tbb", "-DGSHARD_MPI=OFF", "-DGSHARD_GEMM=eigen"]


def call(*command):
    return subprocess.run(command, capture_output=True, text=True, check=False)


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


class Package(ProgramTest):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        self.project = shutil.copytree(SOURCE / "tests/consumer", self.folder / "consumer")
        self.source = self.folder / "source"
        for name in ("cmake", "include", "src"):
            shutil.copytree(SOURCE / name, self.source / name)
        for name in ("CMakeLists.txt", "CMakePresets.json", "LICENSE"):
            shutil.copy(SOURCE / name, self.source)

    def install(self):
        """Gives a prefix that has been moved."""
        self.output(call("cmake", "-S", self.source, "--preset", "package"))
        self.output(call("cmake", "--install", self.source / "build-package", "--prefix", self.folder / "first"))
        return (self.folder / "first").rename(self.folder / "moved prefix")

    def configure(self, *options):
        return call("cmake", "-S", self.project, "-B", self.folder / "build", *options)

    def build_and_run(self, program):
        self.output(call("cmake", "--build", self.folder / "build", "-j", str(os.cpu_count()), "--target", program))
        self.output(call(self.folder / "build" / program))

    def test_a_moved_prefix_is_the_same_as_the_archive_and_serves_a_program(self):
        prefix = self.install()
        self.output(call("cpack", "--config", self.source / "build-package/CPackConfig.cmake", "-B", self.folder))
        shutil.rmtree(self.source)
        (archive,) = self.folder.glob("*.tar.gz")
        shutil.unpack_archive(archive, self.folder / "unpacked")
        (unpacked,) = (self.folder / "unpacked").iterdir()
        self.assertEqual(contents(unpacked), contents(prefix))
        self.output(self.configure(f"-DCMAKE_PREFIX_PATH={prefix}", "-DCMAKE_UNITY_BUILD=ON"))  # which is quicker
        self.build_and_run("with_compiled")

    def test_fetching_from_git_with_the_fewest_dependencies(self):
        git = ["git", "-C", self.source, "-c", "user.name=test", "-c", "user.email=test@example.com"]
        for step in (["init", "-b", "main"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "All"]):
            self.output(call(*git, *step))
        printed = self.output(self.configure(f"-DREPOSITORY={self.source.as_uri()}", *FEWEST))
        self.assertIn("no MPI, so ranks are threads only", printed)
        self.assertIn("float GEMM by its own kernels", printed)
        self.build_and_run("with_gshard")

    def test_every_missing_dependency_is_named(self):
        hidden = [f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in ("Eigen3", "TBB")]
        done = self.configure(f"-DCMAKE_PREFIX_PATH={self.install()}", *FEWEST, *hidden)
        self.assertNotEqual(done.returncode, 0)
        for package in ("libeigen3-dev", "libtbb-dev"):
            self.assertIn(package, done.stderr)

    def test_insisting_on_a_missing_mpi(self):
        flags = ["-DGSHARD_MPI=ON", "-DCMAKE_DISABLE_FIND_PACKAGE_MPI=ON"]
        self.assertIn("no MPI 3 was found", self.configure(f"-DCMAKE_PREFIX_PATH={self.install()}", *flags).stderr)

    def test_finding_it_twice_is_quiet_and_leaves_no_variables(self):
        (self.project / "CMakeLists.txt").write_text("""
            cmake_minimum_required(VERSION 3.16)
            project(twice CXX)
            find_package(gshard QUIET)
            find_package(gshard REQUIRED)
            message(STATUS "left: <${gshard_target}${float_gemm}${MPI_CXX_SKIP_MPICXX}>")
        """)
        printed = self.output(self.configure(f"-DCMAKE_PREFIX_PATH={self.install()}", *FEWEST))
        self.assertIn("left: <>", printed)
        self.assertNotIn("gshard:", printed)

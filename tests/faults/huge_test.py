"""A real tensor of more than 2^31 elements, wherever there is room for it."""

import re
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

from support.programs import BUILD

MEMORY, DISK = 20e9, 5e9


def free_memory():
    """What the machine has, within any limit of this process's control groups."""
    free = 1024 * int(re.search(r"MemAvailable: +(\d+)", Path("/proc/meminfo").read_text())[1])
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        group = Path(line.split(":", 2)[2])
        for folder in (group, *group.parents):
            for file in (f"/sys/fs/cgroup{folder}/memory.max", f"/sys/fs/cgroup/memory{folder}/memory.limit_in_bytes"):
                if Path(file).exists() and (limit := Path(file).read_text().strip()).isdigit():
                    free = min(free, int(limit))
    return free


class Huge(unittest.TestCase):
    def test_it_passes_a_collective_an_einsum_and_a_checkpoint(self):
        if free_memory() < MEMORY or shutil.disk_usage(BUILD).free < DISK:
            self.skipTest(f"it needs {MEMORY / 1e9:.0f} GB of free memory and {DISK / 1e9:.0f} GB of disk")
        with tempfile.TemporaryDirectory(dir=BUILD) as folder:
            said = subprocess.check_output([BUILD / "bin/huge_tensor", folder], text=True, timeout=900)
        if "Skipped" in said:  # as on a small GPU
            self.skipTest(said.strip())
        self.assertEqual(re.findall(r"(.*): .* is right", said), ["all_gather", "einsum", "save and load"])

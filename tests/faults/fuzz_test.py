"""Fuzzes gshard's parsers from real inputs, with a fixed seed. GSHARD_TEST_FULL=1 runs twenty times as long."""

import os
import re
import shutil
import tempfile
import unittest
from pathlib import Path

from support.programs import BUILD, SOURCE, run

RUNS = 60_000 if os.environ.get("GSHARD_TEST_FULL") == "1" else 3_000
FIXTURES = SOURCE / "tests/fixtures"
CHECKPOINT = SOURCE / "tests/released/checkpoint_v1"


def header_and_data(file):
    contents = file.read_bytes()
    end = 8 + int.from_bytes(contents[:8], "little")
    return contents[8:end] + b"\0" + contents[end:]


class Parsers(unittest.TestCase):
    def fuzz(self, parser, beside, *seeds):
        with tempfile.TemporaryDirectory() as folder:
            shutil.copytree(beside, folder, dirs_exist_ok=True)
            corpus = Path(folder, "corpus")
            corpus.mkdir()
            for number, seed in enumerate(seeds):
                (corpus / str(number)).write_bytes(seed)
            limits = ["-seed=1", "-timeout=10", "-malloc_limit_mb=256", f"-artifact_prefix={BUILD}/"]
            for inputs, mode in (
                (list(corpus.iterdir()), {"GSHARD_FUZZ_ACCEPTS": "1"}),
                ([corpus, f"-runs={RUNS}"], {}),
            ):
                done = run("fuzz_parsers", *inputs, *limits, cwd=folder, GSHARD_FUZZ=parser, **mode)
                self.assertEqual(done.returncode, 0, done.stderr[-4000:])
        first, last = (int(re.findall(rf"{stage}\s+cov: (\d+)", done.stderr)[0]) for stage in ("INITED", "DONE"))
        self.assertGreater(last, first, "the fuzzer found no code beyond what its seeds reach")

    def test_equations_and_command_line_specs(self):
        self.fuzz(
            "einsum",
            CHECKPOINT,
            b"ab,bc->ac\na=4,b=6,c=8\nx=2,y=rest\na:x\na:x,b:y\nc:x+y",
            b"gsec,gsm,mm\ng=2,s=3,e=5,c=1,m=7\nx=2,y=3,z=2\n\ng:x,partial:z\ng:x+y\nwhole",
        )

    def test_safetensors(self):
        files = [FIXTURES / "single/model.safetensors", max(CHECKPOINT.glob("*.safetensors"))]
        self.fuzz("safetensors", CHECKPOINT, *map(header_and_data, files))

    def test_the_checkpoint_index(self):
        self.fuzz("index", CHECKPOINT, (CHECKPOINT / "gshard.index.json").read_bytes())

    def test_hugging_faces_index(self):
        self.fuzz("weight_map", FIXTURES / "indexed", (FIXTURES / "indexed/model.safetensors.index.json").read_bytes())

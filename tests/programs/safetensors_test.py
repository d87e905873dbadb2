"""Python's safetensors opens a checkpoint, and docs/checkpoints.md is enough to put it together."""

import json
import tempfile
from pathlib import Path

import numpy as np
import xxhash
from safetensors import safe_open
from support.programs import ProgramTest, run


class Checkpoint(ProgramTest):
    def joined(self, folder):
        index = json.loads((folder / "gshard.index.json").read_text())
        whole = {}
        for rank in range(np.prod(index["mesh"])):
            with safe_open(folder / f"part-{index['id']}-{rank}.safetensors", "numpy") as file:
                for name in file.keys():  # noqa: SIM118
                    part = file.get_tensor(name)
                    offsets = json.loads(file.metadata()[f"offsets:{name}"])
                    tensor = whole.setdefault(name, np.zeros(index["tensors"][name]["shape"], part.dtype))
                    tensor[tuple(slice(at, at + size) for at, size in zip(offsets, part.shape, strict=True))] += part
                    data = part.tobytes()
                    sums = (xxhash.xxh64_hexdigest(data[i : i + 65536]) for i in range(0, len(data), 65536))
                    self.assertEqual(file.metadata()[f"xxh64:{name}"], "".join(sums))
        return whole

    def test_two_meshes_save_the_same_tensors(self):
        saved = []
        for mesh in ("", "--data 3 --split-weights --model 2"):
            with tempfile.TemporaryDirectory() as folder:
                flags = f"--layers 2 --steps 2 --warmup 0 --dtype double --sample 0 --checkpoints {folder} {mesh}"
                self.output(run("train_lm", *flags.split()))
                saved.append(self.joined(Path(folder) / "step-2"))
        self.assertEqual(saved[0].keys(), saved[1].keys())
        for name, tensor in saved[0].items():
            np.testing.assert_allclose(saved[1][name], tensor, rtol=0, atol=1e-9, err_msg=name)
        self.assertEqual(saved[1]["recipe.training.dtype"].tobytes(), b"double")
        self.assertEqual((saved[1]["loop.step"], saved[1]["data.position"]), (2, 24))
        self.assertAlmostEqual(saved[1]["weights.blocks.1.moe.wi"].std(), 0.02, 3)

"""Reads and writes safetensors files of float32 with the standard library alone."""

import json
from array import array
from pathlib import Path


def read_tensors(path):
    """By name: the shape, and the values as a flat array. It leaves out other types."""
    data = Path(path).read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    tensors = {}
    for name, entry in json.loads(data[8:start]).items():
        if entry.get("dtype") == "F32":
            first, stop = entry["data_offsets"]
            tensors[name] = entry["shape"], array("f", data[start + first : start + stop])
    return tensors


def write_tensors(path, tensors):
    header, data = {}, b""
    for name, (shape, values) in tensors.items():
        header[name] = {"dtype": "F32", "shape": shape, "data_offsets": [len(data), len(data) + 4 * len(values)]}
        data += array("f", values).tobytes()
    text = json.dumps(header).encode()
    Path(path).write_bytes(len(text).to_bytes(8, "little") + text + data)


def distance(got, expected):
    return max(abs(a - b) for a, b in zip(got, expected, strict=True))

"""Exchanges tensors with NumPy, through DLPack and through .npy files."""

import ctypes
import gc
import io
import tempfile
import unittest
import weakref
from pathlib import Path

import numpy as np
from support.programs import BUILD

BRIDGE = ctypes.CDLL(str(BUILD / "tests/libnumpy_bridge.so"))
TYPES = {"float": "f4", "double": "f8", "float16": "f2", "bool": "?"} | {
    name: name for name in ("int8", "uint8", "int32", "int64")
}
KINDS = (b"dltensor", b"dltensor_versioned")
USED = {kind: b"used_" + kind for kind in KINDS}  # a capsule keeps the address of its name
API = ctypes.pythonapi
API.PyCapsule_GetPointer.restype = ctypes.c_void_p
API.PyCapsule_New.restype = ctypes.py_object


def call(function, *arguments):
    getattr(BRIDGE, function).restype = ctypes.c_char_p
    return getattr(BRIDGE, function)(*arguments).decode()


def matrix(dtype):
    return (np.arange(20).reshape(4, 5) % 7).astype(dtype)


class Lent:
    """A tensor of gshard's, as NumPy wants to be offered one."""

    def __init__(self, pointer, kind):
        self.capsule = API.PyCapsule_New(pointer, kind, None)

    def __dlpack__(self, **_):
        return self.capsule


class DLPack(unittest.TestCase):
    def through(self, name, array, kind):
        """The array as gshard gives it back, and with its columns reversed."""
        capsule = ctypes.py_object(array.__dlpack__(max_version=None if kind == KINDS[0] else (1, 0)))
        given = ctypes.c_void_p(API.PyCapsule_GetPointer(capsule, kind))
        API.PyCapsule_SetName(capsule, USED[kind])
        results = ctypes.c_void_p(), ctypes.c_void_p()
        self.assertEqual(call(f"through_{kind.decode()}", name.encode(), given, *map(ctypes.byref, results)), "")
        return [np.from_dlpack(Lent(result, kind)) for result in results]

    def test_each_type_goes_both_ways_with_no_copy(self):
        for name, dtype in TYPES.items():
            for kind in KINDS:
                with self.subTest(name, kind=kind):
                    array = matrix(dtype)
                    same, reverse = self.through(name, array, kind)
                    self.assertEqual(same.ctypes.data, array.ctypes.data)
                    self.assertFalse(same.flags.writeable)
                    np.testing.assert_array_equal(reverse, array[:, ::-1], strict=True)

    def test_a_view_with_strides_is_read_as_it_is(self):
        array = matrix("f4")
        for view in (array.T, array[::-1, 1::2], np.broadcast_to(array[1], (3, 5)), array[:0]):
            np.testing.assert_array_equal(self.through("float", view, KINDS[1])[0], view, strict=True)

    def test_an_array_lives_for_as_long_as_it_is_used(self):
        array = matrix("f4")
        watched = weakref.ref(array)
        same, _ = self.through("float", array, KINDS[0])
        del array
        gc.collect()
        self.assertIsNotNone(watched())
        del same
        gc.collect()
        self.assertIsNone(watched())


class Files(unittest.TestCase):
    def reversed_file(self, name, array, version=None):
        with tempfile.TemporaryDirectory() as folder:
            given, made = Path(folder) / "given.npy", Path(folder) / "made.npy"
            with given.open("wb") as file:
                np.lib.format.write_array(file, array, version)
            self.assertEqual(call("reverse_file", name.encode(), bytes(given), bytes(made)), "")
            return made.read_bytes()

    def assert_reversed(self, name, array, dtype, version=None):
        made = np.load(io.BytesIO(self.reversed_file(name, array, version)))
        np.testing.assert_array_equal(made, array[:, ::-1].astype(dtype), strict=True)

    def test_each_type_is_read_and_written(self):
        for name, dtype in (TYPES | {"bfloat16": "f4"}).items():
            with self.subTest(name):
                self.assert_reversed(name, matrix(dtype), dtype)

    def test_files_as_numpy_may_save_them(self):
        for dtype in ("<f2", ">f4", ">f8", "?", "i1", ">i2", "u2", "u4", ">u8", "i8"):
            for array in (matrix(dtype), matrix(dtype).T, matrix(dtype)[:0]):
                with self.subTest(dtype, shape=array.shape):
                    self.assert_reversed("double", array, "f8")
        for version in ((2, 0), (3, 0)):
            self.assert_reversed("int32", matrix("i8") - 3, "i4", version)

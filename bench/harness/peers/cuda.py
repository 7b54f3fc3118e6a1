"""The kernels of bench/kernels in plain CUDA, built by nvcc and called in process."""

import ctypes
import functools
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from harness.timing import Sampled, clock

KERNELS = Path(__file__).parents[2] / "kernels"
# Dynamic parallelism needs relocatable code, which could slow the other kernels.
FLAGS = {"unchecked": [], "refine": ["-rdc=true", "-lcudadevrt"]}
WORD_BYTES = 4


@functools.cache
def _library(name: str) -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        built = Path(folder) / f"{name}.so"
        command = ["nvcc", "-O3", "-arch=native", "-shared", "-Xcompiler=-fPIC", *FLAGS[name]]
        subprocess.run([*command, KERNELS / f"{name}.cu", "-o", built], check=True)
        return ctypes.CDLL(str(built))


def start() -> None:
    for name in FLAGS:
        _library(name)


def _call(library: str, function: str, *arguments: object) -> None:
    if status := getattr(_library(library), function)(*arguments):
        raise RuntimeError(f"{function} failed with CUDA error {status}")


def _allocate(words: int) -> ctypes.c_void_p:
    allocate = _library("unchecked").allocate
    allocate.restype = ctypes.c_void_p
    return ctypes.c_void_p(allocate(ctypes.c_size_t(words * WORD_BYTES)))


def run(name: str, size: int, words: tuple[int, int], dtype: str, samples: list[int]) -> Sampled:
    """`name` is a file and a function in it. `words` are the sizes of its input and output."""
    x, y = map(_allocate, words)
    _call("unchecked", "fill", None, x, words[0])
    timing = clock(functools.partial(_call, *name.split("."), x, y, size))
    result = np.empty(words[1], {"f32": np.float32, "u32": np.uint32}[dtype])
    address = ctypes.c_void_p(result.ctypes.data)
    _call("unchecked", "copy", address, y, ctypes.c_size_t(result.nbytes))
    return timing, [result[samples].astype(np.float64)]

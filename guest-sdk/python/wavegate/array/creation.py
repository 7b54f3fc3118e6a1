"""New tensors."""

from collections.abc import Sequence
from typing import Any

from . import backend, elements
from .backend import Dtype
from .tensors import Tensor, one

__all__ = ["arange", "frombytes", "full", "ones", "stored", "tensor", "zeros"]


def tensor(data: Any, dtype: Dtype | None = None) -> Tensor:
    """A tensor of a number or of nested lists. Unless `dtype` is given, floats become `f32`."""
    if dtype == "bf16":
        return tensor(data, "f64").astype(dtype)
    shape, flat = elements.flatten(data)
    dtype = dtype or elements.natural_dtype(flat)
    return frombytes(elements.pack(dtype, flat), dtype, shape)


def frombytes(data: bytes, dtype: Dtype, shape: Sequence[int]) -> Tensor:
    """A tensor of little-endian elements in row-major order."""
    return Tensor(backend.current.create(dtype, shape, data))


def stored(name: str) -> Tensor:
    """One of the tenant's stored tensors."""
    return Tensor(backend.current.stored(name))


def full(shape: int | Sequence[int], value: float, dtype: Dtype = "f32") -> Tensor:
    return one("Expand", tensor(value, dtype), [shape] if isinstance(shape, int) else shape)


def zeros(shape: int | Sequence[int], dtype: Dtype = "f32") -> Tensor:
    return full(shape, 0, dtype)


def ones(shape: int | Sequence[int], dtype: Dtype = "f32") -> Tensor:
    return full(shape, 1, dtype)


def arange(start: float, stop: float | None = None, step: float = 1) -> Tensor:
    """As NumPy's: `i64` if all are integers, and otherwise `f32`."""
    return one("Range", 0, start, step) if stop is None else one("Range", start, stop, step)

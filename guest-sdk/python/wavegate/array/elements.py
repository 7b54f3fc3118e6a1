"""Between nested lists and little-endian bytes."""

import math
import struct
from collections.abc import Sequence
from typing import Any

from .backend import Dtype

CODES: dict[Dtype, str] = {
    "bool": "?",
    "i8": "b",
    "i16": "h",
    "i32": "i",
    "i64": "q",
    "u8": "B",
    "u16": "H",
    "u32": "I",
    "u64": "Q",
    "f16": "e",
    "f32": "f",
    "f64": "d",
}


def flatten(data: Any) -> tuple[list[int], list[Any]]:
    """The shape and the elements of nested sequences."""
    shape, level = [], [data]
    while level and isinstance(level[0], Sequence) and not isinstance(level[0], str):
        shape.append(len(level[0]))
        if any(not isinstance(row, Sequence) or len(row) != shape[-1] for row in level):
            raise ValueError(f"the lists at depth {len(shape)} differ in length")
        level = [item for row in level for item in row]
    return shape, level


def natural_dtype(elements: list[Any]) -> Dtype:
    kinds = set(map(type, elements))
    return "bool" if kinds == {bool} else "i64" if kinds and kinds <= {bool, int} else "f32"


def pack(dtype: Dtype, elements: list[Any]) -> bytes:
    if dtype not in CODES:
        raise ValueError(f"there is no dtype {dtype!r}")
    try:
        return struct.pack(f"<{len(elements)}{CODES[dtype]}", *elements)
    except (struct.error, OverflowError) as error:
        raise ValueError(f"{dtype} cannot hold an element: {error}") from None


def unpack(dtype: Dtype, shape: Sequence[int], data: bytes) -> Any:
    level: list[Any] = list(struct.unpack(f"<{math.prod(shape)}{CODES[dtype]}", data))
    for axis in range(len(shape) - 1, 0, -1):
        step = shape[axis]
        level = [level[row * step : (row + 1) * step] for row in range(math.prod(shape[:axis]))]
    return level if shape else level[0]

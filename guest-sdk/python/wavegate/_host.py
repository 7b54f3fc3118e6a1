"""The array layer's back end in a guest: the host interface."""

import json
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar, get_args

from componentize_py_types import Err
from wit_world.imports import operators, tensors

from .array import Dtype, Tensor, WavegateError

P = ParamSpec("P")
T = TypeVar("T")
DTYPES: dict[Dtype, tensors.Dtype] = {name: tensors.Dtype[name.upper()] for name in get_args(Dtype)}
DTYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}
ABSENT = operators.Argument_Absent()
I64 = range(-(1 << 63), 1 << 63)


def call(function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Calls the host, and raises its refusal."""
    try:
        return function(*args, **kwargs)
    except Err as refusal:
        error = refusal.value
    raise WavegateError(error.detail, error.code, error.pointer)


def _numbers(value: Any) -> operators.Argument | None:
    if isinstance(value, float):
        return operators.Argument_Number(value)
    if isinstance(value, int):
        if int(value) not in I64:
            raise OverflowError(f"{value} does not fit i64: make a tensor of it")
        return operators.Argument_Integer(int(value))
    if isinstance(value, list | tuple | range):
        if all(isinstance(item, int) and int(item) in I64 for item in value):
            return operators.Argument_Integers([int(item) for item in value])
        if all(isinstance(item, int | float) for item in value):
            return operators.Argument_Numbers([float(item) for item in value])
    return None


def _input(value: object) -> operators.Argument:
    if isinstance(value, Tensor):
        return operators.Argument_Tensor(value.handle)
    if argument := ABSENT if value is None else _numbers(value):
        return argument
    raise TypeError(f"an input is a tensor, a number or a flat list, not {value!r:.80}")


def _attribute(value: object) -> operators.Argument:
    if isinstance(value, str):
        return operators.Argument_Text(value)
    return _numbers(value) or operators.Argument_Json(json.dumps(value))


class Host:
    def create(self, dtype: Dtype, shape: Sequence[int], data: bytes) -> tensors.Tensor:
        if dtype not in DTYPES or not all(extent in range(1 << 64) for extent in shape):
            raise ValueError(f"{dtype}{list(shape)} is not a tensor's type")
        return call(tensors.Tensor.create, DTYPES[dtype], list(shape), bytes(data))

    def stored(self, name: str) -> tensors.Tensor:
        return call(tensors.Tensor.stored, name)

    def dtype(self, handle: tensors.Tensor) -> Dtype:
        return DTYPE_NAMES[handle.dtype()]

    def shape(self, handle: tensors.Tensor) -> Sequence[int]:
        return handle.shape()

    def read(self, handle: tensors.Tensor) -> bytes:
        return call(handle.read)

    def apply(
        self, operator: str, inputs: Sequence[object], attributes: dict[str, object], count: int
    ) -> Sequence[tensors.Tensor]:
        named = [(name, _attribute(each)) for name, each in attributes.items() if each is not None]
        return call(operators.apply, operator, [_input(each) for each in inputs], named, count)

    def evaluate(self, handles: Sequence[tensors.Tensor]) -> None:
        call(operators.evaluate, list(handles))

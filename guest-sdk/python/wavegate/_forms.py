"""From an operator's arguments to the host's."""

import json
from collections.abc import Sequence
from typing import Any

from wit_world.imports import numbered, operators

from .array import Tensor

I64 = range(-(1 << 63), 1 << 63)
# A blank is filled through an `f64`, which holds every integer below this.
EXACT = 1 << 53
BLANKS: dict[object, numbered.Input] = {
    Tensor: numbered.Input_Tensor(),
    int: numbered.Input_Integer(),
    float: numbered.Input_Number(),
}


def split(inputs: Sequence[object]) -> tuple[list[object], list[float]]:
    """What tells each input from others in a form, and the values for its blanks."""
    kinds: list[object] = []
    values: list[float] = []
    for each in inputs:
        if isinstance(each, Tensor):
            kinds.append(Tensor)
            values.append(each.handle)
        elif type(each) is float or (type(each) is int and -EXACT < each < EXACT):
            kinds.append(type(each))
            values.append(each)
        else:
            kinds.append(repr(each))
    return kinds, values


def form_input(kind: object, value: object) -> numbered.Input:
    if kind in BLANKS:
        return BLANKS[kind]
    if argument := operators.Argument_Absent() if value is None else _numbers(value):
        return numbered.Input_Fixed(argument)
    raise TypeError(f"an input is a tensor, a number or a flat list, not {value!r:.80}")


def attribute(value: object) -> operators.Argument:
    if isinstance(value, str):
        return operators.Argument_Text(value)
    return _numbers(value) or operators.Argument_Json(json.dumps(value))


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

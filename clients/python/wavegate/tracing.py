"""From a function of tensors to a wave that can be stored."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from .array import Dtype, Tensor
from .graph import Draft, Value, leaf_source
from .transport import Json

# A dtype and a shape, in which a string is a symbol: `("f32", ["n", 128])`.
Declared: TypeAlias = tuple[Dtype, Sequence[int | str]]
# One tensor is named `y`.
Outputs: TypeAlias = Tensor | Mapping[str, Tensor]
# Symbols count up from each of these in turn.
FIRST_EXTENTS = (32, 96)


def trace(function: Callable[..., Outputs], inputs: Mapping[str, Declared]) -> Json:
    has_symbols = any(isinstance(it, str) for _, shape in inputs.values() for it in shape)
    waves = [_trace_at(first, function, inputs) for first in FIRST_EXTENTS[: 1 + has_symbols]]
    if waves[0] != waves[-1]:
        raise ValueError(
            "the function gives another wave at other extents of its symbols: use -1 or an "
            "operator in place of numbers from `.shape`, and draw random constants outside it"
        )
    return waves[0]


def _trace_at(first: int, function: Callable[..., Outputs], inputs: Mapping[str, Declared]) -> Json:
    extents, symbols = itertools.count(first, 16), dict[str, int]()

    def extent(dimension: int | str) -> int:
        if isinstance(dimension, str) and dimension not in symbols:
            symbols[dimension] = next(extents)
        return symbols[dimension] if isinstance(dimension, str) else dimension

    given = {
        name: Value(dtype, tuple(map(extent, shape)), None)
        for name, (dtype, shape) in inputs.items()
    }
    outputs = function(**{name: Tensor(value) for name, value in given.items()})
    named = {"y": outputs} if isinstance(outputs, Tensor) else outputs
    draft = Draft({name: tensor.handle for name, tensor in named.items()}, given)
    for name, value in draft.leaves.items():
        source = leaf_source(value)
        draft.constants[name] = {"ref": source} if isinstance(source, str) else source.json()
    declared = {name: {"dtype": ty, "shape": list(shape)} for name, (ty, shape) in inputs.items()}
    graph = {"constants": draft.constants, "nodes": draft.nodes, "outputs": list(named)}
    return {"inputs": declared} | graph

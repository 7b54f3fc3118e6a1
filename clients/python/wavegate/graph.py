"""The array layer's back end in a client: a graph that is sent as one wave when it is read."""

from __future__ import annotations

import contextlib
import functools
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import numpy.typing as npt

from . import codec
from .array import Dtype, Tensor, backend, frombytes
from .codec import Array, Elements
from .transport import Json, Refusal

if TYPE_CHECKING:
    from .client import Client

I64 = range(-(1 << 63), 1 << 63)
CACHED_CONTRACTS = 4096


@dataclass(eq=False)
class Value:
    dtype: Dtype
    shape: tuple[int, ...]
    # Its elements, a stored tensor's name, the node that gives it, or None for a traced input.
    source: Elements | str | Node | None


@dataclass(eq=False)
class Node:
    op: str
    # A constant's JSON stands for bare numbers.
    inputs: list[Value | Json | None]
    attrs: Json
    outputs: list[Value] = field(default_factory=list)


class Draft:
    """The nodes that some values need, in order, with names that follow from the graph's form."""

    def __init__(self, wanted: dict[str, Value], given: dict[str, Value]) -> None:
        self.leaves: dict[str, Value] = {}
        self.constants: Json = {}
        self.nodes: list[Json] = []
        self._names = {value: name for name, value in given.items()}
        self._wanted = {value: name for name, value in wanted.items()}
        for name, value in wanted.items():
            self._visit(value)
            if self._names[value] != name:
                self.nodes.append({"op": "Identity", "in": [self._names[value]], "out": [name]})

    def _visit(self, root: Value) -> None:
        # With a stack of its own, since a loop's chain can be deeper than Python recurses.
        stack = [root]
        while stack:
            if (value := stack.pop()) in self._names:
                continue
            if not isinstance(node := value.source, Node):
                self._names[value] = name = f"%{len(self._names)}"
                self.leaves[name] = value
            elif new := [
                it for it in node.inputs if isinstance(it, Value) and it not in self._names
            ]:
                stack += [value, *reversed(new)]
            else:
                self._add(node)

    def _add(self, node: Node) -> None:
        for value in node.outputs:
            self._names[value] = self._wanted.get(value, f"%{len(self._names)}")
        written: Json = {"op": node.op, "in": [self._name(each) for each in node.inputs]}
        written["out"] = [self._names[value] for value in node.outputs]
        self.nodes.append(written | ({"attrs": node.attrs} if node.attrs else {}))

    def _name(self, operand: Value | Json | None) -> str:
        if isinstance(operand, dict):
            self.constants[name := f"%c{len(self.constants)}"] = operand
            return name
        return "" if operand is None else self._names[operand]


class Remote(backend.Backend):
    def __init__(self, client: Client) -> None:
        self._client = client
        self._ask = functools.lru_cache(CACHED_CONTRACTS)(self._ask_service)

    @contextlib.contextmanager
    def as_current(self) -> Iterator[None]:
        _open.append(self)
        backend.current = self
        try:
            yield
        finally:
            del _open[len(_open) - 1 - _open[::-1].index(self)]
            backend.current = _open[-1] if _open else _CLOSED

    def create(self, dtype: Dtype, shape: Sequence[int], data: bytes) -> Value:
        return Value(dtype, tuple(shape), Elements(dtype, tuple(shape), bytes(data)))

    def stored(self, name: str) -> Value:
        described = self._client.describe("tensors", name)
        return Value(described["dtype"], tuple(described["shape"]), name)

    def dtype(self, handle: Value) -> Dtype:
        return handle.dtype

    def shape(self, handle: Value) -> Sequence[int]:
        return handle.shape

    def read(self, handle: Value) -> bytes:
        return bytes(self.elements(handle).data)

    def elements(self, value: Value) -> Elements:
        if isinstance(value.source, Elements):
            return value.source
        return self._compute([value])[0]

    def evaluate(self, handles: Sequence[Value]) -> None:
        if waiting := [value for value in handles if isinstance(value.source, Node)]:
            self._compute(waiting)

    def _compute(self, values: list[Value]) -> list[Elements]:
        wanted = {f"y{index}": value for index, value in enumerate(values)}
        draft = Draft(wanted, {})
        inputs = {name: leaf_source(value) for name, value in draft.leaves.items()}
        wave = {"constants": draft.constants, "nodes": draft.nodes, "outputs": list(wanted)}
        outputs, _ = self._client.execute(wave, inputs, {})
        for name, value in wanted.items():
            if isinstance(value.source, Node):
                value.source = outputs[name]
        return [outputs[name] for name in wanted]

    def apply(
        self, operator: str, inputs: Sequence[object], attributes: dict[str, object], count: int
    ) -> Sequence[Value]:
        operands = [_operand(each) for each in inputs]
        attrs = {name: codec.plain(each) for name, each in attributes.items() if each is not None}
        answer = self._contract({"op": operator, "attrs": attrs, "outputs": count}, operands)
        pairs = zip(answer["constants"], operands, strict=False)
        node = Node(operator, [constant or operand for constant, operand in pairs], attrs)
        node.outputs += [Value(ty["dtype"], tuple(ty["shape"]), node) for ty in answer["outputs"]]
        return node.outputs

    def _contract(self, question: Json, operands: list[Any]) -> Json:
        asked = [
            {"dtype": it.dtype, "shape": it.shape} if isinstance(it, Value) else it
            for it in operands
        ]
        while True:
            try:
                return self._ask(json.dumps(question | {"in": asked}))
            except Refusal as refusal:
                place = (refusal.pointer or "").removeprefix("/in/")
                if refusal.code != "not-known-on-host" or not place.isdigit():
                    raise
                value, sent = operands[int(place)], asked[int(place)]
                if not isinstance(value, Value) or "base64" in sent:
                    raise
            asked[int(place)] = self.elements(value).json()

    def _ask_service(self, question: str) -> Json:
        return self._client.transport.json("POST", "/v1/contracts", json.loads(question))


def leaf_source(value: Value) -> Elements | str:
    if isinstance(value.source, Elements | str):
        return value.source
    raise ValueError("a traced input has no elements yet, so nothing that needs them can be read")


def _operand(value: object) -> Any:
    if isinstance(value, np.ndarray):
        value = asarray(value)
    if isinstance(value, Tensor):
        return value.handle
    numbers = codec.plain(value)
    if isinstance(numbers, list):
        return [_number(item) for item in numbers]
    return None if numbers is None else _number(numbers)


def _number(value: Any) -> Any:
    if isinstance(value, int) and int(value) not in I64:
        raise OverflowError(f"{value} does not fit i64: make a tensor of it")
    if not isinstance(value, int | float) and value not in ("NaN", "Infinity", "-Infinity"):
        raise TypeError(f"an input is a tensor, an array, a number or a flat list: {value!r:.80}")
    return int(value) if isinstance(value, bool) else value


def asarray(array: npt.ArrayLike) -> Tensor:
    """A tensor with a copy of an array's elements, and its dtype."""
    elements = Elements.of(array)
    return frombytes(bytes(elements.data), elements.dtype, elements.shape)


def _to_numpy(self: Tensor, dtype: npt.DTypeLike | None = None, copy: bool | None = None) -> Array:
    return np.array(Elements(self.dtype, self.shape, self.tobytes()).array(), dtype)


class _Closed:
    def __getattr__(self, name: str) -> Any:
        raise RuntimeError("tensors need an open client: call wavegate.connect() or local()")


_CLOSED: Any = _Closed()
_open: list[Remote] = []
backend.current = _CLOSED
# A guest has no NumPy, so the array layer leaves these out. The second makes `array @ tensor` ours.
Tensor.__array__ = _to_numpy  # type: ignore[attr-defined]
Tensor.__array_ufunc__ = None  # type: ignore[attr-defined]

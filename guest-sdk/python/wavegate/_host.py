"""The array layer's back end in a guest: the host interface."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn, ParamSpec, TypeVar, get_args

from componentize_py_types import Err
from wit_world.imports import numbered, tensors
from wit_world.imports.errors import Error

from ._forms import EXACT, attribute, form_input, split
from .array import Dtype, Tensor, WavegateError
from .array.backend import Backend

P = ParamSpec("P")
T = TypeVar("T")
DTYPES: dict[Dtype, tensors.Dtype] = {name: tensors.Dtype[name.upper()] for name in get_args(Dtype)}
DTYPE_NAMES = tuple(DTYPES)
# Set once `main` is called. Until then there is no host, and a call would trap.
has_job = False


class Number(int):
    """The host's number for a tensor, which is given back when nothing refers to it."""

    __slots__ = ()
    __del__ = numbered.release


def refuse(error: Error | None) -> NoReturn:
    assert error is not None
    raise WavegateError(error.detail, error.code, error.pointer) from None


def call(function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Calls the host, and raises its refusal."""
    if not has_job:
        raise RuntimeError("top-level code runs at build time, with no job: do this within main")
    try:
        return function(*args, **kwargs)
    except Err as refusal:
        refuse(refusal.value)


def adopt(named: Sequence[tuple[str, tensors.Tensor]]) -> dict[str, Tensor]:
    return {name: Tensor(Number(numbered.adopt(handle))) for name, handle in named}


def share(named: dict[str, Tensor]) -> list[tuple[str, tensors.Tensor]]:
    for tensor in named.values():
        if not isinstance(tensor, Tensor):
            raise TypeError(f"a tensor is needed, not {tensor!r:.80}: wg.tensor makes one")
    return [(name, call(numbered.share, tensor.handle)) for name, tensor in named.items()]


class Host(Backend):
    def __init__(self) -> None:
        self._forms: dict[tuple[object, ...], int] = {}

    def create(self, dtype: Dtype, shape: Sequence[int], data: bytes) -> Number:
        if dtype not in DTYPES or not all(extent in range(1 << 64) for extent in shape):
            raise ValueError(f"{dtype}{list(shape)} is not a tensor's type")
        handle = call(tensors.Tensor.create, DTYPES[dtype], list(shape), bytes(data))
        return Number(numbered.adopt(handle))

    def stored(self, name: str) -> Number:
        return Number(numbered.adopt(call(tensors.Tensor.stored, name)))

    def dtype(self, handle: Number) -> Dtype:
        return DTYPE_NAMES[numbered.dtype_of(handle)._value_]

    shape = staticmethod(numbered.shape)
    number = staticmethod(numbered.item)

    def read(self, handle: Number) -> bytes:
        try:
            return numbered.read(handle)
        except Err as refusal:
            refuse(refusal.value)

    def apply(
        self, operator: str, inputs: Sequence[object], attributes: dict[str, object], count: int
    ) -> Sequence[Number]:
        kinds, values = split(inputs)
        key = (operator, *kinds)
        if attributes or count != 1:
            key += ((repr(attributes), count),)
        if (form := self._forms.get(key)) is None:
            given = list(map(form_input, kinds, inputs))
            named = [(name, attribute(it)) for name, it in attributes.items() if it is not None]
            form = call(numbered.define, operator, given, named, count)
            if form == 0:
                self._forms.clear()
            self._forms[key] = form
        if count != 1 or len(values) > 2:
            return list(map(Number, call(numbered.apply_all, form, values)))
        values += (0.0, 0.0)
        return [Number(numbered.apply(form, values[0], values[1]) or refuse(numbered.refusal()))]

    def combine(self, operator: str, tensor: Tensor, other: Any) -> Number:
        kind = type(other)
        form = self._forms.get((operator, Tensor, kind))
        if form is None or (kind is int and not -EXACT < other < EXACT):
            return self.apply(operator, (tensor, other), {}, 1)[0]
        number = numbered.apply(form, tensor.handle, other.handle if kind is Tensor else other)
        return Number(number or refuse(numbered.refusal()))

    def evaluate(self, handles: Sequence[Number]) -> None:
        if len(handles) not in (1, 2):
            call(numbered.evaluate_all, list(handles))
        elif not numbered.evaluate(handles[0], handles[-1]):
            refuse(numbered.refusal())

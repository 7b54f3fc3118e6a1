"""What the array layer needs of the place where its tensors live."""

import math
from collections.abc import Sequence
from typing import Any, Literal, Protocol

Dtype = Literal[
    "bool", "i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64", "f16", "bf16", "f32", "f64"
]
# A back end's own name for a tensor.
Handle = Any


class WavegateError(Exception):
    """A refusal or a failure. `code` is the stable name of its kind."""

    def __init__(self, detail: str, code: str = "guest-failed", pointer: str | None = None) -> None:
        super().__init__(detail)
        self.detail, self.code, self.pointer = detail, code, pointer

    def __str__(self) -> str:
        return f"{self.code}: {self.detail}" + (f" (at {self.pointer})" if self.pointer else "")


class Backend(Protocol):
    def create(self, dtype: Dtype, shape: Sequence[int], data: bytes) -> Handle: ...

    def stored(self, name: str) -> Handle: ...

    def dtype(self, handle: Handle) -> Dtype: ...

    def shape(self, handle: Handle, /) -> Sequence[int]: ...

    def read(self, handle: Handle) -> bytes: ...

    def apply(
        self, operator: str, inputs: Sequence[object], attributes: dict[str, object], count: int
    ) -> Sequence[Handle]:
        """An input is a `Tensor`, numbers or `None`. An attribute is JSON data or `None`."""

    def evaluate(self, handles: Sequence[Handle]) -> None: ...

    # Short cuts, which a back end need not improve on.

    def combine(self, operator: str, tensor: Any, other: Any) -> Handle:
        """Applies an operator to a `Tensor` and one more input."""
        return self.apply(operator, (tensor, other), {}, 1)[0]

    def number(self, handle: Handle, /) -> float:
        """The only element, exactly, or else NaN."""
        return math.nan


# Set by the package that this layer is part of.
current: Backend

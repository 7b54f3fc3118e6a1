"""Lets a long async job go on after a crash, instead of starting over."""

import json
from typing import Any

from wit_world.imports import checkpoints

from ._host import adopt, call, share
from .array import Tensor
from .job import to_json

__all__ = ["load_checkpoint", "save_checkpoint"]

# A state's first byte says what the rest is.
BYTES, JSON = b"b", b"j"


def save_checkpoint(state: Any, /, **tensors: Tensor) -> None:
    """Replaces the job's checkpoint with bytes or JSON data, and tensors, and syncs it."""
    saved = BYTES + state if isinstance(state, bytes) else JSON + to_json(state).encode()
    call(checkpoints.save, saved, share(tensors))


def load_checkpoint() -> tuple[Any, dict[str, Tensor]] | None:
    """The state and tensors that the job last saved, if it has saved any."""
    saved = call(checkpoints.load)
    if saved is None:
        return None
    state = saved.state[1:] if saved.state[:1] == BYTES else json.loads(saved.state[1:])
    return state, adopt(saved.tensors)

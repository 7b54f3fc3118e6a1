"""Whole waves, which are checked once and can be run many times."""

import json
from typing import Any

from wit_world.imports import numbered, waves

from ._host import Number, adopt, call, number_of, share
from .array import Tensor

__all__ = ["Completion", "Wave"]


class Completion:
    """A wave in flight."""

    def __init__(self, handle: waves.Completion) -> None:
        self._handle = handle
        self._outputs: dict[str, Tensor] | None = None

    def wait(self) -> dict[str, Tensor]:
        """The wave's outputs, in their declared order."""
        if self._outputs is None:
            handle = self._handle
            del self._handle
            self._outputs = adopt(call(waves.Completion.wait, handle))
        return self._outputs


class Wave:
    """A stored wave, by its name, or what a job descriptor has under `wave`."""

    def __init__(self, wave: str | dict[str, Any]) -> None:
        if isinstance(wave, str):
            self._handle = call(waves.Wave.stored, wave)
        else:
            self._handle = call(waves.Wave.parse, json.dumps(wave))

    def submit(self, /, **inputs: Tensor) -> Completion:
        """Queues the wave, without waiting for it."""
        return Completion(call(self._handle.submit, share(inputs)))

    def __call__(self, /, **inputs: Tensor) -> dict[str, Tensor]:
        named = [(name, number_of(tensor)) for name, tensor in inputs.items()]
        outputs = call(numbered.run_wave, self._handle, named)
        return {name: Tensor(Number(number)) for name, number in outputs}

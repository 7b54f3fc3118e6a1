"""Whole waves, which are checked once and can be run many times."""

import json
from typing import Any

from wit_world.imports import numbered, waves

from ._host import Number, adopt, call, refuse, share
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
        self._ports: tuple[list[str], list[str]] | None = None
        if isinstance(wave, str):
            self._handle = call(waves.Wave.stored, wave)
        else:
            self._handle = call(waves.Wave.parse, json.dumps(wave))

    def submit(self, /, **inputs: Tensor) -> Completion:
        """Queues the wave, without waiting for it."""
        return Completion(call(self._handle.submit, share(inputs)))

    def __call__(self, /, **inputs: Tensor) -> dict[str, Tensor]:
        """The wave's outputs. As with `evaluate`, they may still be being computed."""
        if self._ports is None:
            self._ports = numbered.ports(self._handle)
        wanted, outputs = self._ports
        try:
            numbers = [inputs[name].handle for name in wanted]
        except (KeyError, AttributeError):
            numbers = []
        if not len(wanted) == len(numbers) == len(inputs):
            # The host says what is wrong, if anything is.
            return self.submit(**inputs).wait()
        if len(numbers) not in (1, 2) or len(outputs) != 1:
            given = call(numbered.run_wave_all, self._handle, numbers)
            return dict(zip(outputs, map(Tensor, map(Number, given)), strict=True))
        number = numbered.run_wave(self._handle, numbers[0], numbers[-1])
        return {outputs[0]: Tensor(Number(number or refuse(numbered.refusal())))}

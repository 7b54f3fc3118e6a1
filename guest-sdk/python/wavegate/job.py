"""The job that this guest is running."""

import json
from typing import Any

from wit_world.imports import job
from wit_world.imports.job import Device

from ._host import adopt, call, share
from .array import Tensor

__all__ = ["Device", "devices", "emit", "inputs", "output", "progress"]


def _listed(value: object) -> Any:
    if isinstance(value, Tensor):
        return value.tolist()
    raise TypeError(f"{type(value).__name__} has no JSON form")


to_json = json.JSONEncoder(allow_nan=False, default=_listed).encode


def inputs() -> dict[str, Tensor]:
    """The descriptor's `inputs`."""
    return adopt(call(job.inputs))


def output(name: str, tensor: Tensor) -> None:
    """Adds a tensor to the result's `outputs`, where `store` and `keep` can name it too."""
    call(job.output, *share({name: tensor})[0])


def devices() -> list[Device]:
    """The devices that the job's waves may run on."""
    return call(job.devices)


def progress(done: int, total: int) -> None:
    """Tells a caller who follows the job how far it has come."""
    job.progress(max(int(done), 0), max(int(total), 0))


def emit(value: Any) -> None:
    """Sends JSON data to a caller who follows the job. Tensors in it become lists."""
    call(job.emit, to_json(value))

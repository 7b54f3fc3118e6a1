"""What a job gives, and jobs that run while their caller does other things."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, Self
from urllib.parse import quote

from . import codec
from .array import WavegateError
from .codec import Array
from .transport import Json, Refusal, Transport

EVENT_STREAM = "text/event-stream"
Status = Literal["queued", "running", "succeeded", "failed", "cancelled"]


@dataclass(frozen=True)
class Result:
    """A job that has succeeded. `result[name]` is one of its outputs."""

    id: str
    # In their declared order, without those that were stored or kept.
    outputs: dict[str, Array]
    # A module's own JSON.
    value: Any
    log: str
    usage: Json
    trace: Json | None

    @classmethod
    def of(cls, result: Json, binary: dict[str, codec.Elements]) -> Self:
        """`binary` has the outputs that came beside the JSON."""
        outputs = {
            name: binary[name].array() if name in binary else codec.from_json(tensor)
            for name, tensor in result["outputs"].items()
            if "ref" not in tensor
        }
        value, log, trace = result.get("result"), result.get("log", ""), result.get("trace")
        return cls(result["id"], outputs, value, log, result["usage"], trace)

    def __getitem__(self, name: str) -> Array:
        return self.outputs[name]


@dataclass(frozen=True)
class Event:
    """The `data` of a `result`, which is always the last, is a `Result`. Any other's is JSON."""

    kind: Literal["emit", "progress", "log", "gap", "result"]
    data: Any


class Job:
    """An async job. It outlives the client, and a restart of the service."""

    def __init__(self, transport: Transport, id: str) -> None:
        self.id = id
        self._transport, self._path = transport, f"/v1/jobs/{quote(id, safe='')}"

    def status(self) -> Status:
        status: Status = self._transport.json("GET", self._path)["status"]
        return status

    def events(self) -> Iterator[Event]:
        """What the job tells as it runs, and then its result. Leaving early lets it run on."""
        with self._transport.open("GET", f"{self._path}/events", None, {}) as reply:
            yield from read_events(reply)

    def result(self) -> Result:
        """Waits for the job to end."""
        results: list[Result] = [event.data for event in self.events() if event.kind == "result"]
        return results[0]

    def cancel(self) -> Status:
        """Gives the job's status, which is its own if it had already ended."""
        status: Status = self._transport.json("DELETE", self._path)["status"]
        return status

    def forget(self) -> None:
        """Cancels the job, and deletes it with its result."""
        self._transport.json("DELETE", f"{self._path}?forget=true")


def read_events(lines: Iterable[bytes]) -> Iterator[Event]:
    """The service gives each event's data as one line. A job that does not succeed raises."""
    kind: Any = None
    for line in lines:
        field, _, text = line.partition(b": ")
        if field == b"event":
            kind = text.decode().strip()
        elif field != b"data" or not line.endswith(b"\n"):
            continue
        elif kind == "error":
            raise Refusal(json.loads(text)["status"], text)
        elif kind == "status":
            raise WavegateError("the job was cancelled", "cancelled")
        elif kind == "result":
            yield Event(kind, Result.of(json.loads(text), {}))
            return
        else:
            yield Event(kind, json.loads(text))
    raise ConnectionError("the service ended its stream before the job had ended")

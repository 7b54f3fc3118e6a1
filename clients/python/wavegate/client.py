"""Jobs and stored things."""

from __future__ import annotations

import contextlib
import json
import os
import secrets
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, Self, TypeAlias, TypedDict, Unpack
from urllib.parse import quote, urlencode

import numpy as np
import numpy.typing as npt

from . import codec, tracing
from .codec import NPY, SAFETENSORS, Array, Elements
from .graph import Remote
from .jobs import EVENT_STREAM, Event, Job, Result, read_events
from .transport import Body, Json, Refusal, Transport, dumps

Collection: TypeAlias = Literal["tensors", "waves", "modules"]
JOBS = "/v1/jobs"
# An array, numbers that take the contract's dtype, or a stored tensor's name.
Inputs: TypeAlias = Mapping[str, npt.ArrayLike | Elements]
# Inputs past this many bytes are streamed to passing names, since a job's body has a limit.
BODY_BYTES = 48 << 20
# An input up to this size travels in the job's JSON, and a larger one beside it.
TEXT_BYTES = 1 << 10
MEDIA_TYPES = {
    ".npy": NPY,
    ".safetensors": SAFETENSORS,
    ".onnx": "application/onnx",
    ".wasm": "application/wasm",
    ".json": "application/json",
}


class Options(TypedDict, total=False):
    """The rest of a job's descriptor."""

    module: str
    args: Any
    device: str
    candidate: str
    timeout_ms: int
    store: Mapping[str, str]
    keep: Mapping[str, str]
    explain: bool


class Client:
    """One tenant's way to a service. Array expressions run on the newest client that is open."""

    def __init__(self, url: str, token: str, ca: str | None = None) -> None:
        self.url, self.token = url, token
        self.transport = Transport(url, token, ca)
        self._remote = Remote(self)
        self.cleanup = contextlib.ExitStack()
        self.cleanup.callback(self.transport.close)
        self.cleanup.enter_context(self._remote.as_current())

    def close(self) -> None:
        self.cleanup.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def run(
        self,
        wave: str | Json | None = None,
        inputs: Inputs | None = None,
        **options: Unpack[Options],
    ) -> Result:
        """Runs a stored or inline wave, or else the stored `module`."""
        tensors, result = self.execute(wave, inputs or {}, options)
        return Result.of(result, tensors)

    def stream(
        self,
        wave: str | Json | None = None,
        inputs: Inputs | None = None,
        **options: Unpack[Options],
    ) -> Iterator[Event]:
        """As `run`, but gives what the guest tells as it goes. Leaving early cancels the job."""
        with contextlib.ExitStack() as passing:
            body = self._job(wave, inputs or {}, options, passing)
            with self.transport.open("POST", JOBS, body, {"Accept": EVENT_STREAM}) as reply:
                yield from read_events(reply)

    def submit(
        self,
        wave: str | Json | None = None,
        inputs: Inputs | None = None,
        *,
        idempotency_key: str | None = None,
        **options: Unpack[Options],
    ) -> Job:
        """Queues a job. A key that has been used before gives the first job that had it."""
        headers = {"Prefer": "respond-async"}
        if idempotency_key is not None:
            headers["Idempotency-Key"] = idempotency_key
        body = self._job(wave, inputs or {}, options, passing=None)
        return self.job(json.loads(self.transport.exchange("POST", JOBS, body, headers))["id"])

    def job(self, id: str) -> Job:
        return Job(self.transport, id)

    def execute(
        self, wave: str | Json | None, inputs: Inputs, options: Options
    ) -> tuple[dict[str, Elements], Json]:
        """As `run`, but gives the outputs' bytes and the result's JSON."""
        with contextlib.ExitStack() as passing:
            body = self._job(wave, inputs, options, passing)
            file = self.transport.exchange("POST", JOBS, body, {"Accept": SAFETENSORS})
        tensors, metadata = codec.read_safetensors(file)
        return tensors, json.loads(metadata["result"])

    def _job(
        self,
        wave: str | Json | None,
        inputs: Inputs,
        options: Options,
        passing: contextlib.ExitStack | None,
    ) -> Body:
        """`passing` ends with the job. Without it, all the inputs are in the body."""
        written: Json = {}
        job: Json = {"wave": wave, **options, "inputs": written}
        job["limits"] = {"timeout_ms": job.pop("timeout_ms", None)}
        beside, room = {}, BODY_BYTES
        for name, value in inputs.items():
            given = _input(value)
            if not isinstance(given, Elements):
                written[name] = given
            elif len(given.data) <= TEXT_BYTES:
                written[name] = given.json()
            elif len(given.data) <= room or given.dtype == "bf16" or passing is None:
                beside[name], room = given, room - len(given.data)
            else:
                stored = f"run-{secrets.token_hex(8)}"
                self._put_elements("PUT", _path("tensors", stored), given)
                passing.callback(self.delete, "tensors", stored)
                written[name] = {"ref": stored}
        text = dumps(job)
        return codec.write_safetensors(beside, {"job": text}) if beside else [text.encode()]

    def trace(
        self, function: Callable[..., tracing.Outputs], /, **inputs: tracing.Declared
    ) -> Json:
        """The wave that `function` computes from tensors of the declared types."""
        with self._remote.as_current():
            return tracing.trace(function, inputs)

    def put_tensor(self, name: str, tensor: npt.ArrayLike | Path) -> Json:
        """Stores an array or a file. Each tensor of a `.safetensors` file becomes `NAME/KEY`."""
        if isinstance(tensor, Path):
            return self._put_file(_path("tensors", name), tensor)
        return self._put_elements("PUT", _path("tensors", name), Elements.of(tensor))

    def append_rows(self, name: str, rows: npt.ArrayLike) -> Json:
        return self._put_elements("POST", _path("tensors", name) + "/rows", Elements.of(rows))

    def get_tensor(self, name: str) -> Array:
        if self.describe("tensors", name)["dtype"] == "bf16":
            wave = {"nodes": [{"op": "Identity", "in": ["x"], "out": ["y"]}], "outputs": ["y"]}
            return self.run(wave, {"x": name})["y"]
        with self.transport.open("GET", _path("tensors", name), None, {"Accept": NPY}) as file:
            return np.lib.format.read_array(file)

    def get_tensors(self, folder: str) -> dict[str, Array]:
        """All the tensors under `FOLDER/`, by the rest of their names."""
        path, headers = _path("tensors", folder), {"Accept": SAFETENSORS}
        tensors, _ = codec.read_safetensors(self.transport.exchange("GET", path, None, headers))
        return {name: elements.array() for name, elements in tensors.items()}

    def put_wave(self, name: str, wave: Json | Path | str) -> Json:
        """Stores a wave, or a `.json` or `.onnx` file."""
        if isinstance(wave, dict):
            return self.transport.json("PUT", _path("waves", name), wave)
        return self._put_file(_path("waves", name), Path(wave))

    def put_module(self, name: str, component: Path | str) -> Json:
        return self._put_file(_path("modules", name), Path(component))

    def list(self, collection: Collection | Literal["jobs"], prefix: str = "") -> Iterator[Json]:
        after: str | None = ""
        while after is not None:
            query = urlencode({"prefix": prefix, "after": after})
            page = self.transport.json("GET", f"/v1/{collection}?{query}")
            yield from page[collection]
            after = page["next"]

    def describe(self, collection: Collection, name: str) -> Json:
        """What a list says of one thing."""
        query = urlencode({"prefix": name, "limit": 1})
        for thing in self.transport.json("GET", f"/v1/{collection}?{query}")[collection]:
            if thing["name"] == name:
                return dict(thing)
        problem = {"code": "not-found", "detail": f"there is no {collection[:-1]} named {name!r}"}
        raise Refusal(404, json.dumps(problem).encode())

    def delete(self, collection: Collection, name: str) -> None:
        self.transport.json("DELETE", _path(collection, name))

    def devices(self) -> Json:
        return self.transport.json("GET", "/v1/devices")

    def usage(self) -> Json:
        return self.transport.json("GET", "/v1/usage")

    def _put_elements(self, method: str, path: str, elements: Elements) -> Json:
        reply = self.transport.exchange(method, path, elements.npy(), {"Content-Type": NPY})
        return dict(json.loads(reply))

    def _put_file(self, path: str, file: Path) -> Json:
        if not (media_type := MEDIA_TYPES.get(file.suffix.lower())):
            raise ValueError(f"{file} ends in none of {', '.join(MEDIA_TYPES)}")
        headers = {"Content-Type": media_type, "Content-Length": str(file.stat().st_size)}
        with file.open("rb") as body:
            return dict(json.loads(self.transport.exchange("PUT", path, body, headers)))


def connect(url: str | None = None, token: str | None = None, ca: str | None = None) -> Client:
    """What is not given comes from `WAVEGATE_URL`, `WAVEGATE_TOKEN` and `WAVEGATE_CA`."""
    url, token = url or os.environ.get("WAVEGATE_URL"), token or os.environ.get("WAVEGATE_TOKEN")
    if not url or not token:
        raise ValueError("give a url and a token, or set WAVEGATE_URL and WAVEGATE_TOKEN")
    return Client(url, token, ca or os.environ.get("WAVEGATE_CA") or None)


def _input(value: npt.ArrayLike | Elements) -> Any:
    """Its `Elements`, or its JSON if it has no dtype of its own."""
    if isinstance(value, str):
        return {"ref": value}
    if isinstance(value, list | tuple | int | float) and not isinstance(value, np.generic):
        return codec.plain(value)
    return value if isinstance(value, Elements) else Elements.of(value)


def _path(collection: Collection, name: str) -> str:
    return f"/v1/{collection}/{quote(name)}"

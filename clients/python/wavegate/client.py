"""Jobs and stored things."""

from __future__ import annotations

import contextlib
import json
import os
import secrets
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self, TypeAlias, TypedDict, Unpack
from urllib.parse import quote, urlencode

import numpy as np
import numpy.typing as npt

from . import codec, tracing
from .codec import NPY, SAFETENSORS, Array, Elements
from .graph import Remote
from .transport import Json, Refusal, Transport, encode

Collection: TypeAlias = Literal["tensors", "waves", "modules"]
# An array, numbers that take the contract's dtype, or a stored tensor's name.
Inputs: TypeAlias = Mapping[str, npt.ArrayLike | Elements]
# Inputs past this many bytes are streamed to passing names, since a job's JSON has a limit.
INLINE_BYTES = 16 << 20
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

    def __getitem__(self, name: str) -> Array:
        return self.outputs[name]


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
        outputs = {name: tensors[name].array() for name in result["outputs"] if name in tensors}
        value, log, trace = result.get("result"), result.get("log", ""), result.get("trace")
        return Result(result["id"], outputs, value, log, result["usage"], trace)

    def execute(
        self, wave: str | Json | None, inputs: Inputs, options: Options
    ) -> tuple[dict[str, Elements], Json]:
        """As `run`, but gives the outputs' bytes and the result's JSON."""
        job: Json = {"wave": wave, **options}
        job["limits"] = {"timeout_ms": job.pop("timeout_ms", None)}
        with contextlib.ExitStack() as passing:
            job["inputs"] = dict(self._inputs(inputs, passing))
            file = self.transport.exchange("POST", "/v1/jobs", encode(job), {"Accept": SAFETENSORS})
        tensors, metadata = codec.read_safetensors(file)
        return tensors, json.loads(metadata["result"])

    def _inputs(self, inputs: Inputs, passing: contextlib.ExitStack) -> Iterator[tuple[str, Any]]:
        room = INLINE_BYTES
        for name, value in inputs.items():
            if isinstance(value, str):
                yield name, {"ref": value}
            elif isinstance(value, list | tuple | int | float) and not isinstance(
                value, np.generic
            ):
                yield name, codec.plain(value)
            else:
                elements = value if isinstance(value, Elements) else Elements.of(value)
                if len(elements.data) <= room or elements.dtype == "bf16":
                    room -= len(elements.data)
                    yield name, elements.json()
                else:
                    stored = f"run-{secrets.token_hex(8)}"
                    self._put_elements("PUT", _path("tensors", stored), elements)
                    passing.callback(self.delete, "tensors", stored)
                    yield name, {"ref": stored}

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

    def list(self, collection: Collection, prefix: str = "") -> Iterator[Json]:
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


def _path(collection: Collection, name: str) -> str:
    return f"/v1/{collection}/{quote(name)}"

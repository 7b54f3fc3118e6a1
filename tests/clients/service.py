"""The service that tests/tests/e2e/clients.rs has started."""

import http.client
import json
import os
import re
import secrets
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pytest

Json = dict[str, Any]
ROOT = Path(__file__).resolve().parents[2]
URL = os.environ["WAVEGATE_URL"]
HOST = URL.removeprefix("http://")
BINARY = Path(os.environ["WAVEGATE_BINARY"]).resolve()
DTYPES = {
    name: np.dtype(code)
    for name, code in zip(
        ["bool", "i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64", "f16", "f32", "f64"],
        "?bhilBHILefd",
        strict=True,
    )
}


@dataclass(frozen=True)
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    def json(self) -> Any:
        return json.loads(self.body)

    def ok(self) -> "Reply":
        assert self.status < 300, self.body
        return self

    def refused(self, status: int, code: str, cause: str = "") -> None:
        assert (self.status, self.json()["code"]) == (status, code), self.body
        assert cause in self.json()["detail"]


@dataclass(frozen=True)
class Caller:
    token: str
    name: str = ""

    @property
    def headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.token}"}

    def send(self, method: str, path: str, body: object = None, **headers: str) -> Reply:
        """A header's name is given with `_` for `-`."""
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        data = body if isinstance(body, bytes | None) else json.dumps(body).encode()
        connection = http.client.HTTPConnection(HOST, timeout=120)
        connection.request(method, path, data, self.headers | named)
        reply = connection.getresponse()
        return Reply(reply.status, reply.headers, reply.read())

    def narrowed(self, **scope: list[str]) -> "Caller":
        issued = OPERATOR.send("POST", f"/v1/admin/tenants/{self.name}/tokens", scope)
        return Caller(issued.ok().json()["token"], self.name)

    def command(self, *arguments: str | Path) -> subprocess.CompletedProcess[str]:
        command = [BINARY, *arguments, f"--token={self.token}"]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    def names(self) -> list[str]:
        return [each["name"] for each in self.send("GET", "/v1/tensors").json()["tensors"]]


OPERATOR = Caller(os.environ["WAVEGATE_ADMIN_TOKEN"])


def tenant(**quota: int) -> Caller:
    name = secrets.token_hex(8)
    created = OPERATOR.send("POST", "/v1/admin/tenants", {"name": name, "quota": quota})
    return Caller(created.ok().json()["token"], name)


def probe() -> Path:
    """The guest that does what its args say."""
    if not (component := ROOT / ".tools/guests/probe.wasm").is_file():
        pytest.skip("a module's test: guest-sdk/build.sh has not run")
    return component


def node(op: str, inputs: str, outputs: str, **attrs: object) -> Json:
    return {"op": op, "in": inputs.split(), "out": outputs.split(), "attrs": attrs}


def sample(dtype: np.dtype[Any], *shape: int) -> Any:
    random = np.random.default_rng(sum(shape))
    if dtype.kind in "iu":
        bounds = np.iinfo(dtype)
        return random.integers(bounds.min, bounds.max, shape, dtype, endpoint=True)
    values = np.asarray(random.standard_normal(shape))
    return np.asarray(values > 0) if dtype.kind == "b" else values.astype(dtype)


def blocks(page: str, language: str) -> str:
    """All that a page of the docs shows in one language."""
    found = re.findall(rf"(?ms)^```{language}\n(.*?)^```", (ROOT / "docs" / page).read_text())
    assert found
    return "\n".join(found)

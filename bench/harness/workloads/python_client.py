"""The Python client, beside a bare HTTP call that posts the same job from bytes made beforehand."""

import contextlib
import http.client
import importlib
import io
import json
import shutil
import subprocess
import sys
from types import ModuleType
from typing import Any

import numpy as np

from harness.bench import ROOT, Bench, Measurement
from harness.client import HOST, REPLY_SECONDS, encode
from harness.report import WAVEGATE, Row
from harness.service import JOBS
from harness.timing import Array, clock

PACKAGE = ROOT / "clients/python/wavegate"
WAVE = "negate"
SIZES = {"64 B": 16, "1 MiB": 1 << 18, "32 MiB": 1 << 23}


def prepare(bench: Bench) -> Measurement:
    tenant = bench.tenant.client
    token = tenant.headers["Authorization"].removeprefix("Bearer ")
    client = _package(bench).connect(f"http://{HOST}:{tenant.port}", token)
    bench.cleanup.enter_context(client)
    inputs = {"x": {"dtype": "f32", "shape": ["n"]}}
    nodes = [{"op": "Neg", "in": ["x"], "out": ["y"]}]
    client.put_wave(WAVE, {"inputs": inputs, "nodes": nodes, "outputs": ["y"]})
    return (_row(bench, client, label) for label in list(SIZES)[: 2 if bench.small else None])


def _package(bench: Bench) -> ModuleType:
    """As its wheel has it: with the guest SDK's array layer."""
    project, package = bench.folder / "project", bench.folder / "wavegate"
    subprocess.run(
        [bench.service.binary, "new", "python", project], check=True, capture_output=True
    )
    shutil.copytree(PACKAGE, package)
    shutil.copytree(project / ".wavegate/sdk/python/wavegate/array", package / "array")
    sys.path.append(str(bench.folder))
    return importlib.import_module("wavegate")


def _row(bench: Bench, client: Any, label: str) -> Row:
    x, device = np.random.default_rng(0).random(SIZES[label], np.float32), bench.tenant.device
    body = _safetensors(x, {"wave": WAVE, "device": device})
    headers = {"Accept": "application/x-npy", **bench.tenant.client.headers}
    connection = http.client.HTTPConnection(HOST, bench.tenant.client.port, timeout=REPLY_SECONDS)

    def bare() -> bytes:
        connection.request("POST", JOBS, body, headers)
        return connection.getresponse().read()

    def run() -> Any:
        return client.run(WAVE, {"x": x}, device=device)["y"]

    with contextlib.closing(connection):
        np.testing.assert_array_equal(np.load(io.BytesIO(bare())), -x)
        np.testing.assert_array_equal(run(), -x)
        times = {WAVEGATE: clock(run).median_us, "http.client": clock(bare).median_us}
    return Row(f"Python client, {label}", "us", times)


def _safetensors(x: Array, job: dict[str, str]) -> bytes:
    tensor = {"dtype": "F32", "shape": x.shape, "data_offsets": [0, x.nbytes]}
    header = encode({"__metadata__": {"job": json.dumps(job)}, "x": tensor})
    return len(header).to_bytes(8, "little") + header + x.tobytes()

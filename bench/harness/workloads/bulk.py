"""Large bodies: a tensor up and down as .npy, and a job's input as JSON."""

import contextlib
import http.client
import io
import json
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from harness.bench import Bench, Measurement
from harness.client import HOST, REPLY_SECONDS, Client, encode, free_port
from harness.report import WAVEGATE, Row, bounded
from harness.service import JOBS, NPY
from harness.timing import clock

ROUNDS = 3
TARGET = 0.7
JSON_BYTES_PER_SECOND = 500e6
ROW_ELEMENTS = 1024


@dataclass(frozen=True)
class Shelf:
    client: Client
    path: str
    clear: Callable[[], object]

    def round_trip(self, file: bytes, into: bytearray) -> tuple[float, float]:
        """The milliseconds that the file takes to go up, and to come down."""
        connection = http.client.HTTPConnection(HOST, self.client.port, timeout=REPLY_SECONDS)
        started = time.perf_counter()
        self.client.send("PUT", self.path, file, NPY)
        stored = time.perf_counter()
        with contextlib.closing(connection):
            connection.request("GET", self.path, None, {"Accept": NPY, **self.client.headers})
            length = connection.getresponse().readinto(into)
        fetched = time.perf_counter()
        # The headers may be spelt differently.
        if length != len(file) or not into.endswith(memoryview(file)[128:]):
            raise RuntimeError("the file came back changed")
        np.frombuffer(into, np.uint8).fill(0)
        self.clear()
        return (stored - started) * 1e3, (fetched - stored) * 1e3


def prepare(bench: Bench) -> Measurement:
    client, path = bench.tenant.client, "/v1/tensors/bulk"
    shelves = {WAVEGATE: Shelf(client, path, lambda: client.send("DELETE", path))}
    if bench.with_peers:
        port, file = free_port(), bench.folder / "bare.npy"
        command = [bench.service.binary.with_name("wavegate-bare"), str(port), file]
        process = bench.processes.start("bare-axum", [str(part) for part in command], {})
        while "listening" not in process.output():
            process.wait_a_moment()
        shelves["bare axum"] = Shelf(Client(port), "/", file.unlink)
    return _measure(bench, shelves)


def _measure(bench: Bench, shelves: dict[str, Shelf]) -> Measurement:
    buffer, count = io.BytesIO(), bench.size(1 << 28, 1 << 28)
    np.save(buffer, np.random.default_rng(0).random(count, np.float32))
    file = buffer.getvalue()
    into = bytearray(file)
    rounds = [
        {name: it.round_trip(file, into) for name, it in shelves.items()} for _ in range(ROUNDS)
    ]
    for way, word in enumerate(("up", "down")):
        times = {name: statistics.median(each[name][way] for each in rounds) for name in shelves}
        note = f"{len(file) / times[WAVEGATE] / 1e3:,.0f} MB/s"
        yield Row(f"bulk .npy {word}", "ms", times, TARGET, note, {"rounds": rounds})

    values = np.random.default_rng(1).standard_normal((bench.size(1 << 11, 1 << 11), ROW_ELEMENTS))
    yield _json(bench, "6 digits", values.round(6).tolist(), is_flat=True)
    yield _json(bench, "17 digits", values.tolist(), is_flat=True)
    yield _json(bench, "6 digits, nested", values.round(6).tolist(), is_flat=False)


def _json(bench: Bench, label: str, rows: list[list[float]], *, is_flat: bool) -> Row:
    """A job that sums 16 MiB of JSON."""
    rows = rows[: bench.size(16 << 20, 16 << 20) // len(json.dumps(rows[0]).replace(" ", ""))]
    data = [value for row in rows for value in row] if is_flat else rows
    wave = {"nodes": [{"op": "ReduceL1", "in": ["x"], "out": ["y"]}], "outputs": ["y"]}
    x = {"dtype": "f32", "shape": [len(rows), ROW_ELEMENTS], "data": data}
    body = encode({"wave": wave, "inputs": {"x": x}, "device": bench.tenant.device})
    with bench.tenant.client.repeater(JOBS, body) as post:
        ms = clock(post).median_us / 1e3
        total = json.loads(post())["outputs"]["y"]["data"]
    np.testing.assert_allclose(total, np.abs(rows).sum(), rtol=1e-3)
    limit, note = len(body) / JSON_BYTES_PER_SECOND * 1e3, f"{len(body) / ms / 1e3:,.0f} MB/s"
    return bounded(f"bulk JSON, {label}", "ms", ms, limit, note)

"""Jobs that keep a device busy, and clients that send them while something else is measured."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from harness.client import Json, encode
from harness.load import QUERIES, Endpoint
from harness.processes import Process
from harness.service import JOBS, Tenant
from harness.timing import Array

# A workgroup then takes some tens of microseconds on a full GPU.
TURNS = 1500
SOURCE = """
@group(0) @binding(0) var<storage> turns: array<u32>;
@group(0) @binding(1) var<storage, read_write> y: array<u32>;
@compute @workgroup_size(256)
fn main(@builtin(local_invocation_index) item: u32) {
    var h = item + SEED;
    let count = turns[0];
    for (var i = 0u; i < count || count == 0; i++) { h = h * h + i; }
    if item < 4 || h == 1 { y[item % 4] = h; }
}"""


def grid(device: str, groups: int, turns: int = TURNS, seed: int = 0) -> Json:
    """So many equal workgroups. With no turns they never end, and each seed is another kernel."""
    attrs = {
        "language": "wgsl",
        "source": SOURCE.replace("SEED", f"{seed}u"),
        "workgroups": [groups],
        "outputs": [{"dtype": "u32", "shape": [4]}],
    }
    node = {"op": "Kernel", "in": ["turns"], "out": ["y"], "attrs": attrs}
    inputs = {"turns": {"dtype": "u32", "shape": [1], "data": [turns]}}
    return {"wave": {"nodes": [node], "outputs": ["y"]}, "inputs": inputs, "device": device}


def answer(seed: int = 0) -> Array:
    h = np.arange(4, dtype=np.uint32) + np.uint32(seed)
    for turn in range(TURNS):
        h = h * h + np.uint32(turn)
    return h.astype(np.float64)


def timed_grid(tenant: Tenant, milliseconds: float) -> Json:
    """A grid that takes the device about so long."""
    groups = 1
    for _ in range(4):
        job = grid(tenant.device, groups)
        taken_ns = min(tenant.run(job)["usage"]["device_ns"] for _ in range(3))
        groups = max(1, round(groups * milliseconds * 1e6 / taken_ns))
    job = grid(tenant.device, groups)
    tenant.run(job)
    return job


def endpoint(process: Process, tenant: Tenant, job: Json) -> Endpoint:
    expected = answer()

    def check(_query: int, found: Array) -> None:
        np.testing.assert_array_equal(found, expected)

    return Endpoint(process, tenant.client, JOBS, [encode(job)] * QUERIES, check)


def endless_loop(device: str) -> Json:
    nodes = [
        {"op": "Cos", "in": ["now"], "out": ["next"]},
        {"op": "LessOrEqual", "in": ["next", "next"], "out": ["go"]},
    ]
    body = {"inputs": ["turn", "now"], "nodes": nodes, "outputs": ["go", "next"]}
    node = {"op": "Repeat", "in": ["turns", "x"], "out": ["y", "ran"], "attrs": {"body": body}}
    inputs = {
        "turns": {"dtype": "i64", "shape": [], "data": 2**63 - 1},
        "x": {"dtype": "f32", "shape": [], "data": 0},
    }
    return {"wave": {"nodes": [node], "outputs": ["y"]}, "inputs": inputs, "device": device}


def outlast(tenant: Tenant, job: Json, timeout_ms: int) -> None:
    """Runs a job that must reach its deadline."""
    try:
        tenant.run(job | {"limits": {"timeout_ms": timeout_ms}})
    except RuntimeError as error:
        if "deadline-exceeded" in str(error):
            return
        raise
    raise RuntimeError("an endless job has ended")


@contextlib.contextmanager
def meanwhile(*calls: Callable[[], object]) -> Iterator[None]:
    """Makes each call again and again, on a thread of its own."""
    is_over = threading.Event()

    def repeat(call: Callable[[], object]) -> None:
        while not is_over.is_set():
            call()

    with ThreadPoolExecutor(max(1, len(calls))) as threads:
        loops = [threads.submit(repeat, call) for call in calls]
        try:
            yield
        finally:
            is_over.set()
        for loop in loops:
            loop.result()

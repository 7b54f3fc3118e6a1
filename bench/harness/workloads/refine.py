"""Adaptive subdivision by device-side enqueue, in about 100,000 launches."""

from collections.abc import Callable
from functools import partial

import numpy as np

from harness.bench import Bench, Measurement
from harness.client import Json
from harness.peers import worker
from harness.peers.worker import Worker
from harness.report import WAVEGATE, Row, summary
from harness.timing import Array, Sampled
from harness.workloads.kernels import wave

SIDE = 1 << 16
RADIUS = 25_800
DEPTH = 13
CAPACITY = 1 << 17
# Room for the host loop's list of squares.
LIST_WORDS = 4 * CAPACITY


def prepare(bench: Bench) -> Measurement:
    return _measure(bench, worker.start(bench, {} if bench.on_cpu else {"cuda": ("cuda", {})}))


def _expected() -> Array:
    """The area and the launches, as refine.wgsl counts them."""
    corners, area, launches = np.zeros((1, 2), np.int64), 0, 0
    for side in SIDE >> np.arange(DEPTH + 1):
        squares = (corners[:, :, None] + np.arange(8) * (side - 1) // 7 - SIDE // 2) ** 2
        counts = (squares[:, 0, :, None] + squares[:, 1, None, :] < RADIUS**2).sum((1, 2))
        splits = (counts % 64 != 0) & (side > SIDE >> DEPTH)
        area, launches = area + counts[~splits].sum() * (side // 8) ** 2, launches + len(corners)
        quarters = np.array([[0, 0], [1, 0], [0, 1], [1, 1]]) * (side // 2)
        corners = (corners[splits, None] + quarters).reshape(-1, 2)
    return np.array([area, launches], np.float64)


def _measure(bench: Bench, peers: dict[str, Worker]) -> Measurement:
    expected, tenant = _expected(), bench.tenant
    enqueue = {"entries": ["main"], "capacity": CAPACITY, "depth": DEPTH}
    attrs = {"workgroups": [1], "overrides": {"RADIUS": RADIUS}, "enqueue": enqueue}
    job = tenant.job(wave("refine", "", "u32", 2, **attrs))
    trace: Json = {}

    def ours() -> float:
        timing, explained = tenant.time(job)
        np.testing.assert_array_equal(tenant.run(job)["outputs"]["y"]["data"], expected)
        trace.update(explained)
        return timing.median_us

    def peer(cuda: Worker, way: str) -> float:
        sampled: Sampled = cuda.call("run", f"refine.{way}", RADIUS, (LIST_WORDS, 2), "u32", [0, 1])
        np.testing.assert_array_equal(sampled[1][0], expected)
        return sampled[0].median_us

    ways = ("host_loop", "dynamic_parallelism")
    calls: dict[str, Callable[[], float]] = {WAVEGATE: ours}
    calls |= {way: partial(peer, cuda, way) for cuda in peers.values() for way in ways}
    figures = bench.each("timed", calls)
    note = f"{expected[1]:,.0f} launches; {summary(trace)}" if trace else ""
    yield Row(bench.name, "us", figures, 2, note, trace)

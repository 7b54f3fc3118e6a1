"""Kernels in WGSL with all their checks, beside the same algorithms in unchecked CUDA."""

import dataclasses
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from harness import waves
from harness.bench import Bench, Measurement
from harness.client import Json
from harness.computing import Ours, race
from harness.peers import worker
from harness.peers.cuda import KERNELS
from harness.peers.worker import Worker
from harness.service import Tenant
from harness.timing import Array, spread

BINS = 256
SAMPLES = 7
CHUNK = 1 << 20

Positions = NDArray[np.integer]


@dataclass(frozen=True)
class Case:
    name: str
    size: int
    # Of the input and the output.
    words: tuple[int, int]
    workgroups: Sequence[int]
    # The output at some positions, given the size.
    expected: Callable[[int, Positions], Array]
    dtype: str = "f32"


def wave(name: str, inputs: str, dtype: str, words: int, **attrs: object) -> Json:
    """One of bench/kernels, with the output `y`."""
    attrs |= {"language": "wgsl", "source": (KERNELS / f"{name}.wgsl").read_text()}
    attrs["outputs"] = [{"dtype": dtype, "shape": [words]}]
    return {"nodes": [waves.node("Kernel", inputs, "y") | {"attrs": attrs}], "outputs": ["y"]}


def prepare(bench: Bench) -> Measurement:
    return _measure(bench, worker.start(bench, {} if bench.on_cpu else {"cuda": ("cuda", {})}))


def _hashes(positions: Positions) -> NDArray[np.uint32]:
    mixed = positions.astype(np.uint32) * np.uint32(2654435761)
    return np.asarray((mixed ^ (mixed >> 15)) * np.uint32(2246822519), np.uint32)


def _data(positions: Positions) -> Array:
    """What fill.wgsl writes."""
    return np.asarray(_hashes(positions) >> 8, np.float64) / 2**24


def _matmul(n: int, at: Positions) -> Array:
    k, row, column = np.arange(n), at[:, None] // n, at[:, None] % n
    return np.asarray((_data(row * n + k) * _data(k * n + column)).sum(1))


def _stencil(n: int, at: Positions) -> Array:
    row = np.clip(at[:, None] // n + [0, 0, 0, -1, 1], 0, n - 1)
    column = np.clip(at[:, None] % n + [-1, 0, 1, 0, 0], 0, n - 1)
    return np.asarray(_data((row * n + column).astype(np.int64)).mean(1))


def _histogram(n: int, at: Positions) -> Array:
    def count(start: int) -> Positions:
        positions = np.arange(start, min(n, start + CHUNK), dtype=np.uint32)
        bins = (_hashes(positions) >> 24).astype(np.uint8)
        return np.array([np.count_nonzero(bins == int(wanted)) for wanted in at])

    with ThreadPoolExecutor() as threads:
        return np.asarray(sum(threads.map(count, range(0, n, CHUNK))), np.float64)


def _nbody(n: int, at: Positions) -> Array:
    bodies = _data(np.arange(4 * n)).reshape(n, 4)
    ways = bodies[:, :3] - bodies[at // 4, None, :3]
    pulls = (ways * bodies[:, 3:] * ((ways**2).sum(2, keepdims=True) + 0.01) ** -1.5).sum(1)
    return np.asarray(np.pad(pulls, ((0, 0), (0, 1)))[np.arange(len(at)), at % 4])


def _cases(bench: Bench) -> list[Case]:
    """Each takes a GPU about a millisecond or more, or HTTP would weigh more than the checks."""
    matrix, grid = max(64, bench.size(gpu=4096, cpu=512)), bench.size(gpu=16384, cpu=2048)
    values, bodies = bench.size(gpu=1 << 30, cpu=1 << 23), bench.size(gpu=1 << 17, cpu=8192)
    return [
        Case("matmul", matrix, (matrix**2,) * 2, [matrix // 64] * 2, _matmul),
        Case("stencil", grid, (grid**2,) * 2, [grid // 32, grid // 8], _stencil),
        Case("histogram", values, (values, BINS), [2048], _histogram, "u32"),
        Case("nbody", bodies, (4 * bodies,) * 2, [bodies // 256], _nbody),
    ]


def _on_wavegate(tenant: Tenant, case: Case, samples: list[int]) -> Ours:
    fill = wave("fill", "", "f32", case.words[0], workgroups=[case.words[0] // 256])
    tenant.run(tenant.job(fill) | {"keep": {"y": "x"}})
    timed = wave(case.name, "x", case.dtype, case.words[1], workgroups=case.workgroups)
    timing, trace = tenant.time(tenant.job(timed, x="x") | {"keep": {"y": "y"}})
    return timing, trace, [tenant.sample("y", {0: samples})]


def _check(expected: Array, dtype: str, answer: Array) -> None:
    tolerance = 1e-4 * np.abs(expected).max() if dtype == "f32" else 0
    np.testing.assert_allclose(answer, expected, rtol=0, atol=tolerance)


def _measure(bench: Bench, peers: dict[str, Worker]) -> Measurement:
    for case in _cases(bench):
        samples = spread(case.words[1], SAMPLES)
        ours = partial(_on_wavegate, bench.tenant, case, samples)
        call = ("run", f"unchecked.{case.name}", case.size, case.words, case.dtype, samples)
        check = partial(_check, case.expected(case.size, np.array(samples)), case.dtype)
        result = race(bench, ours, peers, call, check)
        row = result.row(f"{bench.name} {case.name}", 0.9)
        times = [each for each in result.trace.get("kernels", []) if each["kernel"] == "kernel"]
        alone_us = sum(each["device_ns"] for each in times) / 1e3
        note = f"{row.note}; the kernel alone {alone_us:,.0f} us" if times else row.note
        yield dataclasses.replace(row, note=note)

"""Each family of operators beside PyTorch on a GPU and ONNX Runtime on the CPU, in device time."""

import json
import math
import statistics
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from harness import waves
from harness.bench import Bench, Measurement
from harness.client import Json, encode
from harness.operator_cases import CASES, Case, Operand, elements
from harness.peers import worker
from harness.peers.worker import Worker
from harness.report import WAVEGATE, Row
from harness.service import JOBS, Tenant
from harness.timing import Array, briefly, spread
from harness.workloads import kernels

GPU_PEER, CPU_PEER = ("pytorch", "torch_operators"), ("ort", "ort_operators")
TARGET = 1 / 1.5
SAMPLES = 16
# The first of them let the planner try its routes.
CALLS, TIMED_CALLS = 40, 9
# Of the largest sample.
TOLERANCES = {"f16": 1e-2, "f32": 1e-3}
# What `--small` leaves.
SMALL_ELEMENTS = 1 << 16
THREADS = 8


def prepare(bench: Bench) -> Measurement:
    def is_wanted(case: Case) -> bool:
        return not bench.small or max(map(elements, case.operands)) <= SMALL_ELEMENTS

    cases = list(filter(is_wanted, CASES))
    with ThreadPoolExecutor(THREADS) as threads:
        peer, module = CPU_PEER if bench.on_cpu else GPU_PEER
        peers = threads.submit(worker.start, bench, {peer: (module, {})})
        operands = {operand for case in cases for operand in case.operands}
        list(threads.map(partial(_draw, bench.tenant), operands))
        if not bench.on_cpu:
            list(threads.map(partial(_compile, bench), cases))
    return _measure(bench, cases, peers.result())


def _name(operand: Operand) -> str:
    return "-".join(map(str, [operand.dtype, *operand.shape, operand.low, operand.span]))


def _draw(tenant: Tenant, operand: Operand) -> None:
    count = elements(operand)
    wave = kernels.wave("fill", "", "f32", count, workgroups=[math.ceil(count / 256)])
    numbers = {"span": operand.span, "low": operand.low}
    wave["constants"] = {name: waves.scalar("f32", number) for name, number in numbers.items()}
    wave["constants"]["shape"] = waves.integers(operand.shape)
    wave["nodes"] += [
        waves.node("Mul", "y span", "wide"),
        waves.node("Add", "wide low", "moved"),
        waves.node("Cast", "moved", "flat", to=operand.dtype),
        waves.node("Reshape", "flat shape", "z"),
    ]
    tenant.run(tenant.job(wave | {"outputs": ["z"]}) | {"keep": {"z": _name(operand)}})


def _job(bench: Bench, case: Case) -> Json:
    wave = {"constants": case.constants, "nodes": case.nodes, "outputs": ["y"]}
    inputs = dict(zip("abcde", map(_name, case.operands), strict=False))
    # Pinned, so that the first call waits for the compiler. The planner may still add libraries.
    candidate = "vectorized-native-cpu" if bench.on_cpu else "provider-fusion"
    return bench.tenant.job(wave, **inputs) | {"keep": {"y": "y"}, "candidate": candidate}


def _compile(bench: Bench, case: Case) -> None:
    with bench.report.attempt(f"{bench.name} {case.name}, compiled"):
        for _ in range(CALLS // 4):
            bench.tenant.run(_job(bench, case))


def _on_wavegate(bench: Bench, case: Case) -> tuple[float, Array, Json]:
    tenant, job = bench.tenant, _job(bench, case)
    with tenant.client.repeater(JOBS, encode(job)) as post:

        def call() -> float:
            return float(json.loads(post())["usage"]["device_ns"] / 1e3)

        times = briefly(call) if bench.on_cpu else [call() for _ in range(CALLS)][-TIMED_CALLS:]
    time_us = statistics.median(times)
    result = tenant.run(job | {"explain": True})
    wave = waves.gather({0: spread(math.prod(result["outputs"]["y"]["shape"]), SAMPLES)})
    wave["constants"]["all"] = waves.integers([-1])
    wave["nodes"].insert(0, waves.node("Reshape", "whole all", "x"))
    samples = tenant.run(tenant.job(wave, whole="y"))["outputs"]["y"]["data"]
    return time_us, np.array(samples, np.float64), result["trace"]["waves"][0]


def _row(bench: Bench, case: Case, peers: dict[str, Worker]) -> Row:
    time_us, samples, trace = _on_wavegate(bench, case)
    figures = {WAVEGATE: time_us}
    for name, peer in peers.items():
        figures[name], expected = peer.call("run", CASES.index(case), SAMPLES)
        tolerance = TOLERANCES[case.operands[0].dtype] * np.abs(expected).max()
        np.testing.assert_allclose(samples, expected, rtol=0, atol=tolerance)
    return Row(
        f"  {case.name}", "us", figures, note=f"{len(trace['kernels'])} launches", detail=trace
    )


def _mean(name: str, rows: list[Row], target: float | None) -> Row:
    figures = {
        who: statistics.geometric_mean(row.figures[who] for row in rows) for who in rows[0].figures
    }
    return Row(name, "us", figures, target, "geometric mean")


def _measure(bench: Bench, cases: list[Case], peers: dict[str, Worker]) -> Measurement:
    families = defaultdict(list)
    for case in cases:
        for row in bench.each(case.name, {"": partial(_row, bench, case, peers)}).values():
            families[case.family].append(row)
            yield row
    each, overall = (None, None) if bench.tenant.device.startswith("opencl") else (TARGET, 1)
    means = [_mean(f"{bench.name} {family}", rows, each) for family, rows in families.items()]
    yield from means
    yield _mean(bench.name, means, overall)

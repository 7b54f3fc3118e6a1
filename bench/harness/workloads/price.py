"""Black-Scholes over three long vectors: two dozen operators that should be one pass."""

import math

import numpy as np

from harness import waves
from harness.bench import Bench, Measurement
from harness.computing import Ours, race
from harness.peers import worker
from harness.peers.worker import Worker
from harness.report import Row
from harness.service import Tenant
from harness.timing import Array, spread
from harness.waves import RATE, VOLATILITY

SAMPLES = 1000


def prepare(bench: Bench) -> Measurement:
    # One kernel compiles soonest with no pool of compilers to start.
    compiled = {"torch.compile": ("pytorch", {"TORCHINDUCTOR_COMPILE_THREADS": "1"})}
    peers = worker.start(bench, {"ort": ("onnx_runtime", {})} if bench.on_cpu else compiled)
    return _measure(bench, peers)


def on_wavegate(tenant: Tenant, elements: int) -> Ours:
    wave = waves.price()
    names = {name: name for name in wave["inputs"]}
    for seed, name in enumerate(names):
        tenant.draw(name, [elements], "f32", 0.5, seed)
    timing, trace = tenant.time(tenant.job(wave, **names) | {"keep": {"y": "y"}})
    indices = {0: spread(elements, SAMPLES)}
    return timing, trace, [tenant.sample(name, indices) for name in (*names, "y")]


def check(spot: Array, strike: Array, years: Array, answer: Array) -> None:
    # A constant input would hide a wrong index.
    np.testing.assert_array_less(0.1, spot.std())
    cdf = np.vectorize(lambda z: math.erfc(-z / math.sqrt(2)) / 2)
    deviation = VOLATILITY * np.sqrt(years)
    d1 = (np.log(spot / strike) + (RATE + VOLATILITY**2 / 2) * years) / deviation
    expected = spot * cdf(d1) - strike * np.exp(-RATE * years) * cdf(d1 - deviation)
    np.testing.assert_allclose(answer, expected, rtol=0, atol=2e-6)


def _measure(bench: Bench, peers: dict[str, Worker]) -> Measurement:
    elements = bench.size(gpu=1 << 26, cpu=1 << 22)
    call = ("price", elements, spread(elements, SAMPLES))
    result = race(bench, lambda: on_wavegate(bench.tenant, elements), peers, call, check)
    yield result.row(bench.name, 1)
    first = {contender: timing.first_us for contender, timing in result.timings.items()}
    yield Row(f"{bench.name} first answer", "us", first, None if bench.on_cpu else 100)

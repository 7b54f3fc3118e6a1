"""A fixed-point iteration of about 600 short turns: the cost of a turn."""

import numpy as np

from harness import waves
from harness.bench import Bench, Measurement
from harness.computing import Ours, race
from harness.peers import worker
from harness.peers.worker import Worker
from harness.timing import Array

JAX = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
# XLA can run the whole loop as a CUDA graph, but by default does not.
GRAPHS = {"XLA_FLAGS": "--xla_gpu_enable_command_buffer=+WHILE --xla_gpu_graph_min_graph_size=1"}


def prepare(bench: Bench) -> Measurement:
    peers = {"jax": ("jax_loop", JAX), "jax+graph": ("jax_loop", JAX | GRAPHS)}
    return _measure(bench, worker.start(bench, {} if bench.on_cpu else peers))


def _settled(m: Array, b: Array) -> Array:
    x, following = b, m @ b + b
    while np.abs(following - x).max() >= waves.TOLERANCE:
        x, following = following, m @ following + b
    return following


def _measure(bench: Bench, peers: dict[str, Worker]) -> Measurement:
    size, random, tenant = bench.size(gpu=1024, cpu=1024), np.random.default_rng(0), bench.tenant
    # Each row sums to 0.99, which sets the pace.
    m = random.random((size, size), np.float32)
    m *= 0.99 / m.sum(1, keepdims=True)
    b = random.random((size, 1), np.float32)

    def ours() -> Ours:
        tenant.store("m", m)
        tenant.store("b", b)
        timing, trace = tenant.time(
            tenant.job(waves.solve(size), m="m", b="b") | {"keep": {"y": "y"}}
        )
        return timing, trace, [tenant.sample("y", {})]

    def check(answer: Array) -> None:
        # Rounding can end the loop a few turns sooner or later.
        expected = _settled(m.astype(np.float64), b.astype(np.float64))
        np.testing.assert_allclose(answer, expected, rtol=0, atol=10 * waves.TOLERANCE)

    yield race(bench, ours, peers, ("solve", m, b), check).row(bench.name, 3)

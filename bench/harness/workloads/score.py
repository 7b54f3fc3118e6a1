"""A small MLP, one JSON row a request: the cost of the way to the device and back."""

import itertools
import os

import numpy as np

from harness import serving, waves
from harness.bench import Bench, Measurement
from harness.client import Client
from harness.load import Check, Endpoint
from harness.model import Model
from harness.peers.servers import Settings
from harness.report import CORES, WAVEGATE, Row
from harness.serving import Contest, row
from harness.timing import Array

WIDTHS = (128, 256, 256, 16)
EXPLAINED_JOBS = 300


def prepare(bench: Bench) -> Measurement:
    # The rest of the cores are wrk's.
    cores = max(1, len(os.sched_getaffinity(0)) - bench.wrk.threads)
    peers = Settings(answer_width=WIDTHS[-1], triton_instances=6, cpu_processes=cores)
    return _measure(bench, serving.contest(bench, *build(bench), peers))


def build(bench: Bench) -> tuple[Model, Check]:
    random = np.random.default_rng(0)
    weights: dict[str, Array] = {}
    x = serving.queries(WIDTHS[0])
    for layer, (fan_in, fan_out) in enumerate(itertools.pairwise(WIDTHS)):
        w = random.normal(0, (2 / fan_in) ** 0.5, (fan_in, fan_out)).astype(np.float32)
        b = random.normal(0, 0.1, fan_out).astype(np.float32)
        weights |= {f"w{layer}": w, f"b{layer}": b}
        x = (np.maximum(x, 0) if layer else x) @ w + b
    expected = np.exp(x) / np.exp(x).sum(1, keepdims=True)

    def check(query: int, answer: Array) -> None:
        # Tight enough to tell f32 from TF32.
        np.testing.assert_allclose(answer, expected[query], rtol=5e-5)

    model = Model("score", bench.folder / "score")
    model.save(waves.score(WIDTHS), **weights)
    return model, check


def _measure(bench: Bench, contest: Contest) -> Measurement:
    yield from contest.throughput(*((3, None) if bench.on_cpu else (4, 1)))
    loads = contest.latency()
    yield row(f"{bench.name} c=1 p50", "us", loads, "p50_us", 3)
    yield row(f"{bench.name} c=1 p99", "us", loads, "p99_us", None)
    loads = contest.paced()
    yield row(f"{bench.name} 200/s p50", "us", loads, "p50_us", 1)
    yield row(f"{bench.name} 200/s CPU", CORES, loads, "cores", None)

    ours = contest.alone[WAVEGATE]
    yield from serving.inference_protocol(bench, ours)
    floor = bench.wrk.run(Endpoint(ours.process, Client(ours.client.port), "/healthz"), 1, 1)
    yield Row("  /healthz p50", "us", {WAVEGATE: floor.p50_us})
    yield from serving.breakdown(ours, EXPLAINED_JOBS)

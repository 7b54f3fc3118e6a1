"""`search` on a corpus that gains a row before each query."""

import statistics

import numpy as np

from harness import waves
from harness.bench import Bench, Measurement
from harness.client import encode
from harness.report import WAVEGATE, Row, summary
from harness.service import JOBS
from harness.timing import once_us
from harness.workloads.search import WIDTH

APPENDS = 100


def prepare(bench: Bench) -> Measurement:
    rows = bench.size(gpu=1_000_000, cpu=100_000)
    draw = bench.tenant.job(waves.uniform([rows, WIDTH], "f16", -0.5, 1))
    bench.tenant.run(draw | {"store": {"y": "corpus"}})
    return _measure(bench, rows)


def _measure(bench: Bench, rows: int) -> Measurement:
    tenant, client = bench.tenant, bench.tenant.client
    job = tenant.job(waves.search(WIDTH)) | {"inputs": {"x": [[1] * WIDTH]}}
    tenant.settle(job)
    figures: dict[str, list[float]] = {"append": [], "first search": [], "second search": []}
    with client.repeater(JOBS, encode(job)) as search:
        still = statistics.median(once_us(search) for _ in range(APPENDS))
        for turn in range(APPENDS):
            # Each new row is the best so far.
            row = encode({"data": np.full((1, WIDTH), 1 + turn).tolist()})
            with client.repeater("/v1/tensors/corpus/rows", row) as append:
                figures["append"].append(once_us(append))
            figures["first search"].append(once_us(search))
            figures["second search"].append(once_us(search))
    result = tenant.run(job | {"explain": True})
    np.testing.assert_equal(result["outputs"]["y"]["data"][0], rows + APPENDS - 1)
    yield Row(f"{bench.name} search before", "us", {WAVEGATE: still})
    for what, times in figures.items():
        note = f"longest {max(times):,.0f} us; {summary(result['trace']['waves'][0])}"
        yield Row(f"{bench.name} {what}", "us", {WAVEGATE: statistics.median(times)}, note=note)

"""`score` beside a tenant who floods, runs long grids, compiles new kernels and loops for ever."""

import dataclasses
import itertools
import time
from collections.abc import Callable
from functools import partial

import numpy as np

from harness import hogs, serving
from harness.bench import Bench, Measurement
from harness.report import bounded
from harness.service import Tenant
from harness.workloads import score

LIMIT_US = 5000
FLOOD_CONNECTIONS = 64
ENDLESS_MS = 700
SHORT_ENDLESS_MS = 300
# More than fill any device.
ENDLESS_GROUPS = 4096


def prepare(bench: Bench) -> Measurement:
    model, check = score.build(bench)
    ours, device = serving.store(bench, model, check), bench.tenant.device
    other = bench.service.tenant(f"{bench.folder.name}-other", device)
    theirs = serving.store(dataclasses.replace(bench, tenant=other), model, check)
    grid, seeds = hogs.timed_grid(other, 20), itertools.count(1)

    def compile_kernel() -> None:
        seed = next(seeds)
        found = other.run(hogs.grid(device, 1, seed=seed))["outputs"]["y"]["data"]
        np.testing.assert_array_equal(found, hogs.answer(seed))

    def allocate() -> None:
        """Gigabytes of a new size each time, which no pool has ready."""
        other.draw("large", [bench.size(1 << 29, 1 << 22) + 1024 * next(seeds)], "f32", 0, 1)
        other.client.send("DELETE", "/v1/tensors/large")

    def spin(tenant: Tenant, timeout_ms: int, seed: int) -> None:
        hogs.outlast(tenant, hogs.grid(device, ENDLESS_GROUPS, 0, seed), timeout_ms)

    habits: dict[str, list[Callable[[], object]]] = {
        "floods": [lambda: bench.wrk.run(theirs, FLOOD_CONNECTIONS, 1)],
        "20 ms grids": [lambda: other.run(grid)] * 2,
        "compiles": [compile_kernel],
        "allocates": [allocate],
        "loops": [lambda: hogs.outlast(other, hogs.endless_loop(device), ENDLESS_MS)],
    }
    everything = list(itertools.chain.from_iterable(habits.values()))
    ours.warm()
    cases = {"absent": [], **habits, "all": everything}
    # A kernel that never ends takes a sidecar for long work, which changes all that follows.
    cases["all and spins"] = [*everything, partial(spin, other, ENDLESS_MS, 0)]
    # This one's sender is still trusted, and never sends the same kernel twice.
    stranger = bench.service.tenant(f"{bench.folder.name}-stranger", device)
    cases["spins anew"] = [lambda: spin(stranger, SHORT_ENDLESS_MS, next(seeds))] * 2
    for name, calls in cases.items():
        with hogs.meanwhile(*calls):
            time.sleep(0.1)
            load = bench.wrk.run(ours, 1, bench.seconds)
        note = f"p50 {load.p50_us:,.0f}; {load.requests_per_second:,.0f} a second"
        yield bounded(f"{bench.name} {name} p99", "us", load.p99_us, LIMIT_US, note)

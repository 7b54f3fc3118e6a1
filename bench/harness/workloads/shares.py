"""Three tenants weighted 1:2:4, who each want all of the device."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from harness import hogs
from harness.bench import Bench, Measurement
from harness.report import bounded
from harness.service import Tenant
from harness.timing import Array

WEIGHTS = (1, 2, 4)
CONNECTIONS = 8
# Each tenant's jobs, in milliseconds.
MIXES = ((0.4, 0.4, 0.4), (3, 3, 3), (20, 3, 0.4))
LIMIT_PERCENT = 10


def prepare(bench: Bench) -> Measurement:
    service, name, device = bench.service, bench.folder.name, bench.tenant.device
    tenants = [service.tenant(f"{name}-{weight}", device, weight=weight) for weight in WEIGHTS]
    grids = {ms: hogs.timed_grid(bench.tenant, ms) for ms in set().union(*MIXES)}
    for mix in MIXES:
        endpoints = []
        for tenant, ms in zip(tenants, mix, strict=True):
            tenant.run(grids[ms])
            endpoints.append(hogs.endpoint(service.process, tenant, grids[ms]))
        with ThreadPoolExecutor(len(tenants)) as threads:
            seconds = bench.seconds + 1
            loads = [threads.submit(bench.wrk.run, it, CONNECTIONS, seconds) for it in endpoints]
            time.sleep(0.4)
            before = _usage(tenants)
            time.sleep(bench.seconds)
            device_ns, jobs = _usage(tenants) - before
            for load in loads:
                load.result()
        error = np.abs(_parts(device_ns) / WEIGHTS - 1).max() * 100
        note = f"device time {_ratio(device_ns)}; work done {_ratio(jobs * mix)}"
        label = f"{bench.name} {'/'.join(map(str, mix))} ms error"
        yield bounded(label, "%", error, LIMIT_PERCENT, note)


def _usage(tenants: list[Tenant]) -> Array:
    usages = [tenant.client.send("GET", "/v1/usage") for tenant in tenants]
    return np.array([[usage[key] for usage in usages] for key in ("device_ns", "jobs")], np.float64)


def _parts(amounts: Array) -> Array:
    return np.array(amounts / amounts.sum() * sum(WEIGHTS))


def _ratio(amounts: Array) -> str:
    return ":".join(f"{part:.2f}" for part in _parts(amounts))

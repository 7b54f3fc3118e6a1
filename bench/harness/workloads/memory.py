"""The gateway's memory: idle, for each idle tenant, and over a million jobs."""

import dataclasses

import psutil

from harness import crowd, serving
from harness.bench import Bench, Measurement
from harness.report import WAVEGATE, Row, bounded
from harness.workloads import score

KIB, MIB = 1 << 10, 1 << 20
CONNECTIONS = 64


def prepare(bench: Bench) -> Measurement:
    served, device = crowd.private_service(bench, ""), bench.tenant.device
    gateway = psutil.Process(served.process.popen.pid)
    yield bounded(f"{bench.name} idle", "MiB", gateway.memory_info().rss / MIB, 60)

    tenants, rss = 50 if bench.small else 2000, gateway.memory_info().rss
    crowd.gather(served, device, range(tenants))
    each_kib = (gateway.memory_info().rss - rss) / tenants / KIB
    yield bounded(f"{bench.name} a tenant", "KiB", each_kib, 64, f"{tenants:,}, each after a job")

    own = dataclasses.replace(bench, service=served, tenant=served.tenant("score", device))
    endpoint = serving.store(own, *score.build(own))
    bench.wrk.run(endpoint, CONNECTIONS, 2)
    processes = {"gateway": gateway, "sidecar": gateway.children()[0]}
    before, jobs = {name: each.memory_info().rss for name, each in processes.items()}, 0.0
    while jobs < (1 if bench.small else 1_000_000):
        jobs += bench.wrk.run(endpoint, CONNECTIONS, 2).requests_per_second * 2
    for name, each in processes.items():
        growth = (each.memory_info().rss - before[name]) / KIB
        note = f"over {jobs:,.0f} jobs, from {before[name] / MIB:.0f} MiB"
        yield Row(f"{bench.name} {name} growth", "KiB", {WAVEGATE: growth}, note=note)

"""The answers a second that a service still gives when it is asked for ten times its capacity."""

from harness import hogs, serving
from harness.bench import Bench, Measurement
from harness.load import Load
from harness.report import RATE, WAVEGATE, Row
from harness.workloads import score

FACTOR = 10
JOB_MS, TIMEOUT_MS = 1, 100
CONNECTIONS = 400


def prepare(bench: Bench) -> Measurement:
    job = hogs.timed_grid(bench.tenant, JOB_MS) | {"limits": {"timeout_ms": TIMEOUT_MS}}
    endpoint = hogs.endpoint(bench.service.process, bench.tenant, job)
    bench.tenant.run(job | {"limits": {}})
    peak = bench.wrk.run(endpoint, 8, bench.seconds, may_shed=True)
    # Connections that wait for an answer ask for nothing more, so the others make up for them.
    waiting = TIMEOUT_MS / JOB_MS
    pause_ms = int((CONNECTIONS - waiting) / (FACTOR * peak.requests_per_second) * 1e3)
    load = bench.wrk.run(endpoint, CONNECTIONS, bench.seconds, pause_ms, may_shed=True)
    yield _row(f"{bench.name} of the device", load, peak)

    endpoint = serving.store(bench, *score.build(bench))
    connections = 16 if bench.small else serving.CONNECTIONS
    bench.wrk.run(endpoint, connections, 1)
    peak = bench.wrk.run(endpoint, connections, bench.seconds)
    load = bench.wrk.run(endpoint, FACTOR * connections, bench.seconds, may_shed=True)
    yield _row(f"{bench.name} of connections", load, peak)


def _row(name: str, load: Load, peak: Load) -> Row:
    figures = {WAVEGATE: load.requests_per_second, "its peak": peak.requests_per_second}
    note = f"{load.shed_per_second:,.0f} a second got 429, {load.late_per_second:,.0f} timed out"
    return Row(name, RATE, figures, 0.9, note)

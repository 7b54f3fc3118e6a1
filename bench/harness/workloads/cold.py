"""The first job of a new tenant, and of one whose tensors and plan have left the device."""

import numpy as np

from harness import crowd
from harness.bench import Bench, Measurement
from harness.report import bounded

# A fifth of the crowd's weights fit.
BYTES_PER_TENANT = crowd.WEIGHTS.nbytes // 5
LIMIT_MS = 5


def prepare(bench: Bench) -> Measurement:
    tenants, device = 100 if bench.small else 10_000, bench.tenant.device
    budget = max(tenants * BYTES_PER_TENANT, 1 << 20)
    served = crowd.private_service(bench, f"device_memory_bytes = {budget}")
    members, sample = crowd.gather(served, device, range(tenants)), tenants // 25
    new = [crowd.Member.join(served.operator, device, tenants + number) for number in range(sample)]
    return _measure(bench, tenants, {"new": new, "evicted": members[:sample]})


def _measure(bench: Bench, tenants: int, samples: dict[str, list[crowd.Member]]) -> Measurement:
    for name, some in samples.items():
        p50, p99 = np.percentile([member.run() for member in some], [50, 99])
        yield bounded(f"{bench.name} {name} p50", "ms", p50, LIMIT_MS, f"{tenants:,} tenants")
        yield bounded(f"{bench.name} {name} p99", "ms", p99, LIMIT_MS)

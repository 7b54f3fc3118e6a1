"""What a workload has to work with."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from harness.load import Wrk
from harness.processes import Processes
from harness.report import Report, Row
from harness.service import Service, Tenant

ROOT = Path(__file__).parents[2]

T = TypeVar("T")

# Nothing is measured until it is iterated, which happens when the machine is quiet.
Measurement = Iterator[Row]


@dataclass(frozen=True)
class Bench:
    name: str
    # The workload's own, with its device pinned.
    tenant: Tenant
    folder: Path
    service: Service
    processes: Processes
    cleanup: ExitStack
    report: Report
    wrk: Wrk
    seconds: int
    with_peers: bool
    small: bool
    # The folder of the guests' components.
    guests: Path
    builds_guests: bool

    @property
    def on_cpu(self) -> bool:
        return self.tenant.device.startswith("cpu")

    def size(self, gpu: int, cpu: int) -> int:
        return cpu // 32 if self.small else cpu if self.on_cpu else gpu

    def on(self, device: str) -> Tenant:
        """For comparing devices. A client that polled would take a core from the CPU."""
        return dataclasses.replace(self.tenant, device=device, polls=False)

    def each(self, what: str, calls: Mapping[str, Callable[[], T]]) -> dict[str, T]:
        """Makes each contender's call in turn. One that fails is reported and left out."""
        results = {}
        for contender, call in calls.items():
            with self.report.attempt(f"{self.name} {what}, {contender}"):
                results[contender] = call()
        return results

"""Times one job on tensors that stay on the device, beside peers that compute in process."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from harness.bench import Bench
from harness.client import Json
from harness.peers.worker import Worker
from harness.report import WAVEGATE, Row, summary
from harness.timing import Array, Sampled, Timing

# Wavegate's times, the job's trace, and parts of its inputs and result.
Ours = tuple[Timing, Json, list[Array]]


@dataclass(frozen=True)
class Race:
    timings: dict[str, Timing]
    trace: Json

    def row(self, name: str, target: float) -> Row:
        figures = {contender: timing.median_us for contender, timing in self.timings.items()}
        note = summary(self.trace) if self.trace else ""
        return Row(name, "us", figures, target, note, self.trace)


def race(
    bench: Bench,
    ours: Callable[[], Ours],
    peers: dict[str, Worker],
    call: tuple[str, *tuple[object, ...]],
    check: Callable[..., None],
) -> Race:
    """`call` is the peers' function and its arguments. `check` is given each one's samples."""
    trace: Json = {}

    def wavegate() -> Timing:
        timing, explained, samples = ours()
        check(*samples)
        trace.update(explained)
        return timing

    def peer(worker: Worker) -> Timing:
        sampled: Sampled = worker.call(*call)
        timing, samples = sampled
        check(*samples)
        return timing

    calls = {WAVEGATE: wavegate} | {name: partial(peer, worker) for name, worker in peers.items()}
    return Race(bench.each("timed", calls), trace)

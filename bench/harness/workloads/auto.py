"""Whether `auto` picks the right device, for `price` at sizes from tiny to large."""

from functools import partial

from harness.bench import Bench, Measurement
from harness.client import Json
from harness.report import WAVEGATE, Row, summary
from harness.workloads import price

POWERS = (4, 12, 16, 20, 23, 26)
# `auto` may take a fifth longer than the best pinned device.
TARGET = 1 / 1.2


def prepare(bench: Bench) -> Measurement:
    devices = [each["id"] for each in bench.tenant.client.send("GET", "/v1/devices")["devices"]]
    largest = bench.size(gpu=1 << 26, cpu=1 << 23)
    return (_compare(bench, devices, power) for power in POWERS if 1 << power <= largest)


def _compare(bench: Bench, devices: list[str], power: int) -> Row:
    traces: Json = {}

    def measure(device: str) -> float:
        timing, traces[device], samples = price.on_wavegate(bench.on(device), 1 << power)
        price.check(*samples)
        return timing.median_us

    # First, so that it has not learned from the pinned runs of this size.
    calls = {WAVEGATE: partial(measure, "auto")} | {
        name: partial(measure, name) for name in devices
    }
    figures = bench.each(f"2^{power}", calls)
    note = summary(traces["auto"]) if "auto" in traces else ""
    return Row(f"{bench.name} 2^{power}", "us", figures, TARGET, note, traces)

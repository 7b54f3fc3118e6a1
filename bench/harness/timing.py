"""Times one call at a time. Wavegate and the in-process peers are held to this one method."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

# Long enough for clocks to rise, and for work in the background to end.
WARM_SECONDS = 0.4
MEASURE_SECONDS = 0.15
LEAST_CALLS = 5
# For each of a hundred cases.
BRIEF_SECONDS = 0.05
# A kept output takes turns between two blocks, and the first write to each is slow.
BRIEF_CALLS = 4
SLOW_SECONDS = 1

Array = NDArray[np.floating]


@dataclass(frozen=True)
class Timing:
    first_us: float
    median_us: float
    # For each call when several are kept in flight, where that was measured.
    streamed_us: float | None = None


# With parts of the inputs and the result, for the workload to check.
Sampled = tuple[Timing, list[Array]]


def clock(call: Callable[[], object]) -> Timing:
    """`call` must return only when its work is done."""
    first_us = once_us(call)
    _repeat(call, WARM_SECONDS, 1)
    return Timing(first_us, median_us(call))


def once_us(call: Callable[[], object]) -> float:
    started = time.perf_counter()
    call()
    return (time.perf_counter() - started) * 1e6


def median_us(call: Callable[[], object]) -> float:
    return statistics.median(_repeat(call, MEASURE_SECONDS, LEAST_CALLS))


def _repeat(call: Callable[[], object], seconds: float, least_calls: int) -> list[float]:
    times_us: list[float] = []
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or len(times_us) < least_calls:
        call()
        times_us.append((time.perf_counter() - start) * 1e6)
    return times_us


def briefly(call: Callable[[], float]) -> list[float]:
    """The times that `call` gives for itself, less those of a warm-up. A slow one needs none."""
    began = time.perf_counter()
    times = [call()]
    if time.perf_counter() - began > SLOW_SECONDS:
        return times
    end = time.perf_counter() + BRIEF_SECONDS
    while len(times) < BRIEF_CALLS or time.perf_counter() < end:
        times.append(call())
    return times[len(times) // 2 :]


def spread(length: int, count: int) -> list[int]:
    """Indices to sample, from the first to the last."""
    return [index * (length - 1) // (count - 1) for index in range(count)]

"""Times a piece of work. Imports neither JAX nor PyTorch, so that it adds to no side's memory."""

import statistics
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from vagen_jax.runtime import host_memory

_REPEATS = 5


class Timing(NamedTuple):
    """Items per second."""

    median: float
    low: float
    high: float
    compile_seconds: float = 0.0
    peak_gib: float = 0.0  # Of the whole process's host memory, so far.

    @classmethod
    def of(cls, rates: Sequence[float]) -> "Timing":
        peak = host_memory.peak_bytes() / 2**30
        return cls(statistics.median(rates), min(rates), max(rates), peak_gib=peak)


def seconds_of(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def rate(work: Callable[[], object], items: float, seconds: float) -> Timing:
    """Of work that is brief, and so is repeated. One call warms it up."""
    work()
    rates = []
    for _ in range(_REPEATS):
        calls, began = 0, time.perf_counter()
        while not calls or time.perf_counter() - began < seconds / _REPEATS:
            work()
            calls += 1
        rates.append(calls * items / (time.perf_counter() - began))
    return Timing.of(rates)

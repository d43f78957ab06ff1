"""Times a piece of work. Imports neither JAX nor PyTorch, so that it adds to no side's memory."""

import statistics
import sys
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from vagen_jax.runtime.accelerators import GIB, peak_host_memory

_REPEATS = 5


class Timing(NamedTuple):
    """The median and the range of a repeated measurement, and what the work cost besides."""

    median: float
    low: float
    high: float
    compile_seconds: float = 0.0
    peak_gib: float = 0.0  # Of the whole process's host memory.

    @classmethod
    def of(cls, values: Sequence[float]) -> "Timing":
        return cls(statistics.median(values), min(values), max(values))

    def with_costs(self, compile_seconds: float = 0.0) -> "Timing":
        """Adds the time spent compiling, and this process's peak memory so far."""
        return self._replace(compile_seconds=compile_seconds, peak_gib=peak_host_memory() / GIB)


def seconds_of(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def rate(work: Callable[[], object], items: float, seconds: float) -> Timing:
    """Repeats brief work for so many seconds, after a warm-up, and returns its items per second."""
    compiling, rates = warm_up(work), []
    for _ in range(_REPEATS):
        calls, began = 0, time.perf_counter()
        while not calls or time.perf_counter() - began < seconds / _REPEATS:
            work()
            calls += 1
        rates.append(calls * items / (time.perf_counter() - began))
    return Timing.of(rates).with_costs(compiling)


def warm_up(work: Callable[[], object]) -> float:
    """Calls `work` once, and returns the seconds that JAX spent tracing, lowering and compiling."""
    if (jax := sys.modules.get("jax")) is None:
        work()
        return 0.0
    spans = []

    def note(event: str, start_time: float, end_time: float, **_: str | int) -> None:
        if "/compile/" in event:
            spans.append((start_time, end_time))

    jax.monitoring.register_event_time_span_listener(note)
    try:
        work()
    finally:
        jax.monitoring.unregister_event_time_span_listener(note)
    total = reached = 0.0
    for start, end in sorted(spans):  # Traces lie within one another.
        total += max(end - max(start, reached), 0)
        reached = max(reached, end)
    return total

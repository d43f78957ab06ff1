"""How long JAX spends tracing, lowering and compiling."""

from collections.abc import Callable

from jax import monitoring


def compile_seconds(work: Callable[[], object]) -> float:
    """During one call of `work`."""
    spans = []

    def note(event: str, start_time: float, end_time: float, **_: str | int) -> None:
        if "/compile/" in event:
            spans.append((start_time, end_time))

    monitoring.register_event_time_span_listener(note)
    try:
        work()
    finally:
        monitoring.unregister_event_time_span_listener(note)
    total = reached = 0.0
    for start, end in sorted(spans):  # Traces lie within one another.
        total += max(end - max(start, reached), 0)
        reached = max(reached, end)
    return total

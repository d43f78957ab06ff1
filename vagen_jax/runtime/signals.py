"""Turns SIGTERM and Ctrl-C into a request that all hosts honour at the end of the same step."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import FrameType

from vagen_jax.runtime import hosts


@contextmanager
def stop_requests() -> Iterator[Callable[[], int | None]]:
    """Yields a function that gives the signal which any host has had, if any."""
    received: list[int] = []

    def note(number: int, _: FrameType | None) -> None:
        # A scheduler may repeat SIGTERM, but a second Ctrl-C is someone who will not wait.
        if received and number == signal.SIGINT:
            raise KeyboardInterrupt
        received.append(number)
        with suppress(OSError):  # The terminal may be what has gone.
            os.write(2, b"stopping once this step is saved; Ctrl-C again stops at once\n")

    is_main = threading.current_thread() is threading.main_thread()
    is_under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    heeded = [signal.SIGINT, signal.SIGTERM, *[signal.SIGHUP] * (not is_under_nohup)]
    before = {number: signal.signal(number, note) for number in heeded if is_main}
    try:
        yield lambda: max(hosts.gather(max(received, default=0))) or None
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextmanager
def signals_deferred() -> Iterator[None]:
    """Holds back SIGTERM and a first Ctrl-C until its body is done."""
    with stop_requests() as stop_signal:
        yield
        received = stop_signal()
    if received:
        signal.raise_signal(received)

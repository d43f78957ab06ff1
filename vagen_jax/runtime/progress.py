"""Shows how far a phase has come and how long is left: a bar on a terminal, lines in a log."""

import os
import signal
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from vagen_jax.errors import printable
from vagen_jax.runtime import hosts

_SECONDS_BETWEEN_LINES = 20


def say(text: str) -> None:
    """Prints a line on the leading host, with any control characters spelt out."""
    try:
        if hosts.is_leader():
            print(printable(text), flush=True)
    except BrokenPipeError:  # As when an SSH link drops. A run takes this as a request to stop.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        signal.raise_signal(signal.SIGHUP)


@contextmanager
def progress(phase: str, done: int, total: int) -> Iterator[Callable[[int, str], None]]:
    """Yields a function to call after each step, with its number and a status."""
    console = Console()
    columns = (
        TextColumn(phase),
        BarColumn(20),
        MofNCompleteColumn(),
        TextColumn("{task.description}"),
    )
    # The clock starts after the first step, which includes compilation.
    finished_at: deque[float] = deque(maxlen=100)
    last_line = 0.0

    with Progress(
        *columns, console=console, disable=not (console.is_terminal and hosts.is_leader())
    ) as bar:
        task = bar.add_task("compiling", total=total, completed=done)

        def advance(step: int, status: str) -> None:
            nonlocal last_line
            now = time.monotonic()
            finished_at.append(now)
            if len(finished_at) > 1:
                step_seconds = (now - finished_at[0]) / (len(finished_at) - 1)
                status += f", {timedelta(seconds=round(step_seconds * (total - step)))} left"
            bar.update(task, completed=step, description=status)
            if bar.disable and (step == total or now - last_line >= _SECONDS_BETWEEN_LINES):
                say(f"{phase} {step}/{total}: {status}")
                last_line = now

        yield advance

"""Runs one command under a time limit, showing its output and keeping the end of it."""

import os
import signal
import subprocess
import sys
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from threading import Thread
from typing import NamedTuple

from vagen_jax.benchmarks.gpu_check.parts import CHECKOUT

_KEPT_LINES = 60
_SECONDS_TO_DRAIN = 5


class Ending(NamedTuple):
    status: str  # "passed", "failed", "crashed", "timed out" or "interrupted".
    exit_status: int
    last_lines: list[str]


def run_within(seconds: float, command: Sequence[str], environment: Mapping[str, str]) -> Ending:
    """Whatever the command has started ends with it, so that nothing is left holding the card."""
    process = subprocess.Popen(
        command,
        cwd=CHECKOUT,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        process_group=0,
    )
    lines: deque[str] = deque(maxlen=_KEPT_LINES)
    reader = Thread(target=_echo, args=(process.stdout, lines), daemon=True)
    reader.start()
    try:
        code = process.wait(seconds)
        status = "passed" if code == 0 else "failed" if code > 0 else "crashed"
    except subprocess.TimeoutExpired:
        status = "timed out"
    except KeyboardInterrupt:
        status = "interrupted"
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    reader.join(_SECONDS_TO_DRAIN)
    return Ending(status, process.wait(), list(lines))


def _echo(output: Iterable[str], lines: deque[str]) -> None:
    for line in output:
        lines.append(line.rstrip())
        with suppress(OSError):  # A part goes on if the terminal has gone.
            sys.stdout.write(line)
            sys.stdout.flush()

"""Runs one part in a process of its own, under a time limit."""

import json
import os
import pkgutil
import signal
import subprocess
import sys
from collections import deque
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from threading import Thread
from typing import NamedTuple

from vagen_jax.benchmarks.gpu_check.parts import CHECKOUT, PARTS, size_in_use
from vagen_jax.benchmarks.gpu_check.report import Report
from vagen_jax.runtime import cluster
from vagen_jax.runtime.verification.check import Check

_KEPT_LINES = 60
_SECONDS_TO_DRAIN = 5


class Ending(NamedTuple):
    """How a part's process ended."""

    status: str  # "passed", "failed", "crashed", "timed out" or "interrupted".
    exit_status: int
    last_lines: list[str]


def run_worker(name: str, report: Report, seconds: float, environment: Mapping[str, str]) -> Ending:
    """Runs a part, shows its output, and keeps the end of it.

    Whatever the part has started ends with it, so that nothing is left holding the card.
    """
    process = subprocess.Popen(
        [sys.executable, "-m", __name__, name, PARTS[name].function, str(report.file)],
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


def _work(name: str, function: str, report_file: str) -> int:
    """Puts each check and figure in the report as soon as it comes. Returns 1 if a check failed."""
    cluster.join()  # Gives JAX the share of the card's memory that training gives it.
    size, has_failed = size_in_use(), False
    report = Report(Path(report_file), size.is_rehearsal)
    for found in pkgutil.resolve_name(function)(size):
        with report.edited() as content:
            if isinstance(found, Check):
                content["parts"][name]["checks"].append(found._asdict())
                has_failed |= found.passed is False
            else:
                # JSON has no NaN, so such a figure is written as text.
                found = json.loads(json.dumps(found), parse_constant=str)
                content["parts"][name]["figures"] |= found
        print(found)
    return int(has_failed)


if __name__ == "__main__":
    raise SystemExit(_work(*sys.argv[1:]))

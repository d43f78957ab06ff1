"""The parts that run `tests/gpu`. This is also the pytest plugin that reports on each test."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence

import pytest

from vagen_jax.benchmarks.gpu_check.parts import Size
from vagen_jax.runtime.verification.check import Check

_PIPE_VARIABLE = "VAGEN_OUTCOMES_PIPE"
_WORKER_VARIABLE = "PYTEST_XDIST_WORKER"  # A worker's reports reach the main process anyway.
_SIDE_BY_SIDE = "--numprocesses=auto", "--maxprocesses=8"


def run_families(size: Size) -> Iterator[Check]:
    """Runs several tests at once, since their models are small and they mostly compile."""
    only_some = ["-k", "moe or host or generate"] if size.is_rehearsal else []
    return run_tests(size, "tests/gpu/test_families.py", [*_SIDE_BY_SIDE, *only_some])


def run_tests(
    size: Size, path: str = "tests/gpu/test_gpu.py", options: Sequence[str] = ()
) -> Iterator[Check]:
    """Yields each test's outcome. The tests find the size for themselves, in the environment."""
    reading, writing = os.pipe()
    # The suite's own settings would keep JAX to the CPU.
    command = [sys.executable, "-m", "pytest", "--noconftest", "-p", __name__, path, *options]
    environment = os.environ | {_PIPE_VARIABLE: str(writing), _WORKER_VARIABLE: ""}
    with subprocess.Popen(command, env=environment, pass_fds=[writing]) as runner:
        os.close(writing)
        with open(reading, encoding="utf-8") as outcomes:
            yield from (Check(*json.loads(line)) for line in outcomes)
    yield Check("pytest", runner.returncode == 0, f"exit status {runner.returncode}")


def pytest_runtest_logreport(report: pytest.TestReport) -> None:
    """Sends an outcome down the pipe at once, so that a later crash does not lose it."""
    if os.environ[_WORKER_VARIABLE]:
        return
    if report.when == "call" or not report.passed:  # A skipped test has shown nothing.
        said = [f"{name} {value}" for name, value in report.user_properties]
        said += [line for line in report.longreprtext.splitlines() if line.startswith("E ")]
        detail = "; ".join([f"{report.outcome} in {report.duration:.0f} s", *said])
        check = Check(report.nodeid.partition("::")[2], report.passed, detail)
        with open(int(os.environ[_PIPE_VARIABLE]), "w", encoding="utf-8", closefd=False) as pipe:
            print(json.dumps(check), file=pipe)

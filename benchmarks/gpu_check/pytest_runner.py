"""Runs the GPU tests, and sends each outcome down a pipe at once, so that a crash loses none."""

import json
import sys
from typing import TextIO

import pytest

from vagen_jax.runtime.verification.check import Check


class _Sender:
    def __init__(self, pipe: TextIO) -> None:
        self._pipe = pipe

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "call" or not report.passed:  # A skipped test has shown nothing.
            said = [f"{name} {value}" for name, value in report.user_properties]
            said += [line for line in report.longreprtext.splitlines() if line.startswith("E ")]
            detail = "; ".join([f"{report.outcome} in {report.duration:.0f} s", *said])
            check = Check(report.nodeid.partition("::")[2], report.passed, detail)
            print(json.dumps(check), file=self._pipe, flush=True)


if __name__ == "__main__":
    with open(int(sys.argv[1]), "w", encoding="utf-8") as pipe:
        # The suite's own settings would keep JAX to the CPU.
        raise SystemExit(pytest.main(["--noconftest", *sys.argv[2:]], plugins=[_Sender(pipe)]))

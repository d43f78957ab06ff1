"""The process of one part. It puts each check and figure in the report as soon as it has it."""

import json
import pkgutil
import sys
from pathlib import Path

from vagen_jax.benchmarks.gpu_check.report import Report
from vagen_jax.benchmarks.gpu_check.sizes import size_in_use
from vagen_jax.runtime import cluster
from vagen_jax.runtime.verification.check import Check


def work(name: str, function: str, report_file: str) -> int:
    """Returns 1 if a check failed."""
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
    raise SystemExit(work(*sys.argv[1:]))

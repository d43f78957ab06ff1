"""Runs the chosen parts one after another, each in a process of its own, and reports on them."""

import argparse
import json
import math
import os
import signal
import sys
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from vagen_jax.benchmarks.gpu_check import machine
from vagen_jax.benchmarks.gpu_check.parts import CHECKOUT, PARTS, REHEARSAL_VARIABLE, Part
from vagen_jax.benchmarks.gpu_check.report import Report
from vagen_jax.benchmarks.gpu_check.worker import run_worker
from vagen_jax.errors import InputError, unknown_name

_SECONDS_FOR_A_PART = 475


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns the exit status: 0, or 1 if a part did not pass, or 2 if none could start."""
    options = _parse(arguments)
    # A scheduler's signal is then handled like Ctrl-C: the part ends, and the report says so.
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        names = _chosen(options.parts)
        default = Path("gpu-rehearsal.json" if options.rehearsal else "gpu-report.json")
        report = Report((options.report or default).absolute(), options.rehearsal)
        origin = _look_at_machine(names, options, report)
        statuses = []
        for name in names:
            statuses.append(_run_part(name, origin, options, report))
            if statuses[-1] == "interrupted":
                break
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    finally:
        signal.signal(signal.SIGTERM, before)
    content = report.read()
    headline = {key: content[key] for key in ("note", "card", "summary") if key in content}
    print(json.dumps(headline, indent=2), f"The report is {report.file}", sep="\n")
    return int(set(statuses) != {"passed"})


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog=f"python -m {__package__}", description=__doc__)
    parser.add_argument("--parts", default="", help=f"some of {','.join(PARTS)} (default: all)")
    parser.add_argument("--report", type=Path, help="a report that exists is added to")
    parser.add_argument("--rehearsal", action="store_true", help="on the CPU, with small models")
    parser.add_argument(
        "--seconds", type=float, default=_SECONDS_FOR_A_PART, help="each part's time limit"
    )
    parser.add_argument("--commit", help="to record, where the checkout has no history")
    options = parser.parse_args(arguments)
    if not 0 < options.seconds < math.inf:
        parser.error("--seconds should be a number above 0")
    return options


def _chosen(text: str) -> list[str]:
    names = text.replace(",", " ").split()
    for name in names:
        if name not in PARTS:
            raise unknown_name("part", name, PARTS)
    return list(dict.fromkeys(names or PARTS))


def _look_at_machine(
    names: Sequence[str], options: argparse.Namespace, report: Report
) -> dict[str, Any]:
    """Returns the card and the commit. If no part can start, the report says why."""
    installed = machine.versions()
    origin = {"card": None, "commit": options.commit or machine.commit()}
    with report.edited() as content:
        content |= origin | {"card": content.get("card"), "versions": installed, "error": None}
    try:
        machine.check_packages(names, installed)
        origin["card"] = machine.card_name(_environment(PARTS["tests"], options.rehearsal))
        if origin["card"] == "cpu" and not options.rehearsal:
            raise InputError("JAX sees no GPU; make gpu REHEARSAL=1 runs without one")
    except InputError as error:
        with report.edited() as content:
            content["error"] = str(error)
        raise
    with report.edited() as content:
        content |= origin
    return origin


def _run_part(
    name: str, origin: dict[str, Any], options: argparse.Namespace, report: Report
) -> str:
    """Returns the part's status. It adds its own results as it goes, so a crash loses none."""
    print(f"== {name}", flush=True)
    started, began = datetime.now(UTC).isoformat(timespec="seconds"), time.monotonic()
    with report.edited() as content:
        blank = {"status": "unfinished", "started": started, "checks": [], "figures": {}}
        content["parts"][name] = origin | blank
    ending = run_worker(name, report, options.seconds, _environment(PARTS[name], options.rehearsal))
    seconds = round(time.monotonic() - began, 1)
    with report.edited() as content:
        content["parts"][name] |= {"status": ending.status, "seconds": seconds}
        if ending.status != "passed":
            content["parts"][name] |= ending._asdict()
    print(f"== {name}: {ending.status} after {seconds:.0f} s", flush=True)
    return ending.status


def _environment(part: Part, is_rehearsal: bool) -> dict[str, str]:
    """Gives a part one device, a cache that all parts share, and no reason to use a network."""
    first_card = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0]
    defaults = {"JAX_COMPILATION_CACHE_DIR": str(CHECKOUT / ".gpu_cache")}
    if not part.is_timed:
        defaults["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("VAGEN_")}
    fixed = {
        REHEARSAL_VARIABLE: "1" * is_rehearsal,
        "CUDA_VISIBLE_DEVICES": "" if is_rehearsal else first_card,
        "JAX_PLATFORMS": "cuda,cpu" if part.jax_uses_gpu and not is_rehearsal else "cpu",
        "JAX_NUM_CPU_DEVICES": "1",
        "HF_HUB_OFFLINE": "1",
        "HF_HUB_DISABLE_PROGRESS_BARS": "1",
        "PYTHONUNBUFFERED": "1",
        "PYTHONFAULTHANDLER": "1",
    }
    return defaults | inherited | fixed

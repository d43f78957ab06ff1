"""Times a piece of work, and reports the figures."""

import json
import os
import statistics
import time
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

from rich.console import Console
from rich.table import Table

from vagen_jax.errors import InputError

_REPEATS = 5


@dataclass(frozen=True)
class Row:
    name: str
    ours: float
    unit: str
    peer: float | None = None
    peer_name: str | None = None

    @property
    def ratio(self) -> float | None:
        return None if self.peer is None else self.ours / self.peer


def rate(work: Callable[[], object], items: int, seconds: float) -> float:
    """Items per second: the median of several timings, after one call to warm up."""
    work()
    rates = []
    for _ in range(_REPEATS):
        calls, began = 0, time.perf_counter()
        while not calls or time.perf_counter() - began < seconds / _REPEATS:
            work()
            calls += 1
        rates.append(calls * items / (time.perf_counter() - began))
    return statistics.median(rates)


def check_writable(json_file: Path | None) -> None:
    if json_file is not None and (json_file.is_dir() or not os.access(json_file.parent, os.W_OK)):
        raise InputError(f"--json {json_file} is not a file in a writable folder")


def report(rows: Iterable[Row], json_file: Path | None) -> None:
    check_writable(json_file)
    measured = list(rows)
    table = Table("work", "ours", "peer", "unit", "ratio")
    for row in measured:
        peer = "" if row.peer is None else f"{_figure(row.peer)} ({row.peer_name})"
        ratio = "" if row.ratio is None else f"{row.ratio:.3g}"
        table.add_row(row.name, _figure(row.ours), peer, row.unit, ratio)
    Console(width=120).print(table)
    if json_file is not None:
        records = [asdict(row) | {"ratio": row.ratio} for row in measured]
        json_file.write_text(json.dumps(records, indent=2) + "\n")


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"

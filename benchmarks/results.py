"""Reports a benchmark's figures, as a table and as JSON."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from rich.console import Console
from rich.table import Table

from vagen_jax.benchmarks.timing import Timing
from vagen_jax.runs.files import check_replaceable


class Row(NamedTuple):
    """One measurement, with the peer's if there is one."""

    name: str
    ours: Timing
    unit: str
    peer: Timing | None = None
    peer_name: str | None = None

    @property
    def ratio(self) -> float | None:
        return None if self.peer is None else self.ours.median / self.peer.median

    def record(self) -> dict[str, Any]:
        """Returns the row as `--json` writes it."""
        ours, peer = self.ours, self.peer
        return {
            "name": self.name,
            "ours": ours.median,
            "peer": peer and peer.median,
            "peer_name": peer and self.peer_name,
            "unit": self.unit,
            "ratio": self.ratio,
            "ours_detail": ours._asdict(),
            "peer_detail": peer and peer._asdict(),
        }


def report(rows: Iterable[Row], json_file: Path | None) -> None:
    """Prints the rows. The file is rewritten after each, since the next may take many minutes."""
    check_replaceable("--json", json_file, ("unit", "ours"))
    table, records = Table("work", "unit", "ours", "peer", "ratio", show_lines=True), []
    for row in rows:
        peer = "" if row.peer is None else f"{row.peer_name}\n{_cell(row.peer)}"
        ratio = "" if row.ratio is None else _figure(row.ratio)
        table.add_row(row.name, row.unit, _cell(row.ours), peer, ratio)
        records.append(row.record())
        if json_file is not None:
            json_file.write_text(json.dumps(records, indent=2) + "\n")
    Console(width=140).print(table)


def _cell(timing: Timing) -> str:
    spread = f" ({_figure(timing.low)} to {_figure(timing.high)})" * (timing.low < timing.high)
    costs = {"s compiling": timing.compile_seconds, "GiB at peak": timing.peak_gib}
    beside = ", ".join(f"{amount:.1f} {unit}" for unit, amount in costs.items() if amount)
    return f"{_figure(timing.median)}{spread}\n{beside}".strip()


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"

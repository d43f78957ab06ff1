"""The JSON report. It is whole on disk at every moment, and several processes may add to it."""

import fcntl
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from vagen_jax.benchmarks.gpu_check.parts import PARTS
from vagen_jax.errors import InputError
from vagen_jax.runs.files import check_writable, write_atomically

_MOST_STEP_SECONDS = 15.0  # On an H100.
_MOST_TOKEN_TIME_OVER_LIMIT = 2.0
_REHEARSAL_NOTE = (
    "This is a rehearsal, on a CPU and with small models. It shows that the code runs, and none "
    "of its figures says anything about a GPU."
)


class Report:
    """The report's file, which is read anew for every change."""

    def __init__(self, file: Path, is_rehearsal: bool) -> None:
        check_writable("the report", file)
        self.file, self._is_rehearsal = file, is_rehearsal

    def read(self) -> dict[str, Any]:
        """Returns the content. Raises for any file but a report of this kind, to spare it."""
        if not self.file.exists():
            note = {"note": _REHEARSAL_NOTE} if self._is_rehearsal else {}
            return {"rehearsal": self._is_rehearsal, **note}
        try:
            content = json.loads(self.file.read_bytes())
            if content["rehearsal"] is self._is_rehearsal and isinstance(content["parts"], dict):
                return content
        except (ValueError, KeyError, TypeError):
            pass
        kind = "a rehearsal" if self._is_rehearsal else "a GPU"
        raise InputError(f"{self.file} is not the report of {kind}; remove it or name another")

    @contextmanager
    def edited(self) -> Iterator[dict[str, Any]]:
        """Yields the content, and then writes it back with a fresh summary."""
        folder = os.open(self.file.parent, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)  # Not the file, which each write replaces.
            content = self.read()
            content.setdefault("parts", {})
            yield content
            parts = content.pop("parts")
            content |= {"summary": _summary(parts, self._is_rehearsal), "parts": parts}
            write_atomically(self.file, json.dumps(content, indent=2, allow_nan=False) + "\n")
        finally:
            os.close(folder)


def _summary(parts: Mapping[str, Any], is_rehearsal: bool) -> dict[str, Any]:
    """Returns each part's status, and the headline figures beside their targets.

    A figure counts only if its part passed, and two are combined only if they share a card.
    """
    status = {name: parts.get(name, {}).get("status", "not run") for name in PARTS}
    passed = {name: parts[name] for name in PARTS if status[name] == "passed"}
    summary: dict[str, Any] = {"status": status, "all_passed": len(passed) == len(PARTS)}

    def target(value: float, most: float) -> dict[str, Any]:
        return {"value": value, "target": most, "met": None if is_rehearsal else value <= most}

    if "rollout" in passed:
        figures = passed["rollout"]["figures"]
        summary["ms_per_token"] = figures["ms_per_token"]
        over = figures["ms_per_token"] / figures["memory_limit_ms_per_token"]
        summary["token_time_over_memory_limit"] = target(over, _MOST_TOKEN_TIME_OVER_LIMIT)
    if "step" in passed:
        card, figures = passed["step"]["card"], passed["step"]["figures"]
        beside = {name: part["figures"] for name, part in passed.items() if part["card"] == card}
        seconds = figures["step_seconds"]["median"]
        judging = beside["judge"]["judge_seconds"]["median"] if "judge" in beside else 0.0
        summary["step_seconds"] = target(seconds + judging, _MOST_STEP_SECONDS)
        summary["step_includes_judge"] = "judge" in beside
        summary |= {name: figures[name] for name in ("work", "mfu", "peak_memory_gib")}
        if "peer" in beside and beside["peer"]["work"] == figures["work"]:
            summary["times_as_fast_as_pytorch"] = beside["peer"]["step_seconds"]["median"] / seconds
    return summary

"""The JSON report. It is whole on disk at every moment, and several processes may add to it."""

import fcntl
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from vagen_jax.benchmarks.gpu_check.summary import summarise
from vagen_jax.errors import InputError
from vagen_jax.runs.files import check_writable, write_atomically

_REHEARSAL_NOTE = (
    "This is a rehearsal, on a CPU and with small models. It shows that the code runs, and none "
    "of its figures says anything about a GPU."
)


class Report:
    def __init__(self, file: Path, is_rehearsal: bool) -> None:
        check_writable("the report", file)
        self.file, self._is_rehearsal = file, is_rehearsal

    def read(self) -> dict[str, Any]:
        """Refuses any file but a report of the same kind, which would otherwise be overwritten."""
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
            content |= {"summary": summarise(parts, self._is_rehearsal), "parts": parts}
            write_atomically(self.file, json.dumps(content, indent=2, allow_nan=False) + "\n")
        finally:
            os.close(folder)

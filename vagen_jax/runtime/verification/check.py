"""The outcome of one check."""

from typing import Any, NamedTuple


class Check(NamedTuple):
    name: str
    passed: bool | None  # None if it could not be made.
    detail: str

    def __str__(self) -> str:
        word = {True: "ok", False: "FAILED", None: "skipped"}[self.passed]
        return f"{word}: {self.name}: {self.detail}"


Finding = Check | dict[str, Any]
"""A check, or some figures by name."""

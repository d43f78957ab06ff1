"""What `verify` and `make gpu` report. It imports only the standard library."""

from typing import Any, NamedTuple


class Check(NamedTuple):
    """The outcome of one check."""

    name: str
    passed: bool | None  # None if it could not be made.
    detail: str

    def __str__(self) -> str:
        word = {True: "ok", False: "FAILED", None: "skipped"}[self.passed]
        return f"{word}: {self.name}: {self.detail}"


Finding = Check | dict[str, Any]
"""A check, or some figures by name."""

"""Our own exceptions, which the command line reports without a traceback."""

import difflib
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

_LONGEST_CAUSE = 300


class InputError(ValueError):
    """Something the user supplied is wrong, and the message says how to mend it."""


class TrainingError(RuntimeError):
    """A run cannot go on. Its last healthy checkpoint is left as it was."""


class EnvironmentsFailed(TrainingError):
    """So many of a batch's environments failed that the rest are no fair sample."""

    def __init__(self, message: str, histories: Sequence[Any] = ()) -> None:
        super().__init__(message)
        self.histories = histories


class TooFewEpisodes(EnvironmentsFailed):
    """Environments failed through no fault of the policy's, so other levels may serve instead."""


class StepFailed(TrainingError):
    """A step learnt nothing, since its gradient was not to be trusted.

    It keeps the step's `metrics` and `batch`.
    """

    def __init__(self, message: str, metrics: dict[str, float], batch: Any) -> None:
        super().__init__(message)
        self.metrics, self.batch = metrics, batch


class Stopped(Exception):
    """A run was asked to stop, and has saved its work."""

    def __init__(self, signal: int, what_is_saved: str) -> None:
        super().__init__(f"{what_is_saved}, and the same command resumes from it")
        self.signal = signal


def first_line(error: BaseException) -> str:
    """Returns the start of a library's message, which may run to pages."""
    return str(error).strip().partition("\n")[0][:_LONGEST_CAUSE]


def printable(text: str) -> str:
    """Spells out control characters, so that other people's text cannot steer a terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda found: ascii(found[0])[1:-1], text)


def missing_extra(what: str, extra: str) -> InputError:
    return InputError(f"{what} needs more packages; in the checkout, run: pip install '.[{extra}]'")


def unknown_name(kind: str, name: str, known: Iterable[str]) -> InputError:
    """Returns an error that points at the nearest right name."""
    choices = sorted(known)
    nearest = difflib.get_close_matches(name, choices, n=1, cutoff=0.5)
    hint = f"did you mean '{nearest[0]}'?" if nearest else f"choose from {', '.join(choices)}"
    return InputError(f"unknown {kind} '{name}'; {hint}")


def listed(failures: Mapping[str, int]) -> str:
    """Lists causes, each with its count."""
    return ", ".join(f"{count} x {cause}" for cause, count in failures.items())

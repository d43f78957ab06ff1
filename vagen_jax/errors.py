"""The two kinds of failure that the command line reports without a traceback."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Something the user supplied is wrong, and the message says how to mend it."""


class TrainingError(RuntimeError):
    """A run cannot go on. Its last healthy checkpoint is left as it was."""


def unknown_name(kind: str, name: str, known: Iterable[str]) -> InputError:
    """An error that points at the nearest right name."""
    choices = sorted(known)
    nearest = difflib.get_close_matches(name, choices, n=1, cutoff=0.5)
    hint = f"did you mean '{nearest[0]}'?" if nearest else f"choose from {', '.join(choices)}"
    return InputError(f"unknown {kind} '{name}'; {hint}")

"""Observation text as a template with typed slots, so that a device can fill it in."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from flax import struct
from jaxtyping import ArrayLike, Int


@dataclass(frozen=True)
class Choice:
    """A slot for one of several texts. Its value is the index."""

    options: tuple[str, ...]

    def alternatives(self) -> list[tuple[str, ...]]:
        return [self.options]


@dataclass(frozen=True)
class Integer:
    """A slot for a number from `low` to `high`.

    It includes `lead`, the text before the number, which a tokenizer may merge with it.
    """

    high: int
    low: int = 0
    lead: str = " "

    def alternatives(self) -> list[tuple[str, ...]]:
        return [_numbers(self)]


@cache
def _numbers(slot: Integer) -> tuple[str, ...]:
    return tuple(f"{slot.lead}{number}" for number in range(slot.low, slot.high + 1))


@dataclass(frozen=True)
class Grid:
    """A slot for a board. Its value is a [rows, columns] array of indices into `symbols`."""

    shape: tuple[int, int]
    symbols: tuple[str, ...]

    def alternatives(self) -> list[tuple[str, ...]]:
        rows, columns = self.shape
        inner = tuple(f" {symbol}" for symbol in self.symbols)
        # Tokenizers merge punctuation with the line end after it, so the last cell owns it.
        # The last row has none, since some chat templates would trim it.
        last = tuple(f"{cell}\n" for cell in inner)
        return ([inner] * (columns - 1) + [last]) * (rows - 1) + [inner] * columns


Slot = Choice | Integer | Grid
Template = Sequence[str | Slot]


@struct.dataclass
class Filled:
    """A text template with the values of its slots. The values may be traced arrays.

    Example:
        Filled(("Turn", Integer(9), ":"), [3]).text() == "Turn 3:"
    """

    template: tuple[str | Slot, ...] = struct.field(pytree_node=False)
    values: Sequence[Any]  # One for each slot.

    def picks(self) -> list[Int[ArrayLike, "..."]]:
        """Returns each part's index into its alternatives. A grid has one for each cell."""
        values = iter(self.values)
        return [
            0 if isinstance(part, str) else 1 * next(values) - getattr(part, "low", 0)
            for part in self.template
        ]

    def text(self) -> str:
        """Returns the text as a string. Runs on the host."""
        chosen = (pick for own in self.picks() for pick in np.ravel(own))
        pieces = zip(alternatives(self.template), chosen, strict=True)
        return "".join(texts[pick] for texts, pick in pieces)


def alternatives(template: Template) -> list[tuple[str, ...]]:
    """Returns the texts that each piece of a template may be. A grid is one piece per cell."""
    parts = ([(part,)] if isinstance(part, str) else part.alternatives() for part in template)
    return [texts for part in parts for texts in part]

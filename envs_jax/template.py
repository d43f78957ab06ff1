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
    """One of several texts; the value is its index."""

    options: tuple[str, ...]

    def alternatives(self) -> list[tuple[str, ...]]:
        return [self.options]


@dataclass(frozen=True)
class Integer:
    """A number from `low` to `high`. It owns what leads up to it, which a tokenizer may merge."""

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
    """One symbol per cell; the value is a [rows, columns] array of indices into `symbols`."""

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
    template: tuple[str | Slot, ...] = struct.field(pytree_node=False)
    values: Sequence[Any]  # One for each slot.

    def picks(self) -> list[Int[ArrayLike, "..."]]:
        """For each part, the index of its text, or of its pieces' texts."""
        values = iter(self.values)
        return [
            0 if isinstance(part, str) else 1 * next(values) - getattr(part, "low", 0)
            for part in self.template
        ]

    def text(self) -> str:
        chosen = (pick for own in self.picks() for pick in np.ravel(own))
        pieces = zip(alternatives(self.template), chosen, strict=True)
        return "".join(texts[pick] for texts, pick in pieces)


def alternatives(template: Template) -> list[tuple[str, ...]]:
    """The texts that each piece may be. A slot may be several pieces."""
    parts = ([(part,)] if isinstance(part, str) else part.alternatives() for part in template)
    return [texts for part in parts for texts in part]

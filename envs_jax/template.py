"""Observation text as a template with typed slots, so that a device can fill it in."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import ArrayLike


@dataclass(frozen=True)
class Choice:
    """One of several texts; the value is its index."""

    options: tuple[str, ...]

    def alternatives(self) -> list[tuple[str, ...]]:
        return [self.options]


@dataclass(frozen=True)
class Integer:
    """A number from 0 to `high`. It owns its leading space, as a tokenizer's words do."""

    high: int

    def alternatives(self) -> list[tuple[str, ...]]:
        return [tuple(f" {number}" for number in range(self.high + 1))]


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


def fill(template: Template, values: Sequence[ArrayLike]) -> str:
    """The text of a template, given one value per slot."""
    remaining = iter(values)
    pieces = []
    for part in template:
        if isinstance(part, str):
            pieces.append(part)
        else:
            picks = np.ravel(next(remaining))
            pieces += [texts[pick] for texts, pick in zip(part.alternatives(), picks, strict=True)]
    return "".join(pieces)

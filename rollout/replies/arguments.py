"""Parses an action's arguments one byte at a time: numbers in brackets, split by commas.

A number has an optional sign and decimal part, and is rounded, with halves away from zero. The
parser's state (`Call`) holds only the number's shape, which keeps the transition table small.
Its value is built up beside that, in `Numbers`.
"""

from enum import IntEnum, auto
from typing import Any, NamedTuple

LARGEST = 99_999  # Anything larger reads as this.
SYMBOLS = b"()+-,.0123456789"


class Part(IntEnum):
    """The part of a number that the last byte belonged to."""

    BEFORE = 0
    PLUS = auto()
    MINUS = auto()
    WHOLE = auto()
    BARE_POINT = auto()  # With no digit before it.
    POINT = auto()
    TENTHS = auto()
    FRACTION = auto()
    AFTER = auto()


# "0" stands for any digit, and " " for any whitespace.
_UNSIGNED = {b"0": Part.WHOLE, b".": Part.BARE_POINT}
_NEXT_PART = {
    Part.BEFORE: {b" ": Part.BEFORE, b"+": Part.PLUS, b"-": Part.MINUS, **_UNSIGNED},
    Part.PLUS: _UNSIGNED,
    Part.MINUS: _UNSIGNED,
    Part.WHOLE: {b"0": Part.WHOLE, b".": Part.POINT, b" ": Part.AFTER},
    Part.BARE_POINT: {b"0": Part.TENTHS},
    Part.POINT: {b"0": Part.TENTHS, b" ": Part.AFTER},
    Part.TENTHS: {b"0": Part.FRACTION, b" ": Part.AFTER},
    Part.FRACTION: {b"0": Part.FRACTION, b" ": Part.AFTER},
    Part.AFTER: {b" ": Part.AFTER},
}
_COMPLETE = Part.WHOLE, Part.POINT, Part.TENTHS, Part.FRACTION, Part.AFTER


class Call(NamedTuple):
    """The parser's state within an open list of `wanted` arguments."""

    wanted: int
    place: int = 0
    part: Part = Part.BEFORE

    @property
    def may_close(self) -> bool:
        return self.place == self.wanted - 1 and self.part in _COMPLETE

    def step(self, symbol: bytes) -> "Call | None":
        """Returns the state after `symbol`, or None if the symbol has no place here."""
        if symbol == b"," and self.part in _COMPLETE and self.place + 1 < self.wanted:
            return Call(self.wanted, self.place + 1)
        kind = b"0" if symbol.isdigit() else b" " if symbol.isspace() else symbol
        part = _NEXT_PART[self.part].get(kind)
        return None if part is None else self._replace(part=part)


class Numbers(NamedTuple):
    """The values of the arguments so far, in NumPy's arrays or in JAX's."""

    magnitudes: Any
    is_negative: Any

    def after(self, part: Any, is_current: Any, byte: Any) -> "Numbers":
        """Adds a byte, which is that `part` of the argument where `is_current` is true."""
        digit = byte - ord("0")
        appended = (part == Part.WHOLE) * (9 * self.magnitudes + digit)
        rounded_up = (part == Part.TENTHS) * (digit > 4)
        magnitudes = (self.magnitudes + is_current * (appended + rounded_up)).clip(0, LARGEST)
        return Numbers(magnitudes, self.is_negative | (is_current & (part == Part.MINUS)))

    def cleared_if(self, is_over: Any) -> "Numbers":
        return Numbers(self.magnitudes * ~is_over, self.is_negative & ~is_over)

    @property
    def values(self) -> Any:
        return self.magnitudes * (1 - 2 * self.is_negative)

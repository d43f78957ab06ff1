"""Reads an action's arguments one byte at a time: numbers in brackets, split by commas.

A number has an optional sign and decimal part, and is rounded, with halves away from zero. The
state holds only its shape, which keeps the table small. Its value is built from `Mark`s.
"""

from enum import Enum, IntEnum, auto
from typing import Any, NamedTuple

LARGEST = 99_999  # Anything larger reads as this.
SYMBOLS = b"()+-,.0123456789"


class Mark(IntEnum):
    """What a byte adds to its number."""

    NOTHING = 0
    MINUS = 1
    DIGIT = 2
    TENTHS = 3


class _Phase(Enum):
    BEFORE = auto()
    SIGNED = auto()
    WHOLE = auto()
    BARE_POINT = auto()  # With no digit before it.
    POINT = auto()
    FRACTION = auto()
    AFTER = auto()


_ON_DIGIT = {
    **dict.fromkeys((_Phase.BEFORE, _Phase.SIGNED, _Phase.WHOLE), (_Phase.WHOLE, Mark.DIGIT)),
    **dict.fromkeys((_Phase.BARE_POINT, _Phase.POINT), (_Phase.FRACTION, Mark.TENTHS)),
    _Phase.FRACTION: (_Phase.FRACTION, Mark.NOTHING),
}
_COMPLETE = _Phase.WHOLE, _Phase.POINT, _Phase.FRACTION, _Phase.AFTER


class Call(NamedTuple):
    """An argument list that is open."""

    wanted: int
    place: int = 0
    phase: _Phase = _Phase.BEFORE

    @property
    def may_close(self) -> bool:
        return self.place == self.wanted - 1 and self.phase in _COMPLETE

    def step(self, symbol: bytes) -> "tuple[Call, Mark] | None":
        """None if the symbol has no place here."""
        phase, mark = self.phase, Mark.NOTHING
        if symbol.isdigit() and phase in _ON_DIGIT:
            phase, mark = _ON_DIGIT[phase]
        elif symbol in (b"+", b"-") and phase is _Phase.BEFORE:
            phase, mark = _Phase.SIGNED, Mark.MINUS if symbol == b"-" else Mark.NOTHING
        elif symbol == b"." and phase in (_Phase.BEFORE, _Phase.SIGNED, _Phase.WHOLE):
            phase = _Phase.POINT if phase is _Phase.WHOLE else _Phase.BARE_POINT
        elif symbol.isspace() and phase in (_Phase.BEFORE, *_COMPLETE):
            phase = phase if phase is _Phase.BEFORE else _Phase.AFTER
        elif symbol == b"," and phase in _COMPLETE and self.place + 1 < self.wanted:
            return Call(self.wanted, self.place + 1), mark
        else:
            return None
        return self._replace(phase=phase), mark


class Numbers(NamedTuple):
    """The arguments so far, in NumPy's arrays or in JAX's."""

    sizes: Any
    is_negative: Any

    def after(self, mark: Any, is_at: Any, byte: Any) -> "Numbers":
        """`is_at` is true for the argument that the byte is part of."""
        digit = byte - ord("0")
        grown = (mark == Mark.DIGIT) * (9 * self.sizes + digit) + (mark == Mark.TENTHS) * (
            digit > 4
        )
        sizes = (self.sizes + is_at * grown).clip(0, LARGEST)
        return Numbers(sizes, self.is_negative | (is_at & (mark == Mark.MINUS)))

    def cleared_if(self, is_over: Any) -> "Numbers":
        return Numbers(self.sizes * ~is_over, self.is_negative & ~is_over)

    @property
    def values(self) -> Any:
        return self.sizes * (1 - 2 * self.is_negative)

"""Where an object of a grid game is, seen from the player, and the words for it."""

from collections.abc import Iterable
from typing import NamedTuple

VERTICAL = {-1: "above", 0: "same row", 1: "below"}
HORIZONTAL = {-1: "left", 0: "same column", 1: "right"}
# One word for each sign, as in a judge's answer and in VAGEN's list of relations.
ROW_SIGNS = {"above": -1, "same": 0, "below": 1, "unknown": None}
COLUMN_SIGNS = {"left": -1, "same": 0, "right": 1, "unknown": None}
SYNONYMS = {"box": ("crate",), "target": ("goal",), "hole": ("pit",)}
# Read, but never written, since the audit's texts are drawn from `SYNONYMS`.
_OTHER_NAMES = {"target": ("destination", "flag", "gift")}


class Relation(NamedTuple):
    """An object's kind, and the signs of its row and column offsets. None is an unstated sign."""

    kind: str
    vertical: int | None
    horizontal: int | None

    @classmethod
    def at(cls, kind: str, rows: int, columns: int) -> "Relation":
        """Returns the relation of an object that is so many rows down and columns to the right."""
        return cls(kind, (rows > 0) - (rows < 0), (columns > 0) - (columns < 0))


Relations = tuple[Relation, ...]


def kinds_by_name(kinds: Iterable[str]) -> dict[str, str]:
    """Returns the kind that each name stands for, such as "box" for "crate"."""
    return {
        name: kind
        for kind in kinds
        for name in (kind, *SYNONYMS.get(kind, ()), *_OTHER_NAMES.get(kind, ()))
    }

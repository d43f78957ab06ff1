"""Reads a structured description: cells by name, or VAGEN's list of relations."""

import re
from collections.abc import Iterator, Sequence

from vagen_jax.judge.exact.assertions import NOT, asserted
from vagen_jax.judge.exact.relations import Relation, Relations, kinds_by_name

_PLAYER_NAMES = ("player", "agent", "you", "me", "i")
_CELL = r"[(\[]\s*(-?\d{1,6})\s*,\s*(-?\d{1,6})\s*[)\]]"
_ROW_AND_COLUMN = r"\brow\W{0,4}(\d{1,6})\W{1,8}col(?:umn)?\W{0,4}(\d{1,6})"
# A cell that something has left, is not in, or may or may not be in.
_NO_PLACE = re.compile(
    rf"\bfrom {_CELL}(?= to\b)|{_CELL}(?:,? or (?:at )?{_CELL})+"
    rf"|\b(?:{NOT}|no)\b(?:(?!\b(?:and|but|so|from)\b)[a-z ]){{0,30}}{_CELL}"
)
_VERTICAL = {"above": -1, "same": 0, "below": 1}
_HORIZONTAL = {"left": -1, "same": 0, "right": 1}


def read_record(text: str, kinds: Sequence[str]) -> Relations:
    """Patterns, not a JSON parser, since models leave out quotes and write tuples."""
    names = kinds_by_name(kinds)
    return tuple(_listed_relations(text.lower(), names)) or _from_cells(asserted(text), names)


def _listed_relations(text: str, names: dict[str, str]) -> Iterator[Relation]:
    for entry in re.findall(r"\{([^{}]*)\}", text):
        fields = dict(re.findall(r"\b(\w+)[\"']?\s*:\s*[\"']?([a-z]+)", entry))
        if kind := names.get(fields.get("object_id", "")):
            vertical = _VERTICAL.get(fields.get("vertical_relation", ""))
            horizontal = _HORIZONTAL.get(fields.get("horizontal_relation", ""))
            if (vertical, horizontal) != (None, None):
                yield Relation(kind, vertical, horizontal)


def _from_cells(text: str, names: dict[str, str]) -> Relations:
    """A cell belongs to the last name before it. Nothing is placed unless the player has one."""
    name = "|".join([*names, *_PLAYER_NAMES, "wall"])
    pattern = rf"\b(?!is\b)({name})(?:e?s)?(?![a-z])|{_CELL}|{_ROW_AND_COLUMN}"
    owner, cells = "", []
    for word, *numbers in re.findall(pattern, _NO_PLACE.sub(" ", text)):
        owner = word or owner
        if not word:
            row, column = (int(number) for number in numbers if number)
            cells.append((owner, row, column))
    players = {(row, column) for owner, row, column in cells if owner in _PLAYER_NAMES}
    if len(players) != 1:
        return ()
    [(player_row, player_column)] = players
    return tuple(
        Relation.at(names[owner], row - player_row, column - player_column)
        for owner, row, column in cells
        if owner in names
    )

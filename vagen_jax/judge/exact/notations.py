"""Writes and reads the two notations of a grid game that are not prose.

The symbolic one draws the board in the symbols of the game's legend. The structured one is a record
of cells by name, or VAGEN's list of relations.
"""

import json
import re
from collections.abc import Iterator
from functools import lru_cache, partial

import jax
import numpy as np
from jaxtyping import Array, Int

from vagen_jax.envs_jax.game import State
from vagen_jax.envs_jax.grid import GridGame
from vagen_jax.judge.exact.assertions import NOT, asserted
from vagen_jax.judge.exact.relations import COLUMN_SIGNS, ROW_SIGNS, Relation, kinds_by_name
from vagen_jax.judge.facts import Statement

Cell = tuple[int, ...]

PLAYER = "player"
_PLAYER_NAMES = ("player", "agent", "you", "me", "i")
_CELL = r"[(\[]\s*(-?\d{1,6})\s*,\s*(-?\d{1,6})\s*[)\]]"
_ROW_AND_COLUMN = r"\brow\W{0,4}(\d{1,6})\W{1,8}col(?:umn)?\W{0,4}(\d{1,6})"
# A cell that something has left, is not in, or may or may not be in.
_NO_PLACE = re.compile(
    rf"\bfrom {_CELL}(?= to\b)|{_CELL}(?:,? or (?:at )?{_CELL})+"
    rf"|\b(?:{NOT}|no)\b(?:(?!\b(?:and|but|so|from)\b)[a-z ]){{0,30}}{_CELL}"
)


def symbol_rows(env: GridGame, state: State) -> list[str]:
    """Returns the rows of the board, drawn in the symbols of the game's legend."""
    return ["".join(row) for row in np.array(list(env.legend))[np.asarray(_tiles(env, state))]]


def coordinates(
    env: GridGame, state: State, offsets: dict[str, list[Cell]]
) -> tuple[Cell, dict[str, list[Cell]]]:
    """Returns the player's cell, and the cells at `offsets` from it."""
    row, column = divmod(int(state.player), _tiles(env, state).shape[1])
    return (row, column), {
        kind: [(row + r, column + c) for r, c in each] for kind, each in offsets.items()
    }


def write_record(player: Cell, cells: dict[str, list[Cell]]) -> str:
    """Returns a structured description: the cells of the player and of each kind, as JSON."""
    return json.dumps({PLAYER: player, **cells})


@partial(jax.jit, static_argnums=0)
def _tiles(env: GridGame, state: State) -> Int[Array, "rows columns"]:
    return env.tiles(state)


@lru_cache(maxsize=64)
def symbol_contents(env: GridGame) -> dict[str, tuple[str, ...]]:
    """Returns what each symbol of the legend shows: the player, kinds of object, or nothing."""
    names = {"you": PLAYER} | {kind: kind for kind in env.object_weights}
    return {
        symbol: tuple(names[word] for word in meaning.split() if word in names)
        for symbol, meaning in env.legend.items()
    }


def read_board(text: str, env: GridGame) -> Statement:
    """Returns the relations in a drawn board, or none unless it shows exactly one player."""
    contents = symbol_contents(env)
    rows = _board_rows(text, "".join(contents))
    cells = [
        (name, row, column)
        for row, symbols in enumerate(rows)
        for column, symbol in enumerate(symbols)
        for name in contents[symbol]
    ]
    return _seen_from_player(cells) if len(rows) > 1 else ()


def _board_rows(text: str, symbols: str) -> list[str]:
    """Returns the rows, which end at line breaks, slashes or brackets, or else at spaces."""
    lines = re.split(r"\n|\\n|[/;\]]", text)
    # A label, as in "Row 1:", is no part of the row.
    cells = [re.sub(r"[\s,|'\"`\[.]", "", line.rpartition(":")[2]) for line in lines]
    rows = [row for row in cells if len(row) > 1 and set(row) <= set(symbols)]
    if len(rows) > 1:
        return rows
    words = re.split(r"[\s,|'\"`:.]+", text)
    return [word for word in words if len(word) > 1 and set(word) <= set(symbols)]


def read_record(text: str, env: GridGame) -> Statement:
    """Returns the relations in a structured description.

    It uses patterns and no JSON parser, since models leave out quotes and write tuples.
    """
    names = kinds_by_name(env.object_weights)
    return tuple(_listed_relations(text.lower(), names)) or _cell_relations(asserted(text), names)


def _listed_relations(text: str, names: dict[str, str]) -> Iterator[Relation]:
    """Yields the entries of VAGEN's JSON list of relations."""
    for entry in re.findall(r"\{([^{}]*)\}", text):
        fields = dict(re.findall(r"\b(\w+)[\"']?\s*:\s*[\"']?([a-z]+)", entry))
        if kind := names.get(fields.get("object_id", "")):
            vertical = ROW_SIGNS.get(fields.get("vertical_relation", ""))
            horizontal = COLUMN_SIGNS.get(fields.get("horizontal_relation", ""))
            if (vertical, horizontal) != (None, None):
                yield Relation(kind, vertical, horizontal)


def _cell_relations(text: str, names: dict[str, str]) -> Statement:
    """Returns the relations that cells give. A cell belongs to the last name before it."""
    name = "|".join([*names, *_PLAYER_NAMES, "wall"])
    pattern = rf"\b(?!is\b)({name})(?:e?s)?(?![a-z])|{_CELL}|{_ROW_AND_COLUMN}"
    owner, cells = "", []
    for word, *numbers in re.findall(pattern, _NO_PLACE.sub(" ", text)):
        owner = word or owner
        if not word:
            row, column = (int(number) for number in numbers if number)
            cells.append((PLAYER if owner in _PLAYER_NAMES else names.get(owner, ""), row, column))
    return _seen_from_player(cells)


def _seen_from_player(cells: list[tuple[str, int, int]]) -> Statement:
    """Returns the relations of the objects in these cells, if the player is in exactly one."""
    players = {(row, column) for kind, row, column in cells if kind == PLAYER}
    if len(players) != 1:
        return ()
    [(player_row, player_column)] = players
    return tuple(
        Relation.at(kind, row - player_row, column - player_column)
        for kind, row, column in cells
        if kind and kind != PLAYER
    )

"""Reads a symbolic description: the board, drawn in the symbols of the game's legend."""

import re
from functools import lru_cache

from vagen_jax.envs_jax.grid import GridEnv
from vagen_jax.judge.exact.relations import Relation, Relations

PLAYER = "player"


@lru_cache(maxsize=64)
def symbol_contents(env: GridEnv) -> dict[str, tuple[str, ...]]:
    """The player and the kinds of object that each symbol shows."""
    names = {"you": PLAYER} | {kind: kind for kind in env.object_weights}
    return {
        symbol: tuple(names[word] for word in meaning.split() if word in names)
        for symbol, meaning in env.legend.items()
    }


def read_grid(text: str, env: GridEnv) -> Relations:
    """A grid places nothing unless it shows exactly one player."""
    contents = symbol_contents(env)
    rows = _rows(text, "".join(contents))
    things = [
        (name, row, column)
        for row, symbols in enumerate(rows)
        for column, symbol in enumerate(symbols)
        for name in contents[symbol]
    ]
    players = [(row, column) for name, row, column in things if name == PLAYER]
    if len(rows) < 2 or len(players) != 1:
        return ()
    return tuple(
        Relation.at(name, row - players[0][0], column - players[0][1])
        for name, row, column in things
        if name != PLAYER
    )


def _rows(text: str, symbols: str) -> list[str]:
    """Rows end at line breaks, slashes or brackets; on a single line, at spaces."""
    lines = re.split(r"\n|\\n|[/;\]]", text)
    # A label, as in "Row 1:", is no part of the row.
    cells = [re.sub(r"[\s,|'\"`\[.]", "", line.rpartition(":")[2]) for line in lines]
    rows = [row for row in cells if len(row) > 1 and set(row) <= set(symbols)]
    if len(rows) > 1:
        return rows
    words = re.split(r"[\s,|'\"`:.]+", text)
    return [word for word in words if len(word) > 1 and set(word) <= set(symbols)]

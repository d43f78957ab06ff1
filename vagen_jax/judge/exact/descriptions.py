"""True descriptions of a board, in the notation that the reply format asks for."""

import json
from functools import partial

import jax
import numpy as np
from jaxtyping import Array, Int

from vagen_jax.envs_jax.game import State
from vagen_jax.envs_jax.grid import GridEnv
from vagen_jax.judge.exact.grids import PLAYER
from vagen_jax.judge.exact.relations import Relation, in_words
from vagen_jax.judge.facts import notation_of
from vagen_jax.rollout.formats import Notation

Cell = tuple[int, ...]


def describe(env: GridEnv, state: State, per_kind: int | None = None) -> str:
    """Of the nearest `per_kind` objects of each kind, or of all. A grid always shows all."""
    notation = notation_of(env)
    if notation is Notation.SYMBOLIC:
        return "\n".join(symbol_rows(env, state))
    nearest = {
        kind: sorted(offsets, key=lambda to: abs(to[0]) + abs(to[1]))[:per_kind]
        for kind, offsets in env.objects(state).items()
    }
    if notation is Notation.STRUCTURED:
        return as_record(*coordinates(env, state, nearest))
    return in_words(Relation.at(kind, *to) for kind, offsets in nearest.items() for to in offsets)


def longest_description(env: GridEnv, per_kind: int | None = None) -> str:
    """As long as any that `describe` gives in this environment."""
    notation, (rows, columns) = notation_of(env), env.shape
    counts = {kind: min(most, per_kind or most) for kind, most in env.most_objects.items()}
    if notation is Notation.SYMBOLIC:
        # Unlike neighbours, since a tokenizer merges a run of one symbol.
        symbols = sorted(env.legend, key=lambda symbol: -len(symbol.encode()))
        return "\n".join(["".join((symbols * columns)[:columns])] * rows)
    if notation is Notation.STRUCTURED:
        corner = rows - 1, columns - 1
        return as_record(corner, {kind: [corner] * count for kind, count in counts.items()})
    return in_words(Relation(kind, 0, 0) for kind, count in counts.items() for _ in range(count))


def symbol_rows(env: GridEnv, state: State) -> list[str]:
    return ["".join(row) for row in np.array(list(env.legend))[np.asarray(_tiles(env, state))]]


def coordinates(
    env: GridEnv, state: State, offsets: dict[str, list[Cell]]
) -> tuple[Cell, dict[str, list[Cell]]]:
    """The player's cell, and those at `offsets` from it."""
    row, column = divmod(int(state.player), _tiles(env, state).shape[1])
    return (row, column), {
        kind: [(row + r, column + c) for r, c in each] for kind, each in offsets.items()
    }


def as_record(player: Cell, cells: dict[str, list[Cell]]) -> str:
    return json.dumps({PLAYER: player, **cells})


@partial(jax.jit, static_argnums=0)
def _tiles(env: GridEnv, state: State) -> Int[Array, "rows columns"]:
    return env.tiles(state)

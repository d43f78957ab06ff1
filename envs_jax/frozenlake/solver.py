"""Shortest paths to the goal, as if the ice did not slip."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from vagen_jax.envs_jax.frozenlake.rules import ACTIONS, FrozenLakeState, neighbour
from vagen_jax.envs_jax.game import Solution

UNREACHABLE = 2**20


def distances(holes: Bool[Array, "rows columns"], goal: Int[Array, ""]) -> Int[Array, " cell"]:
    cells = jnp.arange(holes.size)
    neighbours = neighbour(holes.shape, cells[:, None], jnp.arange(len(ACTIONS)))

    def relax(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        known = carry[0]
        nearer = jnp.minimum(known, known[neighbours].min(-1) + 1)
        nearer = jnp.where(jnp.ravel(holes), UNREACHABLE, nearer)
        return nearer, (nearer != known).any()

    start = jnp.where(cells == goal, 0, UNREACHABLE).astype(jnp.int32)
    return jax.lax.while_loop(lambda carry: carry[1], relax, (start, jnp.asarray(True)))[0]


def solve(state: FrozenLakeState, max_moves: int) -> Solution:
    distance = distances(state.holes, state.goal)
    solvable = distance[state.player] <= max_moves

    def descend(cell: Array, _: None) -> tuple[Array, Array]:
        options = neighbour(state.holes.shape, cell, jnp.arange(len(ACTIONS)))
        best = distance[options].argmin()
        going = solvable & (distance[cell] > 0)
        return jnp.where(going, options[best], cell), jnp.where(going, best, -1)

    _, moves = jax.lax.scan(descend, jnp.asarray(state.player), length=max_moves)
    return Solution(moves, jnp.where(solvable, distance[state.player], -1))

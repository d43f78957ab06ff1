"""Shortest distances on a grid of places, for the solvers and level generators."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

UNREACHABLE = 2**20


def distances_to_goal(
    is_goal: Bool[Array, "*place"], best_neighbour: Callable[[Array], Array]
) -> Int[Array, "*place"]:
    """Returns the fewest moves from each place to a goal, or `UNREACHABLE`, by Bellman-Ford.

    Given the distances known so far, `best_neighbour` returns for each place the least of those
    that are one move away from it.
    """

    def relax(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        known = carry[0]
        nearer = jnp.minimum(known, best_neighbour(known) + 1)
        return nearer, (nearer != known).any()

    start = jnp.where(is_goal, 0, UNREACHABLE).astype(jnp.int32)
    return jax.lax.while_loop(lambda carry: carry[1], relax, (start, jnp.asarray(True)))[0]

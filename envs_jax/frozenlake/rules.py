"""FrozenLake's state and moves. Cells are numbered row by row."""

import jax
import jax.numpy as jnp
from flax import struct
from gymnax.environments import environment
from jaxtyping import Array, ArrayLike, Bool, Int, PRNGKeyArray

from vagen_jax.envs_jax.grid import OFFSETS

ACTIONS = ("left", "down", "right", "up")  # Neighbours in this order are perpendicular.


@struct.dataclass
class FrozenLakeState(environment.EnvState):
    holes: Bool[Array, "rows columns"]
    goal: Int[Array, ""]
    player: Int[Array, ""]


def neighbour(
    shape: tuple[int, ...], cell: Int[ArrayLike, "..."], action: Int[ArrayLike, "..."]
) -> Int[Array, "..."]:
    """Where a move leads. Moving into the edge stays put."""
    rows, columns = shape
    offset = jnp.asarray([OFFSETS[name] for name in ACTIONS])[action]
    row, column = jnp.divmod(cell, columns)
    row = jnp.clip(row + offset[..., 0], 0, rows - 1)
    return row * columns + jnp.clip(column + offset[..., 1], 0, columns - 1)


def slip(
    key: PRNGKeyArray, action: Int[ArrayLike, ""], slip_prob: float, is_slippery: bool
) -> Int[Array, ""]:
    """`slip_prob` turns the move sideways first; Gymnasium's rule then applies to the result."""
    chance, side, ice = jax.random.uniform(key, (3,))
    turn = jnp.where(chance < slip_prob, jnp.where(side < 0.5, -1, 1), 0)
    if is_slippery:
        turn += (ice * 3).astype(int) - 1
    return (action + turn) % len(ACTIONS)

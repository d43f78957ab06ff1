"""Sokoban's state and moves. Cells are numbered row by row, and walls enclose the player."""

import jax.numpy as jnp
from flax import struct
from gymnax.environments import environment
from jaxtyping import Array, ArrayLike, Bool, Int

from vagen_jax.envs_jax.grid import OFFSETS

ACTIONS = ("up", "down", "left", "right")


@struct.dataclass
class SokobanState(environment.EnvState):
    walls: Bool[Array, "rows columns"]
    targets: Int[Array, " box"]
    boxes: Int[Array, " box"]
    player: Int[Array, ""]


def cell_steps(columns: int) -> Int[Array, "4"]:
    return jnp.asarray([OFFSETS[name][0] * columns + OFFSETS[name][1] for name in ACTIONS])


def move(state: SokobanState, action: Int[ArrayLike, ""]) -> SokobanState:
    walls = jnp.ravel(state.walls)
    step = cell_steps(state.walls.shape[1])[action]
    ahead, beyond = state.player + step, state.player + 2 * step
    pushed = state.boxes == ahead
    box_is_stuck = pushed.any() & (walls[beyond] | (state.boxes == beyond).any())
    free = ~walls[ahead] & ~box_is_stuck
    return state.replace(
        player=jnp.where(free, ahead, state.player),
        boxes=jnp.where(free & pushed, beyond, state.boxes),
    )


def boxes_on_targets(
    boxes: Int[Array, "... box"], targets: Int[Array, " box"]
) -> Int[Array, "..."]:
    return (boxes[..., None] == targets).sum(axis=(-1, -2))

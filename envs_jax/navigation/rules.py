"""Navigation's state and moves. The room reaches from (0, 0), and lengths are in millimetres."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Int

from vagen_jax.envs_jax.game import GameState
from vagen_jax.envs_jax.navigation.objects import HALF_WIDTH

ACTIONS = (
    *("move_forward", "move_backward", "move_right", "move_left"),
    *("turn_right", "turn_left", "look_up", "look_down"),
)
FORWARD, BACKWARD, RIGHT, LEFT, TURN_RIGHT, TURN_LEFT, LOOK_UP, LOOK_DOWN = range(8)
HEADINGS = np.array([(1, 0), (0, 1), (-1, 0), (0, -1)], np.int32)  # Each is left of the last.
SIDES = np.array([0, 2, 3, 1], np.int32)  # Of the four steps, in quarter turns to the left.
LOWEST_PITCH, HIGHEST_PITCH, PITCH_DEGREES = -2, 1, 30
BODY = 200  # Half the side of the square that the player takes up.


class NavigationState(GameState):
    """A furnished room, and where the player stands and looks in it."""

    room: Int[Array, "2"]
    blocks: Int[Array, "block 5"]  # Furniture and inner walls: centre, half sides and height.
    kinds: Int[Array, " thing"]  # Into `THINGS`. The first is the target.
    places: Int[Array, "thing 2"]
    phrasing: Int[Array, ""]
    position: Int[Array, "2"]
    heading: Int[Array, ""]
    pitch: Int[Array, ""]
    bumped: Bool[Array, ""]


def move(state: NavigationState, action: Int[Array, ""], stride: int) -> NavigationState:
    """Returns the state after an action. A number that is no action does nothing."""
    is_step = (action >= FORWARD) & (action <= LEFT)
    step = stride * direction(state.heading + jnp.asarray(SIDES)[jnp.clip(action, FORWARD, LEFT)])
    is_clear = can_walk(state, state.position, step)
    turn = jnp.select([action == TURN_LEFT, action == TURN_RIGHT], [1, -1])
    tilt = jnp.select([action == LOOK_UP, action == LOOK_DOWN], [1, -1])
    return state.replace(
        position=state.position + step * (is_step & is_clear),
        heading=(state.heading + turn) % 4,
        pitch=jnp.clip(state.pitch + tilt, LOWEST_PITCH, HIGHEST_PITCH),
        bumped=is_step & ~is_clear,
    )


def direction(heading: Int[Array, "..."]) -> Int[Array, "... 2"]:
    """Returns the unit vector of a heading, which counts quarter turns from +x."""
    return jnp.asarray(HEADINGS)[heading % 4]


def can_walk(
    state: NavigationState, start: Int[Array, "... 2"], step: Int[ArrayLike, "... 2"]
) -> Bool[Array, "..."]:
    """Returns whether all of a step is clear, so that no long step passes through a wall."""
    low, high = jnp.minimum(start, start + step) - BODY, jnp.maximum(start, start + step) + BODY
    centres = jnp.concatenate([state.blocks[:, :2], state.places])
    halves = jnp.concatenate([state.blocks[:, 2:4], jnp.full_like(state.places, HALF_WIDTH)])
    overlaps = (low[..., None, :] < centres + halves) & (high[..., None, :] > centres - halves)
    return ((low >= 0) & (high <= state.room)).all(-1) & ~overlaps.all(-1).any(-1)


def squared_distance(state: NavigationState, point: Int[Array, "... 2"]) -> Int[Array, "..."]:
    """Returns the squared distance to the target's centre, along the floor."""
    return ((point - state.places[0]) ** 2).sum(-1)


def target_offset(state: NavigationState) -> tuple[Int[Array, ""], Int[Array, ""]]:
    """Returns how far the target is ahead, and to the right. NumPy arrays stay on the host."""
    (x, y), heading = state.places[0] - state.position, state.heading
    cos, sin = (1 - heading) * (1 - heading % 2), (2 - heading) * (heading % 2)
    return x * cos + y * sin, x * sin - y * cos

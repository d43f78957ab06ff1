"""Generates empty Sokoban rooms: walls and targets, with no boxes or player yet."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from vagen_jax.envs_jax.grid import OFFSETS
from vagen_jax.envs_jax.sokoban.drawing import FLOOR, TARGET, WALL
from vagen_jax.envs_jax.sokoban.settings import SokobanConfig

_TURN_PROBABILITY = 0.35
_BRUSHES = np.array(
    [
        [(0, -1), (0, 0), (0, 1), (0, 0)],
        [(-1, 0), (0, 0), (1, 0), (0, 0)],
        [(0, -1), (0, 0), (1, 0), (0, 0)],
        [(0, 1), (0, 0), (1, 0), (0, 0)],
        [(0, -1), (0, 0), (1, 0), (1, -1)],
    ]
)


def sample_room(config: SokobanConfig, key: PRNGKeyArray) -> Int[Array, "rows columns"]:
    """Returns a random room as tile numbers. A cramped one may have too few targets."""
    carve_key, target_key = jax.random.split(key)
    floor = _carve(config.dim_room, carve_key)
    # A box can only arrive where two floor cells in a line lead to it.
    approachable = jnp.zeros_like(floor)
    for shift in OFFSETS.values():
        once = jnp.roll(floor, shift, axis=(0, 1))
        approachable |= floor & once & jnp.roll(once, shift, axis=(0, 1))
    lots = jnp.where(approachable, jax.random.uniform(target_key, floor.shape), -1.0)
    cutoff = jax.lax.top_k(lots.ravel(), config.num_boxes)[0][-1]
    return jnp.where(approachable & (lots >= cutoff), TARGET, jnp.where(floor, FLOOR, WALL))


def _carve(shape: tuple[int, int], key: PRNGKeyArray) -> Bool[Array, "rows columns"]:
    """Returns the floor that a random walk clears with a small brush, as in VAGEN."""
    rows, columns = shape
    last = jnp.asarray([rows - 2, columns - 2])
    draws = jax.random.uniform(key, (int(1.7 * (rows + columns)) + 1, 3))
    headings = jnp.asarray(list(OFFSETS.values()))[(draws[:, 0] * 4).astype(int)]

    def walk(
        carry: tuple[Array, Array], step: tuple[Array, Array]
    ) -> tuple[tuple[Array, Array], Array]:
        heading = jnp.where(step[0] < _TURN_PROBABILITY, step[1], carry[1])
        place = jnp.clip(carry[0] + heading, 1, last)
        return (place, heading), place

    start = 1 + (draws[0, 1:] * last).astype(int)
    _, path = jax.lax.scan(walk, (start, headings[0]), (draws[1:, 1], headings[1:]))
    cleared = path[:, None] + jnp.asarray(_BRUSHES)[(draws[1:, 2] * len(_BRUSHES)).astype(int)]
    floor = jnp.zeros(shape, bool).at[cleared[..., 0], cleared[..., 1]].set(True)
    return jnp.pad(floor[1:-1, 1:-1], 1)

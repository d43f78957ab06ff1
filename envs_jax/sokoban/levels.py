"""Carves a room, then picks a start among the positions that the solver can win from."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Int, PRNGKeyArray

from vagen_jax.envs_jax.grid import OFFSETS
from vagen_jax.envs_jax.levels.splits import draw_layout, is_validation
from vagen_jax.envs_jax.sokoban.rules import SokobanState, boxes_on_targets
from vagen_jax.envs_jax.sokoban.settings import SokobanConfig
from vagen_jax.envs_jax.sokoban.solver import search, solve

_WALL, _FLOOR, _TARGET = range(3)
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


def try_level(
    config: SokobanConfig, key: PRNGKeyArray, validation: Bool[ArrayLike, ""]
) -> tuple[SokobanState, Bool[Array, ""]]:
    layout_key, start_key = jax.random.split(key)
    layout, in_split = draw_layout(lambda key: _draw_room(config, key), layout_key, validation)
    walls, is_target = layout == _WALL, layout.ravel() == _TARGET
    (targets,) = jnp.nonzero(is_target, size=config.num_boxes)

    low, high = config.solution_range
    reached = search(walls, targets, high, config.search_states)
    eligible = reached.distance >= low
    placed = boxes_on_targets(reached.positions[:, 1:], targets)
    eligible &= placed == jnp.where(eligible, placed, config.num_boxes).min()
    # Many rooms hold only short levels. Favouring far starts makes up for them.
    weights = jnp.where(eligible, jnp.sqrt(reached.distance), 0.0)
    chosen = jax.random.choice(start_key, len(weights), p=weights)
    start = reached.positions[chosen]

    state = SokobanState(
        time=jnp.int32(0), walls=walls, targets=targets, boxes=start[1:], player=start[0]
    )
    return state, in_split & eligible[chosen] & (is_target.sum() == config.num_boxes)


def try_listed(
    config: SokobanConfig, listed: SokobanState, key: PRNGKeyArray, validation: Bool[ArrayLike, ""]
) -> tuple[SokobanState, Bool[Array, ""]]:
    """One of a collection. Only a filter on its length calls for the solver."""
    chosen = jax.random.randint(key, (), 0, len(listed.walls))
    state = jax.tree.map(lambda leaf: jnp.asarray(leaf)[chosen], listed)
    layout = jnp.where(state.walls, _WALL, _FLOOR).ravel().at[state.targets].set(_TARGET)
    fits = (is_validation(layout) == validation) | (not config.split_levels)
    if config.min_solution_steps is not None:
        low, high = config.solution_range
        fits &= solve(state, high, config.search_states).length >= low
    return state, fits


def _draw_room(config: SokobanConfig, key: PRNGKeyArray) -> Int[Array, "rows columns"]:
    carve_key, target_key = jax.random.split(key)
    floor = _carve(config.dim_room, carve_key)
    # A box can only arrive where two floor cells in a line lead to it.
    approachable = jnp.zeros_like(floor)
    for shift in OFFSETS.values():
        once = jnp.roll(floor, shift, axis=(0, 1))
        approachable |= floor & once & jnp.roll(once, shift, axis=(0, 1))
    lots = jnp.where(approachable, jax.random.uniform(target_key, floor.shape), -1.0)
    cutoff = jax.lax.top_k(lots.ravel(), config.num_boxes)[0][-1]
    return jnp.where(approachable & (lots >= cutoff), _TARGET, jnp.where(floor, _FLOOR, _WALL))


def _carve(shape: tuple[int, int], key: PRNGKeyArray) -> Bool[Array, "rows columns"]:
    """A random walk that clears a small brush at each step, as in VAGEN's rooms."""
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

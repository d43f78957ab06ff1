"""Furnishes a room, then picks a start at the wanted distance from the target."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Int, PRNGKeyArray

from vagen_jax.envs_jax.levels.dice import Dice
from vagen_jax.envs_jax.levels.splits import draw_layout
from vagen_jax.envs_jax.navigation import rules, solver
from vagen_jax.envs_jax.navigation.rules import NavigationState
from vagen_jax.envs_jax.navigation.settings import NavigationConfig
from vagen_jax.envs_jax.navigation.things import HALF_WIDTH, THINGS
from vagen_jax.envs_jax.navigation.wording import PHRASINGS

WALL_HEIGHT = 2600
_CELLS = 5  # To a side. Each holds one piece at most, so that nothing overlaps.
_HALF_WALL = 50
_MOST_DRAWS = 128
_LEAST_HALF_SIDE, _HEIGHTS = 250, (400, 750)  # Of furniture, which hides no object wholly.


def try_level(
    config: NavigationConfig, key: PRNGKeyArray, validation: Bool[ArrayLike, ""]
) -> tuple[NavigationState, Bool[Array, ""]]:
    layout_key, start_key = jax.random.split(key)
    layout, in_split = draw_layout(partial(_furnish, config), layout_key, validation)
    zero, dice = jnp.int32(0), Dice(start_key, 3)
    state = NavigationState(
        zero,
        *layout,
        phrasing=dice.between(0, PHRASINGS - 1),
        position=jnp.zeros(2, jnp.int32),
        heading=dice.between(0, 3),
        pitch=zero,
        bumped=jnp.asarray(False),
    )
    points = solver.lattice(config, state).reshape(-1, 2)
    low, high = (round(1000 * metres) ** 2 for metres in config.start_range)
    distance, walk = rules.squared_distance(state, points), solver.walks(config, state).ravel()
    eligible = (low <= distance) & (distance <= high) & (walk <= config.longest_walk)
    start = (eligible.cumsum() > dice.between(0, jnp.maximum(eligible.sum() - 1, 0))).argmax()
    return state.replace(position=points[start]), in_split & eligible[start]


def _furnish(config: NavigationConfig, key: PRNGKeyArray) -> tuple[Array, Array, Array, Array]:
    """The state's room, blocks, kinds and places."""
    dice, count = Dice(key, _MOST_DRAWS), config.furniture
    room = dice.between(*solver.room_sides(config), 2)
    cell, most = room // _CELLS, room // _CELLS // 2 - _HALF_WALL
    numbers = dice.shuffled(_CELLS**2)[: count + config.objects]
    sides = dice.between(_LEAST_HALF_SIDE, most, count, 2)
    slack = most - jnp.concatenate([sides, jnp.full((config.objects, 2), HALF_WIDTH)])
    centres = jnp.stack(divmod(numbers, _CELLS), -1) * cell + cell // 2
    centres += dice.between(-slack, slack, *slack.shape)
    blocks = jnp.concatenate([centres[:count], sides, dice.between(*_HEIGHTS, count, 1)], axis=1)
    kinds = dice.shuffled(len(THINGS))[: config.objects]
    if config.is_long:
        blocks = jnp.concatenate([blocks, _inner_wall(dice, cell)[None]])
    return room, blocks, kinds, centres[count:]


def _inner_wall(dice: Dice, cell: Int[Array, "2"]) -> Int[Array, "5"]:
    """Three cells long, on a line between cells."""
    axis, line, first = dice.between(0, 1), dice.between(2, 3), dice.between(0, 2)
    is_along = jnp.arange(2) == axis
    centre = jnp.where(is_along, cell * (2 * first + 3) // 2, cell * line)
    half = jnp.where(is_along, cell * 3 // 2, _HALF_WALL)
    return jnp.concatenate([centre, half, jnp.array([WALL_HEIGHT])])

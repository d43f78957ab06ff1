"""Scatters holes and a goal, then picks a start from which the goal can be reached."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Int, PRNGKeyArray

from vagen_jax.envs_jax.frozenlake.rules import FrozenLakeState
from vagen_jax.envs_jax.frozenlake.settings import FrozenLakeConfig
from vagen_jax.envs_jax.frozenlake.solver import UNREACHABLE, distances
from vagen_jax.envs_jax.levels.splits import draw_layout

_ICE, _HOLE, _GOAL = range(3)


def try_level(
    config: FrozenLakeConfig, key: PRNGKeyArray, validation: Bool[ArrayLike, ""]
) -> tuple[FrozenLakeState, Bool[Array, ""]]:
    layout_key, start_key = jax.random.split(key)
    layout, in_split = draw_layout(lambda key: _draw_lake(config, key), layout_key, validation)
    holes, goal = layout == _HOLE, (layout == _GOAL).argmax()
    distance = distances(holes, goal)
    low, high = config.solution_range
    eligible = (low <= distance) & (distance <= min(high, UNREACHABLE - 1))
    player = jax.random.choice(start_key, len(eligible), p=eligible.astype(jnp.float32))
    state = FrozenLakeState(time=jnp.int32(0), holes=holes, goal=goal, player=player)
    return state, in_split & eligible[player]


def _draw_lake(config: FrozenLakeConfig, key: PRNGKeyArray) -> Int[Array, "rows columns"]:
    ice_key, goal_key = jax.random.split(key)
    cells = config.size**2
    layout = jnp.where(jax.random.bernoulli(ice_key, config.p, (cells,)), _ICE, _HOLE)
    return layout.at[jax.random.randint(goal_key, (), 0, cells)].set(_GOAL).reshape(config.size, -1)

"""Scatters a task's objects."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, PRNGKeyArray

from vagen_jax.envs_jax.levels.dice import Dice
from vagen_jax.envs_jax.levels.splits import draw_layout
from vagen_jax.envs_jax.primitive_skill import rules
from vagen_jax.envs_jax.primitive_skill.rules import TableState
from vagen_jax.envs_jax.primitive_skill.tasks import Task


def try_level(
    task: Task, key: PRNGKeyArray, validation: Bool[ArrayLike, ""]
) -> tuple[TableState, Bool[Array, ""]]:
    """Yaws never change, and so keep an episode in its split. Starts are split as well."""
    table, count = task.table, len(task.names)
    low, high = np.array(task.starts).swapaxes(0, 1)
    yaw_key, place_key = jax.random.split(key)
    turn = 360 if table.has_drawer else 90  # After which it looks the same again.
    yaws, yaws_fit = draw_layout(
        lambda key: Dice(key, count).between(0, turn - 1, count), yaw_key, validation
    )
    places, places_fit = draw_layout(
        lambda key: Dice(key, 2 * count).between(low, high, count, 2), place_key, validation
    )
    state = TableState(
        time=jnp.int32(0),
        positions=jnp.pad(places, ((0, 0), (0, 1)), constant_values=table.half_size),
        yaws=yaws,
        held=jnp.int32(rules.NOTHING),
        opening=jnp.int32(rules.DRAWER_OPENING * table.has_drawer),
    )
    overlaps = (rules.squared_gap(places[:, None], places) < table.spacing**2).sum() > count
    return state, yaws_fit & places_fit & ~overlaps

"""The built-in games as several test files use them, so that they share compilations."""

import jax
import numpy as np

from vagen_jax.envs_jax import make
from vagen_jax.envs_jax.levels.batches import generate_levels

TASKS = ("PlaceTwoCube", "AlignTwoCube", "StackThreeCube", "PutAppleInDrawer")
CONFIGS = {
    "sokoban": {"name": "sokoban", "min_solution_steps": (1, 5)},
    "frozenlake": {"name": "frozenlake"},
    "navigation": {"name": "navigation", "resolution": 32},
    "long_horizon": {"name": "navigation", "resolution": 32, "eval_set": "long_horizon"},
    **{task: {"name": "primitive_skill", "resolution": 32, "env_id": task} for task in TASKS},
}


def env(name):
    return make(**CONFIGS[name])[0]


def numbered(count, batch=7):
    return np.stack([np.full(count, batch), np.arange(count)], axis=1)


def each(levels):
    return [jax.tree.map(lambda x, i=i: x[i], levels) for i in range(len(levels.time))]


def levels(game, count):
    return each(generate_levels(game, "train", numbered(count)))

"""Our side of the environment benchmarks. `game` holds the arguments of `make`."""

from collections.abc import Sequence
from itertools import count
from typing import Any, cast

import jax
import numpy as np
from jaxtyping import Array

from vagen_jax.benchmarks.envs.stepping import steps_per_second
from vagen_jax.benchmarks.timing import Timing, rate
from vagen_jax.envs_jax import make
from vagen_jax.envs_jax.game import Game, State
from vagen_jax.envs_jax.levels.batches import generate_levels
from vagen_jax.envs_jax.sokoban.env import Sokoban
from vagen_jax.rollout.sampling.keys import Phase, episode_seeds

_DISTINCT_LEVELS = 64  # A step costs the same on any level.
_LEVELS_AT_ONCE = 4096


def steps(game: dict[str, Any], batches: Sequence[int], seconds: float) -> dict[int, Timing]:
    """Returns steps per second by batch size. Each draws a frame, or in text mode a grid."""
    env, params = make(**game)
    observe = cast(Sokoban, env).layers if env.config.render_mode == "text" else env.draw
    distinct = _new_levels(env, 0, _DISTINCT_LEVELS)

    def step(state: State, action: Array) -> tuple[State, tuple[Array, ...]]:
        _, state, reward, ended, _ = env.step_env(jax.random.key(0), state, action, params)
        return state, (observe(state), reward, ended)

    def boards(batch: int) -> State:
        return jax.device_put(jax.tree.map(lambda a: a[np.arange(batch) % len(a)], distinct))

    draw = env.random_actions
    return {batch: steps_per_second(step, boards(batch), batch, seconds, draw) for batch in batches}


def levels(game: dict[str, Any], seconds: float) -> dict[str, Timing]:
    """Returns new levels per second."""
    env, _ = make(**game)
    draws = count()
    timing = rate(lambda: _new_levels(env, next(draws), _LEVELS_AT_ONCE), _LEVELS_AT_ONCE, seconds)
    return {"levels": timing}


def _new_levels(env: Game, draw: int, size: int) -> State:
    return generate_levels(env, "train", episode_seeds(0, Phase.TRAINING, draw, size))

"""Other people's environments, used as their documentation shows. None is returned if absent."""

import contextlib
import io
import random
from typing import Any

import jax
import numpy as np

from vagen_jax.benchmarks.results import rate
from vagen_jax.benchmarks.stepping import steps_per_second


def jumanji_sokoban(batch: int, seconds: float) -> float | None:
    """10x10 with four boxes; the observation is a grid."""
    try:
        from jumanji.environments import Sokoban
        from jumanji.environments.routing.sokoban.generator import ToyGenerator
    except ImportError:
        return None
    env = Sokoban(generator=ToyGenerator())  # The default generator downloads its levels.
    states, _ = jax.jit(jax.vmap(env.reset))(jax.random.split(jax.random.PRNGKey(0), batch))

    def step(state: Any, action: Any) -> tuple[Any, Any]:
        state, result = env.step(state, action)
        return state, (result.observation.grid, result.reward, result.last())

    return steps_per_second(step, states, batch, seconds)


def gym_sokoban(seconds: float) -> float | None:
    """6x6 with one box; the observation is a 96x96 frame. It steps one board at a time."""
    try:
        # Both the import and the level generator print notices.
        with contextlib.redirect_stderr(io.StringIO()), contextlib.redirect_stdout(io.StringIO()):
            from gym_sokoban.envs import SokobanEnv

            random.seed(0)
            np.random.seed(0)
            env = SokobanEnv(dim_room=(6, 6), num_boxes=1)
    except ImportError:
        return None
    return rate(lambda: env.step(random.randint(1, 4)), 1, seconds)

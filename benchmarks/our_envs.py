"""Our side of the environment benchmarks. Results are by batch size."""

from collections.abc import Callable, Sequence
from itertools import count
from typing import cast

import jax
import numpy as np
from jaxtyping import Array

from vagen_jax.benchmarks.compiling import compile_seconds
from vagen_jax.benchmarks.stepping import steps_per_second
from vagen_jax.benchmarks.timing import Timing, rate
from vagen_jax.envs_jax import make
from vagen_jax.envs_jax.game import Game, State
from vagen_jax.envs_jax.levels.batches import generate_levels
from vagen_jax.envs_jax.sokoban.env import Sokoban
from vagen_jax.rollout.sampling.keys import Phase, episode_seeds

_DISTINCT_LEVELS = 64  # A step costs the same on any level.
_LEVELS_AT_ONCE = 4096


def sokoban_grids(batches: Sequence[int], seconds: float) -> dict[int, Timing]:
    env, _ = make("sokoban", dim_room=(10, 10), num_boxes=4, box_reward=1, render_mode="text")
    return _steps(env, cast(Sokoban, env).layers, batches, seconds)


def sokoban_frames(batches: Sequence[int], seconds: float) -> dict[int, Timing]:
    env, _ = make("sokoban", min_solution_steps=(1, 5))
    return _steps(env, env.draw, batches, seconds)


def frozenlake_frames(batches: Sequence[int], seconds: float) -> dict[int, Timing]:
    env, _ = make("frozenlake")
    return _steps(env, env.draw, batches, seconds)


def navigation_frames(batches: Sequence[int], seconds: float) -> dict[int, Timing]:
    env, _ = make("navigation", resolution=128)
    return _steps(env, env.draw, batches, seconds)


def primitive_skill_frames(batches: Sequence[int], seconds: float) -> dict[int, Timing]:
    env, _ = make("primitive_skill", resolution=128)
    return _steps(env, env.draw, batches, seconds)


def sokoban_levels(seconds: float) -> dict[str, Timing]:
    (env, _), draws = make("sokoban", min_solution_steps=(1, 5)), count()

    def draw() -> None:
        generate_levels(
            env, "train", episode_seeds(0, Phase.TRAINING, next(draws), _LEVELS_AT_ONCE)
        )

    compiling = compile_seconds(draw)
    return {"levels": rate(draw, _LEVELS_AT_ONCE, seconds)._replace(compile_seconds=compiling)}


def _steps(
    env: Game, observe: Callable[[State], Array], batches: Sequence[int], seconds: float
) -> dict[int, Timing]:
    def step(state: State, action: Array) -> tuple[State, tuple[Array, ...]]:
        _, state, reward, ended, _ = env.step_env(
            jax.random.key(0), state, action, env.default_params
        )
        return state, (observe(state), reward, ended)

    def boards(batch: int) -> State:
        return jax.device_put(jax.tree.map(lambda a: a[np.arange(batch) % len(a)], levels))

    levels = generate_levels(env, "train", episode_seeds(0, Phase.TRAINING, 0, _DISTINCT_LEVELS))
    draw = env.random_actions
    return {batch: steps_per_second(step, boards(batch), batch, seconds, draw) for batch in batches}

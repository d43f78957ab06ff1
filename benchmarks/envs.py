"""Environment throughput by batch size."""

from collections.abc import Iterator, Sequence
from functools import partial

import jax
import numpy as np
from jaxtyping import Array

from vagen_jax.benchmarks import peers
from vagen_jax.benchmarks.results import Row, rate
from vagen_jax.benchmarks.stepping import steps_per_second
from vagen_jax.envs_jax import make
from vagen_jax.envs_jax.grid import GridEnv, State
from vagen_jax.envs_jax.levels import draw_levels
from vagen_jax.errors import InputError

MAX_BATCH = 16_384
_DISTINCT_LEVELS = 64  # A step costs the same on any level.


def measure_envs(batch_sizes: Sequence[int], seconds: float) -> Iterator[Row]:
    if not all(1 <= batch <= MAX_BATCH for batch in batch_sizes) or not 0 < seconds <= 60:
        raise InputError(f"--batch-sizes must be 1 to {MAX_BATCH}, and --seconds above 0, up to 60")
    large, _ = make("sokoban", dim_room=(10, 10), num_boxes=4, render_mode="text")
    small, _ = make("sokoban", min_solution_steps=(1, 5))
    lake, _ = make("frozenlake")
    gym_sokoban = peers.gym_sokoban(seconds)
    for title, env, peer_name, peer in (
        (
            "Sokoban 10x10, 4 boxes, grid",
            large,
            "Jumanji",
            partial(peers.jumanji_sokoban, seconds=seconds),
        ),
        ("Sokoban 6x6, 96x96 frame", small, "gym-sokoban", lambda _: gym_sokoban),
        ("FrozenLake 4x4, 256x256 frame", lake, None, lambda _: None),
    ):
        levels = draw_levels(env, "train", _seeds(_DISTINCT_LEVELS))
        for batch in batch_sizes:
            ours, theirs = _our_steps(env, levels, batch, seconds), peer(batch)
            yield Row(
                f"{title}, batch {batch}", ours, "steps/s", theirs, peer_name if theirs else None
            )
    levels_per_second = rate(lambda: draw_levels(small, "train", _seeds(256)), 256, seconds)
    yield Row("Sokoban 6x6, new levels of 1 to 5 moves", levels_per_second, "levels/s")


def _our_steps(env: GridEnv, levels: State, batch: int, seconds: float) -> float:
    def step(state: State, action: Array) -> tuple[State, tuple[Array, ...]]:
        seen, state, reward, ended, _ = env.step_env(
            jax.random.key(0), state, action, env.default_params
        )
        return state, (seen, reward, ended)

    states = jax.tree.map(lambda leaf: leaf[np.arange(batch) % len(leaf)], levels)
    return steps_per_second(step, jax.device_put(states), batch, seconds)


def _seeds(count: int) -> np.ndarray:
    return np.stack([np.ones(count, int), np.arange(count)], axis=1)

"""The peers of the environment benchmarks, used as their documentation shows.

Each returns steps per second by batch size. Those that step one board at a time have one rate for
every size. Imports are late, since any of the packages may be missing.
"""

import os
import random
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from vagen_jax.benchmarks.timing import Timing, rate

_LONGEST_SOLUTION = 5
_LEVELS_AT_ONCE = 8  # Each takes a varying number of attempts.
_WALL, _TARGET, _PLAYER, _BOXES = 0, 2, 5, (3, 4)  # In gym-sokoban's rooms.


def sokoban_grids(batches: Sequence[int], seconds: float) -> dict[int, Timing]:
    import jax
    from jumanji.environments import Sokoban
    from jumanji.environments.routing.sokoban.generator import ToyGenerator

    from vagen_jax.benchmarks.envs.stepping import steps_per_second

    env = Sokoban(generator=ToyGenerator())  # The default generator downloads its levels.

    def step(state: Any, action: Any) -> tuple[Any, Any]:
        state, result = env.step(state, action)
        return state, (result.observation.grid, result.reward, result.last())

    def boards(batch: int) -> Any:
        return jax.jit(jax.vmap(env.reset))(jax.random.split(jax.random.PRNGKey(0), batch))[0]

    return {batch: steps_per_second(step, boards(batch), batch, seconds) for batch in batches}


def sokoban_frames(batches: Sequence[int], seconds: float) -> dict[int, Timing]:
    env = _gym_sokoban()
    return dict.fromkeys(batches, rate(lambda: env.step(random.randint(1, 4)), 1, seconds))


def frozenlake_frames(batches: Sequence[int], seconds: float) -> dict[int, Timing]:
    os.environ.update(SDL_VIDEODRIVER="dummy", SDL_AUDIODRIVER="dummy")
    import gymnasium

    env = gymnasium.make("FrozenLake-v1", is_slippery=False, render_mode="rgb_array")
    env.reset(seed=0)

    def step() -> Any:
        if any(env.step(random.randrange(4))[2:4]):
            env.reset()
        return env.render()

    return dict.fromkeys(batches, rate(step, 1, seconds))


def sokoban_levels(seconds: float) -> dict[str, Timing]:
    """Returns new levels per second. As in VAGEN, rooms are redrawn until one is short enough."""
    from gym_sokoban.envs.room_utils import generate_room

    env = _gym_sokoban()

    def draw() -> None:
        found = 0
        while found < _LEVELS_AT_ONCE:
            with suppress(RuntimeError, RuntimeWarning):  # Its ways of giving up on a room.
                fixed, state, _ = generate_room(
                    env.dim_room, num_steps=env.num_gen_steps, num_boxes=1
                )
                found += is_won_within(fixed, state, _LONGEST_SOLUTION)

    return {"levels": rate(draw, _LEVELS_AT_ONCE, seconds)}


def is_won_within(fixed: np.ndarray, state: np.ndarray, moves: int) -> bool:
    """Tells whether so many moves win a room that has one box, which starts off its target."""
    floor, width = set(np.flatnonzero(fixed != _WALL).tolist()), fixed.shape[1]
    target, player, box = (
        int(found.argmax())
        for found in (fixed == _TARGET, state == _PLAYER, np.isin(state, _BOXES))
    )
    reached = {(player, box)}
    for _ in range(moves):
        tried = (
            (player + step, box + step * (player + step == box))
            for player, box in reached
            for step in (-width, width, -1, 1)
        )
        reached = {position for position in tried if floor.issuperset(position)}
        if any(box == target for _, box in reached):
            return True
    return False


def _gym_sokoban() -> Any:
    from gym_sokoban.envs import SokobanEnv

    random.seed(0)
    np.random.seed(0)
    return SokobanEnv(dim_room=(6, 6), num_boxes=1)

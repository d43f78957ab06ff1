"""Which facts go with which game."""

from functools import lru_cache

from vagen_jax.envs_jax.game import Game
from vagen_jax.envs_jax.grid import GridEnv
from vagen_jax.envs_jax.navigation.env import Navigation
from vagen_jax.judge.exact.grid_facts import GridFacts
from vagen_jax.judge.exact.scenes.bearings import BearingFacts
from vagen_jax.judge.exact.scenes.positions import PositionFacts
from vagen_jax.judge.facts import Facts


@lru_cache(maxsize=64)
def facts_of(env: Game) -> Facts:
    if isinstance(env, GridEnv):
        return GridFacts(env)
    return BearingFacts(env) if isinstance(env, Navigation) else PositionFacts(env)

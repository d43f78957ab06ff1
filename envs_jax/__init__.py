"""Pure-JAX environments with the gymnax API. They know no token and no model."""

from functools import lru_cache
from typing import Any

from vagen_jax.envs_jax.frozenlake.env import FrozenLake
from vagen_jax.envs_jax.game import Game, GameParams
from vagen_jax.envs_jax.levels.batches import SPLITS, check_levels_exist
from vagen_jax.envs_jax.navigation.env import Navigation
from vagen_jax.envs_jax.primitive_skill.env import PrimitiveSkill
from vagen_jax.envs_jax.settings import GameConfig
from vagen_jax.envs_jax.sokoban.env import Sokoban
from vagen_jax.errors import unknown_name

__all__ = ["make"]

ENVIRONMENTS: dict[str, type[Game]] = {
    "sokoban": Sokoban,
    "frozenlake": FrozenLake,
    "navigation": Navigation,
    "primitive_skill": PrimitiveSkill,
}


def make(name: str, split: str = "train", **config: Any) -> tuple[Game, GameParams]:
    """Build an environment and its parameters from VAGEN's config keys.

    Raises:
        ValueError: for a bad key or board, or a level filter that nothing meets.
    """
    if split not in SPLITS:
        raise unknown_name("split", split, SPLITS)
    env = build(config_class(name).parse(config | {"name": game_name(name)}), split)
    check_levels_exist(env, split)
    return env, env.default_params


def build(config: GameConfig, split: str = "train") -> Game:
    """An environment whose default parameters draw from `split`. Its filter is not probed."""
    return _instance(config, split)


@lru_cache(maxsize=64)
def _instance(config: GameConfig, split: str) -> Game:
    """One instance per config and split: JAX compiles again for every new instance."""
    return ENVIRONMENTS[config.name](config, split)


def game_name(name: str) -> str:
    """VAGEN writes `FrozenLake` and `PrimitiveSkill`. Any other name stays as it is."""
    known = {each.replace("_", ""): each for each in ENVIRONMENTS}
    return known.get(name.lower().replace("_", ""), name)


def config_class(name: str) -> type[GameConfig]:
    if game_name(name) not in ENVIRONMENTS:
        raise unknown_name("environment", name, ENVIRONMENTS)
    return ENVIRONMENTS[game_name(name)].config_type

"""Pure-JAX environments with the gymnax API. They know no token and no model."""

from functools import lru_cache
from typing import Any

from vagen_jax.envs_jax.frozenlake.env import FrozenLake
from vagen_jax.envs_jax.grid import GridEnv, GridParams
from vagen_jax.envs_jax.levels import SPLITS, check_levels_exist
from vagen_jax.envs_jax.settings import GridConfig
from vagen_jax.envs_jax.sokoban.env import Sokoban
from vagen_jax.errors import unknown_name

__all__ = ["make"]

ENVIRONMENTS: dict[str, type[GridEnv]] = {"sokoban": Sokoban, "frozenlake": FrozenLake}


def make(name: str, split: str = "train", **config: Any) -> tuple[GridEnv, GridParams]:
    """Build an environment and its parameters from VAGEN's config keys.

    Raises:
        ValueError: for a bad key or board, or a level filter that nothing meets.
    """
    if split not in SPLITS:
        raise unknown_name("split", split, SPLITS)
    env = build(config_class(name).parse(config | {"name": name.lower()}), split)
    check_levels_exist(env, split)
    return env, env.default_params


def build(config: GridConfig, split: str = "train") -> GridEnv:
    """An environment whose default parameters draw from `split`. Its filter is not probed."""
    return _instance(config, split)


@lru_cache(maxsize=64)
def _instance(config: GridConfig, split: str) -> GridEnv:
    """One instance per config and split: JAX compiles again for every new instance."""
    return ENVIRONMENTS[config.name](config, split)


def config_class(name: str) -> type[GridConfig]:
    if name.lower() not in ENVIRONMENTS:
        raise unknown_name("environment", name, ENVIRONMENTS)
    return ENVIRONMENTS[name.lower()].config_type

"""Pure-JAX environments with the gymnax API. They know no token and no model."""

from functools import cache, lru_cache
from typing import Any

from vagen_jax.envs_jax.frozenlake.env import FrozenLake
from vagen_jax.envs_jax.game import Game, GameParams
from vagen_jax.envs_jax.levels.batches import SPLITS, check_levels_exist
from vagen_jax.envs_jax.navigation.env import Navigation
from vagen_jax.envs_jax.outside.game import GymnaxGame
from vagen_jax.envs_jax.outside.settings import GymnaxConfig
from vagen_jax.envs_jax.primitive_skill.env import PrimitiveSkill
from vagen_jax.envs_jax.settings import GameConfig
from vagen_jax.envs_jax.sokoban.env import Sokoban
from vagen_jax.envs_jax.template import Choice, Filled, Grid, Integer
from vagen_jax.errors import unknown_name
from vagen_jax.inputs import plugins

__all__ = ["Choice", "Filled", "Grid", "Integer", "make"]

ENVIRONMENTS: dict[str, type[Game]] = {
    "sokoban": Sokoban,
    "frozenlake": FrozenLake,
    "navigation": Navigation,
    "primitive_skill": PrimitiveSkill,
}
"""The built-in games, by `env.name`. `Game` says how to write another."""


def make(name: str, split: str = "train", **config: Any) -> tuple[Game, GameParams]:
    """Returns a game as a gymnax `Environment`, and its parameters. Keywords are `env.*` keys.

    Example:
        env, params = make("sokoban", split="val", num_boxes=2)
        frame, state = env.reset(jax.random.key(0), params)

    Raises:
        ValueError: for a bad key or board, or a level filter that nothing meets.
    """
    if split not in SPLITS:
        raise unknown_name("split", split, SPLITS)
    # A level file may have been edited since the last call.
    create = _for_gymnax.__wrapped__ if config.get("levels") else _for_gymnax
    env = create(config_class(name).parse(config | {"name": game_name(name)}), split)
    check_levels_exist(env, split)
    return env, env.default_params


def build(config: GameConfig) -> Game:
    """Returns the game that a run plays. It is kept, since JAX compiles again for a new one."""
    if not isinstance(config, GymnaxConfig):
        return _built(ENVIRONMENTS[config.name], config)
    # A notebook may have defined the class anew.
    return _built(GymnaxGame, config, plugins.is_import_path(config.id) and plugins.load(config.id))


@cache
def _built(game: type[Game], config: GameConfig, _source: object = None) -> Game:
    return game(config, "train")


@lru_cache(maxsize=64)
def _for_gymnax(config: GameConfig, split: str) -> Game:
    """Adds gymnax's base class. That is done only here, since importing gymnax starts JAX."""
    from gymnax.environments.environment import Environment

    game = ENVIRONMENTS[config.name]
    return type(game.__name__, (game, Environment), {})(config, split)


def game_name(name: str) -> str:
    """Returns a game's key in `ENVIRONMENTS`, also from VAGEN's spelling (`FrozenLake`)."""
    known = {each.replace("_", ""): each for each in ENVIRONMENTS}
    if (spelling := name.lower().replace("_", "")) not in known:
        raise unknown_name("environment", name, ENVIRONMENTS)
    return known[spelling]


def config_class(name: str) -> type[GameConfig]:
    """Returns the class that parses the `env.*` keys of the game with that name."""
    return ENVIRONMENTS[game_name(name)].config_type

"""Finds an environment's class by its name."""

from functools import cache
from importlib import metadata
from typing import Any

from vagen_jax.errors import InputError, unknown_name
from vagen_jax.inputs import plugins

ENTRY_POINTS = "vagen_jax.envs"
# By name alone, since each environment's process imports this module, and must not load JAX.
_GAMES = {
    "sokoban": "vagen_jax.envs_host.jax_games:SokobanGame",
    "frozenlake": "vagen_jax.envs_host.jax_games:FrozenLakeGame",
    "navigation": "vagen_jax.envs_host.jax_games:NavigationGame",
    "primitive_skill": "vagen_jax.envs_host.jax_games:PrimitiveSkillGame",
}
GYMNAX_AS_GAME = "vagen_jax.envs_host.jax_games:GymnaxAsGame"
BUILT_IN = _GAMES | {
    "remote": "vagen_jax.envs_host.remote.client:RemoteEnv",
    "gymnasium": "vagen_jax.envs_host.adapters.for_gymnasium:GymnasiumEnv",
    "gymnax": "vagen_jax.envs_host.adapters.for_gymnax:GymnaxEnv",
    "openenv": "vagen_jax.envs_host.adapters.for_openenv:OpenEnv",
    "dataset": "vagen_jax.envs_host.dataset.env:DatasetEnv",
    "webshop": "vagen_jax.envs_host.tasks.webshop.env:WebShop",
    "scienceworld": "vagen_jax.envs_host.tasks.scienceworld:ScienceWorld",
    "alfworld": "vagen_jax.envs_host.tasks.alfworld.env:ALFWorld",
    "svg": "vagen_jax.envs_host.tasks.svg.env:SvgDrawing",
}
# These take the run's split and reply format.
BENCHMARK_TASKS = ("webshop", "scienceworld", "alfworld", "svg")
# These are told the split by a key of their config.
WITH_SPLIT_KEY = (*_GAMES, *BENCHMARK_TASKS, "dataset")
# In a process each, these would all load JAX and compile, or index the shop, again.
_IN_THREADS = (*_GAMES, GYMNAX_AS_GAME, "remote", "openenv", "gymnax", "dataset", "webshop", "svg")
# These keys name code to run or files to read, so a server's clients may not set them.
TRUSTED_KEYS = {
    "sokoban": ("levels",),
    "gymnasium": ("id", "kwargs"),
    "gymnax": ("id", "kwargs"),
    "openenv": ("base_urls", "api_key"),
    "dataset": ("path", "val_path", "subset", "reward", "prompt_key", "image_key"),
    "webshop": ("data",),
    "svg": ("folder", "dataset", "dino_model", "dreamsim_weight"),
}
_METHODS = ("reset", "system_prompt", "step", "close")


def plain_name(name: str) -> str:
    """Returns a built-in environment's name as we spell it, and any other name unchanged.

    VAGEN writes `Sokoban`, `PrimitiveSkill` and `RemoteEnv`.
    """
    known = {each.replace("_", ""): each for each in BUILT_IN} | {"remoteenv": "remote"}
    return known.get(name.lower().replace("_", ""), name)


def short_name(name: str) -> str:
    """Returns an environment's name without its module, as in `Maze` for `my_envs:Maze`."""
    return plain_name(name).replace(":", ".").rpartition(".")[2]


def needs_subprocess(name: str, isolation: str) -> bool:
    """Returns whether `host.isolation` gives this environment a process, and not a thread."""
    return plain_name(name) not in _IN_THREADS if isolation == "auto" else isolation == "process"


def import_path(name: str) -> str:
    """Returns the `module:Class` that a name stands for, or raises `InputError` if there is none.

    It imports nothing, so that reading someone's config never runs their code.
    """
    if plain_name(name) in BUILT_IN:
        return BUILT_IN[plain_name(name)]
    installed = {point.name: point for point in metadata.entry_points(group=ENTRY_POINTS)}
    if name in installed:
        return f"{installed[name].module}:{installed[name].attr}"
    if "." not in name and ":" not in name:
        raise unknown_name("environment", name, [*BUILT_IN, *installed])
    return plugins.check_name("env.name", name if ":" in name else ":".join(name.rsplit(".", 1)))


@cache
def environment_class(name: str) -> Any:
    """Imports and returns an environment's class, and raises `InputError` if it lacks a method."""
    path = import_path(name)
    found = plugins.load(path)
    for method in _METHODS:
        if not callable(getattr(found, method, None)):
            raise InputError(f"{path} is no environment: it has no method {method}")
    return found

"""From an environment's name to its class."""

from collections.abc import Mapping
from functools import cache
from importlib import metadata
from typing import Any

from vagen_jax import plugins
from vagen_jax.envs_host.base import GymImageEnv
from vagen_jax.errors import InputError, unknown_name

ENTRY_POINTS = "vagen_jax.envs"
BUILT_IN = {
    "sokoban": "vagen_jax.envs_host.grid_games:SokobanGame",
    "frozenlake": "vagen_jax.envs_host.grid_games:FrozenLakeGame",
    "remote": "vagen_jax.envs_host.remote.client:RemoteEnv",
    "gymnasium": "vagen_jax.envs_host.adapters:GymnasiumEnv",
    "gymnax": "vagen_jax.envs_host.adapters:GymnaxEnv",
    "webshop": "vagen_jax.envs_host.webshop.env:WebShop",
}
_METHODS = ("reset", "system_prompt", "step", "close")


def built_in_name(name: str) -> str | None:
    """VAGEN writes `Sokoban` and `RemoteEnv`."""
    plain = "remote" if name.lower() == "remoteenv" else name.lower()
    return plain if plain in BUILT_IN else None


def import_path(name: str) -> str:
    """Imports nothing, so that reading someone's config never runs their code."""
    if plain := built_in_name(name):
        return BUILT_IN[plain]
    installed = {point.name: point for point in metadata.entry_points(group=ENTRY_POINTS)}
    if name in installed:
        return f"{installed[name].module}:{installed[name].attr}"
    if "." not in name and ":" not in name:
        raise unknown_name("environment", name, [*BUILT_IN, *installed])
    return plugins.check_name("env.name", name if ":" in name else ":".join(name.rsplit(".", 1)))


@cache
def environment_class(name: str) -> Any:
    path = import_path(name)
    found = plugins.load(path)
    for method in _METHODS:
        if not callable(getattr(found, method, None)):
            raise InputError(f"{path} is no environment: it has no method {method}")
    return found


def has_expert(name: str) -> bool:
    usual = GymImageEnv.expert_reply
    return getattr(environment_class(name), "expert_reply", usual) is not usual


def open_environment(name: str, config: Mapping[str, Any]) -> GymImageEnv:
    env: GymImageEnv = environment_class(name)(dict(config))
    return env

"""The adapter for gymnax environments that cannot be compiled into the rollout."""

import json
import threading
from collections.abc import Callable
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

import jax
from cachetools import cached

from vagen_jax.envs_host.adapters.base import Adapter, GymnaxKeys
from vagen_jax.envs_jax.outside.api import GymnaxApi
from vagen_jax.errors import InputError
from vagen_jax.rollout.sampling.keys import as_pair, episode_key

_FOR_A_GAME = ("max_actions_per_step", "action_sep", "format_reward", "strict_format")


class Discrete(SimpleNamespace):
    """The action space of an environment that only names its actions."""


class GymnaxEnv(Adapter):
    """A gymnax environment, by its registered id or its class's import path."""

    config_type = GymnaxKeys

    def start(self, seed: int) -> tuple[Any, Any]:
        settings = self.settings
        if settings.render:
            raise InputError("gymnax draws no frames; let the observation be an array of uint8")
        for key in settings.model_fields_set.intersection(_FOR_A_GAME):
            raise InputError(f"env.config.{key} needs an environment that can be compiled")
        api, reset, self._step = _instance(
            settings.id, json.dumps([settings.kwargs, settings.params])
        )
        names = settings.actions or tuple(getattr(api.env, "action_names", ()))
        self.settings = settings.model_copy(update={"actions": names})
        self._key, self._steps = episode_key(as_pair(seed)), 0  # type: ignore[arg-type]
        observation, self._state = reset(jax.random.fold_in(self._key, 0))
        space = api.action_space
        return jax.device_get(observation), Discrete(n=len(names)) if space is None else space

    def act(self, action: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        self._steps += 1
        key = jax.random.fold_in(self._key, self._steps)
        observation, self._state, *rest = self._step(key, self._state, action)
        return jax.device_get((observation, *rest))


@cached({}, condition=threading.Condition())
def _instance(id_: str, arguments: str) -> tuple[GymnaxApi, Callable[..., Any], Callable[..., Any]]:
    """Returns the environment with its reset and step, which all threads share."""
    api = GymnaxApi(id_, *json.loads(arguments))
    return api, _compiled_if_possible(api.reset), _compiled_if_possible(api.step)


def _compiled_if_possible(function: Callable[..., Any]) -> Callable[..., Any]:
    """Runs a function under `jit`, or as it is once it turns out to branch on its arrays."""
    ways = [jax.jit(function)]

    def call(*arguments: Any) -> Any:
        with suppress(jax.errors.JAXTypeError, jax.errors.JAXIndexError):
            return ways[0](*arguments)
        ways[0] = function  # type: ignore[call-overload]
        return function(*arguments)

    return call

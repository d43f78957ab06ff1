"""The adapter for gymnax environments."""

import json
import threading
from functools import partial
from typing import Any

import gymnax
import jax
from cachetools import cached
from jaxtyping import UInt32

from vagen_jax.envs_host.adapters.base import Adapter, load_class
from vagen_jax.errors import InputError
from vagen_jax.rollout.sampling.keys import as_pair, episode_key


class GymnaxEnv(Adapter):
    """A gymnax environment, by its registered id or its class's import path."""

    def start(self, seed: int) -> tuple[Any, Any]:
        if self.settings.render:
            raise InputError("gymnax draws no frames; let the observation be an array of uint8")
        self._seeds, self._steps = as_pair(seed), 0
        self._env = _instance(self.settings.id, json.dumps(self.settings.kwargs))
        observation, self._state = _reset(self._env, self._seeds)
        return jax.device_get(observation), self._env.action_space(self._env.default_params)

    def act(self, action: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        self._steps += 1
        self._state, result = _step(self._env, self._seeds, self._steps, self._state, action)
        return jax.device_get(result)


@cached({}, condition=threading.Condition())
def _instance(id_: str, kwargs: str) -> Any:
    """Returns the instance that all threads share, since JAX compiles again for each new one."""
    own = load_class(id_)
    return gymnax.make(id_, **json.loads(kwargs))[0] if own is None else own(**json.loads(kwargs))


@partial(jax.jit, static_argnums=0)
def _reset(env: Any, seeds: UInt32[Any, "2"]) -> tuple[Any, Any]:
    return env.reset(jax.random.fold_in(episode_key(seeds), 0), env.default_params)


@partial(jax.jit, static_argnums=0)
def _step(env: Any, seeds: UInt32[Any, "2"], count: Any, state: Any, action: Any) -> Any:
    """Steps once. gymnax resets a finished episode, so the true observation is in the info."""
    key = jax.random.fold_in(episode_key(seeds), count)
    _, state, reward, terminated, truncated, info = env.step(key, state, action, env.default_params)
    return state, (info.pop("final_observation"), reward, terminated, truncated, info)

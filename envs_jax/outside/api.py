"""Makes a JAX environment by its id, and steps it alike under both generations of gymnax's API."""

import dataclasses
import re
from collections.abc import Callable, Mapping
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from vagen_jax.errors import InputError, first_line, missing_extra, unknown_name
from vagen_jax.inputs import plugins

DEFAULT_GOAL = "Earn as much reward as you can."
_LIMIT = "max_steps_in_episode"


class Transition(NamedTuple):
    """What one step gives. A finished episode is not reset, unless only its `step` can be had."""

    observation: Any
    state: Any
    reward: Float[Array, ""]
    terminated: Bool[Array, ""]
    truncated: Bool[Array, ""]
    info: dict[str, Any]


class GymnaxApi:
    """An environment with its params.

    Before gymnax 1.0, `step` returned one `done` that took in the time limit. Since then it returns
    two flags, and applies `params.max_steps_in_episode` itself.
    """

    def __init__(self, id_: str, kwargs: Mapping[str, Any], params: Mapping[str, Any]) -> None:
        make = maker_of(id_)
        try:
            made = make(**kwargs)
        except InputError:
            raise
        except Exception as error:
            cause = f"{type(error).__name__}: {first_line(error)}"
            raise InputError(f"cannot make {id_}: {cause}") from error
        is_pair = isinstance(made, tuple)
        self.env, usual = made if is_pair else (made, getattr(made, "default_params", None))
        for name in ("reset", "step"):
            if not (self.defines(name) or self.defines(f"{name}_env")):
                raise InputError(f"{id_} is no gymnax environment: it has no method {name}")
        has_stub = hasattr(self.env, "is_terminated") and not self.defines("is_terminated")
        if has_stub and self.defines("is_terminal"):
            # The first generation's name. Gymnax's own `discount` now calls the other.
            vars(self.env)["is_terminated"] = self.env.is_terminal
        self.params, self._is_limit_set = _replaced(usual, params), _LIMIT in params

    @property
    def action_space(self) -> Any:
        """The space of actions, or None if the environment only names them."""
        return self.env.action_space(self.params) if self.defines("action_space") else None

    @property
    def may_reset_itself(self) -> bool:
        """Whether a last step may give the next episode's state, as gymnax's wrappers do."""
        return self.defines("step") and self.defines("step_env")

    def defines(self, name: str) -> bool:
        """Tells whether the environment has this of its own, and not gymnax's stub or default."""
        owner = self._owner(name)
        return hasattr(self.env, name) and not (owner and _is_gymnaxs_base(owner))

    def reset(self, key: PRNGKeyArray) -> tuple[Any, Any]:
        """Returns the first observation and state."""
        reset = getattr(self.env, "reset", None) or self.env.reset_env
        observation, state = reset(key, self.params)
        return observation, state

    def step(self, key: PRNGKeyArray, state: Any, action: Any) -> Transition:
        # Gymnax's own `step` only adds a reset, which is costly and loses the last state.
        if not self.defines("step"):
            result = self.env.step_env(jax.random.split(key)[0], state, action, self.params)
            has_limit = len(result) == 5 and self._has_limit_to_apply(result[1])
        else:
            result, has_limit = self.env.step(key, state, action, self.params), False
        if len(result) not in (5, 6) or not isinstance(info := result[-1], Mapping):
            raise InputError("a step should return (observation, state, reward, done, info)")
        observation, state, reward, done = result[:4]
        info, done = dict(info), _flag(done)
        if len(result) == 6:
            terminated, truncated = done, _flag(result[4])
        else:
            truncated = done & _flag(info.get("truncated", False))
            terminated = done & (~truncated | _flag(info.get("terminated", False)))
        if has_limit and self.defines("is_truncated"):
            truncated |= self.env.is_truncated(state, self.params)
        elif has_limit:
            truncated |= state.time >= getattr(self.params, _LIMIT)
        observation = info.pop("final_observation", observation)
        reward = jnp.reshape(jnp.asarray(reward, jnp.float32), ())
        return Transition(observation, state, reward, terminated, truncated, info)

    def _has_limit_to_apply(self, state: Any) -> bool:
        """Tells whether the time limit is left to the caller.

        Environments of the first generation keep their own, and many of them inherit a limit of 1
        from gymnax that they never read.
        """
        if self.defines("is_truncated"):
            return True
        if not hasattr(state, "time") or not hasattr(self.params, _LIMIT):
            return False
        is_new = self.defines("observe") or self.defines("is_terminated")
        is_meant = getattr(self.params, _LIMIT) != 1 and not hasattr(self.env, _LIMIT)
        return self._is_limit_set or is_new or is_meant

    def _owner(self, name: str) -> type | None:
        return next((kind for kind in type(self.env).__mro__ if name in vars(kind)), None)


def maker_of(id_: str) -> Callable[..., Any]:
    """Returns what makes an environment, or it and its params: a class, or a package's `make`."""
    if plugins.is_import_path(id_):
        return plugins.load(id_)
    gymnax = import_module("gymnax")
    if id_ in gymnax.registered_envs:
        return partial(gymnax.make, id_)
    if id_.startswith("Craftax-"):
        make = _extra("craftax", "craftax.craftax_env").make_craftax_env_from_name
        return partial(make, id_, auto_reset=False)
    if id_.startswith(("MiniGrid-", "XLand-MiniGrid-")):
        _extra("xminigrid", "xminigrid")
        return partial(import_module("vagen_jax.envs_jax.outside.minigrid").MiniGrid, id_)
    if re.fullmatch(r"\w+(Easy|Medium|Hard)", id_):
        return partial(_extra("popgym", "popgym_arcade").make, id_)
    raise unknown_name("env.config.id", id_, gymnax.registered_envs)


def _extra(extra: str, module: str) -> Any:
    if find_spec(module.partition(".")[0]) is None:
        raise missing_extra("this environment", extra)
    return import_module(module)


def _is_gymnaxs_base(kind: type) -> bool:
    return kind.__module__ == "gymnax.environments.environment"


def _flag(value: Any) -> Bool[Array, ""]:
    return jnp.reshape(jnp.asarray(value, bool), ())


def _replaced(params: Any, changes: Mapping[str, Any]) -> Any:
    """Returns params with some fields set, each of the kind that it had."""
    if not changes:
        return params
    fields = dataclasses.fields(params) if dataclasses.is_dataclass(params) else ()
    names, values = [each.name for each in fields] or list(getattr(params, "_fields", ())), {}
    if not names:
        raise InputError("this environment has no params; env.config.kwargs go to its constructor")
    for name, value in changes.items():
        if name not in names:
            raise unknown_name("key of env.config.params", name, names)
        old = getattr(params, name)
        if isinstance(value, str) and not isinstance(old, str | None):
            raise InputError(f"env.config.params.{name} should be a number or a list, not text")
        value = tuple(value) if isinstance(old, tuple) and isinstance(value, list) else value
        values[name] = jnp.asarray(value) if isinstance(old, jax.Array) else value
    return dataclasses.replace(params, **values) if fields else params._replace(**values)

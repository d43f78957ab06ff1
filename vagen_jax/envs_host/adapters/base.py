"""What both adapters share: a prompt, observations as text or images, and answers as actions."""

import json
import math
import re
from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
from pydantic import Field, JsonValue

from vagen_jax.envs_host.base import GymImageEnv, Info, Obs, make_obs
from vagen_jax.errors import InputError
from vagen_jax.inputs import plugins
from vagen_jax.inputs.returns import is_won
from vagen_jax.inputs.settings import Settings
from vagen_jax.rollout.host.protocol import IMAGE

_MAX_NUMBERS = 4096
_MAX_ACTIONS = 1000


class AdapterConfig(Settings):
    """The keys of `env.config` for `env.name=gymnasium`."""

    id: str
    kwargs: dict[str, JsonValue] = {}
    goal: str = "Earn as much reward as you can."
    actions: tuple[str, ...] = ()
    render: bool = False
    success_return: float | None = None
    decimals: int = Field(default=2, ge=0, le=17)


class GymnaxKeys(AdapterConfig):
    """The keys of `env.config` for `env.name=gymnax`. The last four need it to be compiled."""

    params: dict[str, JsonValue] = {}
    max_actions_per_step: int = 1
    action_sep: str = ","
    format_reward: float = 0.0
    strict_format: bool = False


class Adapter(GymImageEnv):
    """A classic RL environment, played in text. A subclass implements `start` and `act`."""

    settings: Any
    config_type = AdapterConfig

    def __init__(self, env_config: dict[str, Any]) -> None:
        super().__init__(env_config)
        self.settings = self.config_type.parse(env_config, prefix="env.config.")

    @abstractmethod
    def start(self, seed: int) -> tuple[Any, Any]:
        """Makes and resets the environment, and returns its first observation and action space."""

    @abstractmethod
    def act(self, action: Any) -> tuple[Any, Any, Any, Any, Info]:
        """Steps the environment, and returns `(obs, reward, terminated, truncated, info)`."""

    async def reset(self, seed: int) -> tuple[Obs, Info]:
        observation, self._space = self.start(seed)
        self._names, self._return = self._action_names(), 0.0
        self._obs = _to_obs(observation, self.settings.decimals)
        first = self._names[0] if self._names else ",".join("0" * math.prod(self._space.shape))
        info = {"admissible_actions": list(self._names), "trial_reply": f"<answer>{first}</answer>"}
        return self._obs, info

    async def system_prompt(self) -> Obs:
        choices = f"Actions: {', '.join(self._names)}."
        if not self._names:
            low, high = (np.broadcast_to(each, self._space.shape).ravel() for each in self._bounds)
            ranges = ", ".join(f"{a:g} to {b:g}" for a, b in zip(low, high, strict=True))
            choices = f'An action is a number for each of these ranges, split by ",": {ranges}.'
        return make_obs(f"{self.settings.goal}\n{choices}\nReply as:\n<answer>action</answer>")

    async def step(self, action_str: str) -> tuple[Obs, float, bool, Info]:
        """Takes the action in the reply's `<answer>`. A reply with none skips its turn."""
        found = re.search(r"<answer>([^<]*)</answer>", action_str)
        answer = found[1].strip().lower() if found else ""
        if (action := self._parse_action(answer)) is None:
            info: Info = {"format_correct": False, "actions": [], "turn_skipped": True}
            return self._obs, 0.0, False, info
        observation, reward, terminated, truncated, info = self.act(action)
        self._return += float(reward)
        is_over = terminated or truncated
        self._obs = _to_obs(observation, self.settings.decimals)
        if (enough := self.settings.success_return) is not None:
            won = is_won(self._return, enough, is_over)
            info = info | {"success": won, "is_success": won}
        ours = {"format_correct": True, "actions": [answer], "truncated": not terminated}
        return self._obs, float(reward), is_over, info | ours | {"turn_skipped": False}

    @property
    def _bounds(self) -> tuple[np.ndarray, np.ndarray]:
        return np.asarray(self._space.low), np.asarray(self._space.high)

    def _action_names(self) -> tuple[str, ...]:
        """Returns the names of a `Discrete` space's actions, or none for a `Box`."""
        kind, names = type(self._space).__name__, self.settings.actions
        if kind == "Box" and not names:
            return ()
        if kind != "Discrete" or self._space.n > _MAX_ACTIONS:
            raise InputError(
                f"the adapter takes a Discrete action space of up to {_MAX_ACTIONS}, which "
                f"env.config.actions may name, or a Box; this is a {kind}"
            )
        if names and not len(names) == len({name.lower() for name in names}) == self._space.n:
            raise InputError(f"env.config.actions should hold {self._space.n} different names")
        return names or tuple(map(str, range(self._space.n)))

    def _parse_action(self, answer: str) -> Any:
        """Returns the action that an answer names, or None if it names none."""
        if self._names:
            first = int(getattr(self._space, "start", 0))
            indices = {name.lower(): first + index for index, name in enumerate(self._names)}
            return indices.get(answer)
        try:
            numbers = np.array(list(map(float, answer.split(",")))).reshape(self._space.shape)
        except ValueError:
            return None
        most = np.finfo(np.float32).max
        if not (abs(numbers) <= most).all():
            return None
        return np.clip(numbers, *self._bounds).astype(self._space.dtype)


def load_class(id_: str) -> Callable[..., Any] | None:
    """Imports the class that `module:Class` names, or returns None for a registered id.

    A registered id may also name a module, but it ends in a version.
    """
    return plugins.load(id_) if plugins.is_import_path(id_) else None


def _to_obs(observation: Any, decimals: int) -> Obs:
    """Writes an observation out as text. A uint8 array shaped like a picture becomes an image."""
    images = []

    def describe(value: Any) -> str:
        if isinstance(value, str):
            return value.replace(IMAGE, "[image]")
        if isinstance(value, dict):
            return "\n".join(f"{name}: {describe(inner)}" for name, inner in value.items())
        if isinstance(value, tuple):
            return ", ".join(map(describe, value))
        array = np.asarray(value)
        if array.dtype == np.uint8 and array.ndim == 3 and array.shape[-1] == 3:
            images.append(array)
            return IMAGE
        if array.size > _MAX_NUMBERS:
            raise InputError(f"an observation has more than {_MAX_NUMBERS} numbers to write out")
        is_real = array.dtype.kind == "f"
        return json.dumps((array.astype(float).round(decimals) if is_real else array).tolist())

    return make_obs(f"Observation:\n{describe(observation)}", images)

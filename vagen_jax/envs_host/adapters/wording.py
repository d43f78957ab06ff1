"""What both adapters share: a prompt, observations as text or an image, and answers as actions."""

import json
import math
import re
from abc import abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from pydantic import Field, JsonValue

from vagen_jax.envs_host.base import GymImageEnv, Info, Obs, make_obs
from vagen_jax.errors import InputError
from vagen_jax.inputs import plugins
from vagen_jax.inputs.settings import Settings
from vagen_jax.rollout.host.protocol import IMAGE

_MOST_NUMBERS = 4096
_MOST_ACTIONS = 1000


class AdapterConfig(Settings):
    id: str
    kwargs: dict[str, JsonValue] = {}
    goal: str = "Earn as much reward as you can."
    actions: tuple[str, ...] = ()
    render: bool = False
    success_return: float | None = None
    decimals: int = Field(default=2, ge=0, le=17)


class Stepped(NamedTuple):
    observation: Any
    reward: float
    terminated: bool
    truncated: bool
    info: Info


class Adapter(GymImageEnv):
    def __init__(self, env_config: dict[str, Any]) -> None:
        super().__init__(env_config)
        self.settings = AdapterConfig.parse(env_config, prefix="env.config.")

    @abstractmethod
    def start(self, seed: int) -> tuple[Any, Any]:
        """The first observation, and the action space."""

    @abstractmethod
    def act(self, action: Any) -> Stepped: ...

    async def reset(self, seed: int) -> tuple[Obs, Info]:
        seen, self._space = self.start(seed)
        self._names, self._return = self._action_names(), 0.0
        self._shown = _worded(seen, self.settings.decimals)
        trial = f"<answer>{self._first_answer()}</answer>"
        return self._shown, {"admissible_actions": list(self._names), "trial_reply": trial}

    async def system_prompt(self) -> Obs:
        choices = f"Actions: {', '.join(self._names)}."
        if not self._names:
            low, high = (np.broadcast_to(each, self._space.shape).ravel() for each in self._bounds)
            ranges = ", ".join(f"{a:g} to {b:g}" for a, b in zip(low, high, strict=True))
            choices = f'An action is a number for each of these ranges, split by ",": {ranges}.'
        return make_obs(f"{self.settings.goal}\n{choices}\nReply as:\n<answer>action</answer>")

    async def step(self, action_str: str) -> tuple[Obs, float, bool, Info]:
        """A reply that names no action skips its turn, and the environment is not stepped."""
        found = re.search(r"<answer>([^<]*)</answer>", action_str)
        answer = found[1].strip().lower() if found else ""
        if (action := self._action(answer)) is None:
            return (
                self._shown,
                0.0,
                False,
                {"format_correct": False, "actions": [], "turn_skipped": True},
            )
        seen, reward, terminated, truncated, info = self.act(action)
        self._return, is_over = self._return + reward, terminated or truncated
        self._shown = _worded(seen, self.settings.decimals)
        if (enough := self.settings.success_return) is not None:
            # An episode begins above a threshold that is not positive.
            won = self._return >= enough and (enough > 0 or is_over)
            info = info | {"success": won, "is_success": won}
        ours = {"format_correct": True, "actions": [answer], "truncated": not terminated}
        return self._shown, reward, is_over, info | ours | {"turn_skipped": False}

    def _first_answer(self) -> str:
        return self._names[0] if self._names else ",".join("0" * math.prod(self._space.shape))

    @property
    def _bounds(self) -> tuple[np.ndarray, np.ndarray]:
        return np.asarray(self._space.low), np.asarray(self._space.high)

    def _action_names(self) -> tuple[str, ...]:
        """Empty for a box."""
        kind, names = type(self._space).__name__, self.settings.actions
        if kind == "Box" and not names:
            return ()
        if kind != "Discrete" or self._space.n > _MOST_ACTIONS:
            raise InputError(
                f"the adapter takes a Discrete action space of up to {_MOST_ACTIONS}, which "
                f"env.config.actions may name, or a Box; this is a {kind}"
            )
        if names and len({name.lower() for name in names}) != self._space.n:
            raise InputError(f"env.config.actions should hold {self._space.n} different names")
        return names or tuple(map(str, range(self._space.n)))

    def _action(self, answer: str) -> Any:
        if self._names:
            first = int(getattr(self._space, "start", 0))
            places = {name.lower(): first + place for place, name in enumerate(self._names)}
            return places.get(answer)
        try:
            numbers = np.array(list(map(float, answer.split(",")))).reshape(self._space.shape)
        except ValueError:
            return None
        most = np.finfo(np.float32).max
        if not (abs(numbers) <= most).all():
            return None
        return np.clip(numbers, *self._bounds).astype(self._space.dtype)


def named_class(id_: str) -> Callable[..., Any] | None:
    """None for a registered id, which may also name a module but ends in a version."""
    return plugins.load(id_) if plugins.is_import_path(id_) else None


def _worded(observation: Any, decimals: int) -> Obs:
    """Bytes shaped like a picture are shown as one."""
    images = []

    def word(value: Any) -> str:
        if isinstance(value, str):
            return value.replace(IMAGE, "[image]")
        if isinstance(value, dict):
            return "\n".join(f"{name}: {word(inner)}" for name, inner in value.items())
        if isinstance(value, tuple):
            return ", ".join(map(word, value))
        array = np.asarray(value)
        if array.dtype == np.uint8 and array.ndim == 3 and array.shape[-1] == 3:
            images.append(array)
            return IMAGE
        if array.size > _MOST_NUMBERS:
            raise InputError(f"an observation has more than {_MOST_NUMBERS} numbers to write out")
        is_real = array.dtype.kind == "f"
        return json.dumps((array.astype(float).round(decimals) if is_real else array).tolist())

    return make_obs(f"Observation:\n{word(observation)}", images)

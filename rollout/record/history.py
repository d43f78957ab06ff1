"""An episode as its environment saw it: texts, pictures and actions, where a trajectory has ids."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, UInt8

from vagen_jax.envs_jax.game import Game, State
from vagen_jax.envs_jax.template import Filled
from vagen_jax.errors import listed
from vagen_jax.rollout.host.protocol import IMAGE
from vagen_jax.rollout.text import prompts

Frame = UInt8[np.ndarray, "height width 3"]


class View(NamedTuple):
    """An observation, and the `info` that the environment gave with it."""

    text: str  # With one `IMAGE` for each frame.
    frames: tuple[int, ...]  # Indices into the episode's frames.
    info: dict[str, Any]
    image_tokens: tuple[int, ...] = ()  # Of each frame, unless all have the usual size.
    messages: tuple[tuple[str, str], ...] | None = None  # As in an `Observation`.

    @property
    def is_from_tools(self) -> bool:
        return bool(self.messages and self.messages[0][0] == "tool")

    def words(self, key: str) -> str | None:
        """Returns the text that `info` has under `key`, if it has any."""
        value = self.info.get(key)
        return value if isinstance(value, str) else None

    def amount(self, key: str) -> float:
        """Returns the number that `info` has under `key`, or 0."""
        value = self.info.get(key)
        return float(value) if isinstance(value, int | float) else 0.0

    def metrics(self, group: str) -> dict[str, Any]:
        """Returns VAGEN's `turn_metrics` or `traj_metrics`."""
        groups = self.info.get("metrics")
        found = groups.get(group) if isinstance(groups, dict) else None
        return found if isinstance(found, dict) else {}


class Tally(NamedTuple):
    """A sum and its count, which add up over episodes to a mean. Without a count, a total."""

    total: float
    among: float | None = None

    @classmethod
    def of(cls, values: Any) -> "Tally":
        """Returns the sum and the count of some values."""
        return cls(float(np.sum(values, dtype=float)), float(np.size(values)))


class History(ABC):
    """One episode as its environment saw it, in the same form under both drivers.

    Turn t leads from view t to view t + 1. An episode that was left out has no views.
    """

    source: str | None = None  # The label under which a mix of environments logs its metrics.
    failure: str | None = None  # Why the environment failed, if it did.
    traceback: str = ""
    max_observation_tokens: int | None = None
    max_format_reward: float = 0.0  # What a well-formed reply can earn in a turn.
    max_turns: int
    system: View
    views: Sequence[View]
    frames: Sequence[Frame]

    @abstractmethod
    def actions(self, turn: int) -> list[str]:
        """Returns the actions that ran in a turn."""

    @abstractmethod
    def objects(self, turn: int) -> Mapping[str, Any] | None:
        """Returns where things truly are before a turn, if the environment says."""

    @abstractmethod
    def log_fields(self) -> tuple[dict[str, Any], list[dict[str, Any]]]:
        """Returns what the episode log shows of the environment: in all, and for each turn."""

    def tallies(self) -> dict[str, Tally]:
        """Returns the metrics that only the environment knows."""
        return {}


def listed_actions(actions: Sequence[str]) -> str:
    """Writes a turn's actions in one line."""
    return ", ".join(actions or ["none"])


def failure_warning(histories: Sequence[History]) -> str | None:
    """Says how many environments failed, and the commonest causes, if any did."""
    causes = Counter(f"{each.source}: {each.failure}" for each in histories if each.failure)
    if not causes:
        return None
    commonest = listed(dict(causes.most_common(3)))
    return f"{causes.total()} of {len(histories)} environments failed ({commonest})"


def game_view(
    env: Game, state: State, turn: int, idled: bool, prompt: prompts.PromptLength
) -> View:
    """Returns what a built-in game shows before a turn. Its frame has the turn's number."""
    caption, statement = jax.device_get(_texts(env, state))
    frames = (turn,) if env.config.render_mode == "vision" else ()
    text = prompts.observation(caption, turn + 1, turn, idled).text()
    text += IMAGE * len(frames) + prompts.after_observation(env, prompt)
    state_text = env.describe(state) or statement.text()
    return View(text, frames, {"caption": caption.text(), "state_text": state_text})


@partial(jax.jit, static_argnums=0)
def draw(env: Game, state: State) -> UInt8[Array, "height width 3"]:
    """Draws one state, for a caller on the host."""
    return env.draw(state)


@partial(jax.jit, static_argnums=0)
def _texts(env: Game, state: State) -> tuple[Filled, Filled]:
    return env.caption(state), env.statement(state)

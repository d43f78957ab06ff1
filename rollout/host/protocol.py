"""The messages between the host driver and its environments. Workers import it, so it is light."""

from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

if TYPE_CHECKING:
    from jaxtyping import UInt8

IMAGE = "<image>"


class Task(NamedTuple):
    """One episode to play."""

    name: str  # Of a built-in environment or an entry point, or a class's import path.
    config: Mapping[str, Any]  # For its constructor, as JSON values.
    seed: int
    source: str = "default"  # The label under which its metrics are logged.
    max_turns: int | None = None  # These two can only lower the rollout's own limits.
    max_reply_tokens: int | None = None
    max_observation_tokens: int | None = None
    split: str = "train"
    tools: tuple[str, ...] = ()  # Import paths,
    tool_schemas: str = ""  # and the JSON that describes them to a model.


class Observation(NamedTuple):
    """What an environment shows: a text, and the images in it."""

    text: str  # With one `IMAGE` for each image.
    images: "tuple[UInt8[np.ndarray, '_ _ 3'], ...]" = ()
    # The same text as a chat's roles and messages: a data set's own, or the results of tools.
    messages: tuple[tuple[str, str], ...] | None = None


class Opening(NamedTuple):
    """What an environment's `reset` and `system_prompt` give."""

    system: Observation
    observation: Observation
    info: dict[str, Any]  # JSON values.


class Outcome(NamedTuple):
    """What an environment's `step` gives."""

    observation: Observation
    reward: float
    done: bool
    info: dict[str, Any]


class Failure(NamedTuple):
    """The end of an episode whose environment raised, hung, died or broke its contract."""

    cause: str
    is_outage: bool = False  # A lost connection or the like, which no reply can have caused.
    traceback: str = ""

    @property
    def in_full(self) -> str:
        """The cause, with any traceback."""
        return f"{self.cause}\n{self.traceback}".strip()


class Environments(Protocol):
    """A batch of episodes, numbered by their tasks' order. Each call serves them concurrently."""

    def reset(self, tasks: Sequence[Task]) -> list[Opening | Failure]:
        """Ends any earlier batch, and starts an episode for each task."""

    def step(
        self, replies: Mapping[int, str], cut_off: Collection[int] = ()
    ) -> dict[int, Outcome | Failure]:
        """Gives some episodes their replies. `cut_off` names those that ran out of tokens."""

    def ask_expert(self, episodes: Collection[int]) -> dict[int, str | Failure]:
        """Returns the `expert_reply` of each of these episodes' environments."""

    def finish(self) -> None:
        """Closes the batch's environments."""

"""What passes between the host driver and its environments. Light, since workers import it."""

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


class Observation(NamedTuple):
    text: str  # With one `IMAGE` for each image.
    images: "tuple[UInt8[np.ndarray, '_ _ 3'], ...]" = ()


class Opening(NamedTuple):
    system: Observation
    observation: Observation
    info: dict[str, Any]  # JSON values.


class Outcome(NamedTuple):
    observation: Observation
    reward: float
    done: bool
    info: dict[str, Any]


class Failure(NamedTuple):
    """The environment raised, hung, died or broke its contract, and its episode is over."""

    cause: str
    is_outage: bool = False  # A lost connection or the like, which no reply can have caused.
    traceback: str = ""

    @property
    def in_full(self) -> str:
        return f"{self.cause}\n{self.traceback}".strip()


class Environments(Protocol):
    """A batch of episodes, numbered by their tasks' order. Each call serves them concurrently."""

    def reset(self, tasks: Sequence[Task]) -> list[Opening | Failure]:
        """Ends any earlier batch first."""

    def step(
        self, replies: Mapping[int, str], cut_off: Collection[int] = ()
    ) -> dict[int, Outcome | Failure]:
        """`cut_off` names the episodes whose reply ran out of tokens."""

    def ask_expert(self, episodes: Collection[int]) -> dict[int, str | Failure]: ...

    def finish(self) -> None:
        """Close the batch's environments."""

"""VAGEN's contract for an environment."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from vagen_jax.rollout.host.protocol import IMAGE

Obs = dict[str, Any]
"""`obs_str`, and optionally `multi_modal_input`: {"<image>": one PIL image for each marker}."""
Info = dict[str, Any]


class GymImageEnv(ABC):
    """One instance plays one episode."""

    def __init__(self, env_config: dict[str, Any]) -> None:
        self.config = env_config

    @abstractmethod
    async def reset(self, seed: int) -> tuple[Obs, Info]: ...

    @abstractmethod
    async def system_prompt(self) -> Obs:
        """Called after `reset`."""

    @abstractmethod
    async def step(self, action_str: str) -> tuple[Obs, float, bool, Info]:
        """Takes the whole reply. A true `success` in the info ends the episode as a win."""

    async def close(self) -> None:  # noqa: B027
        """Most environments hold nothing."""

    async def expert_reply(self) -> str:
        """A whole reply that leads towards a win from here, for cold starts and `solver`."""
        raise NotImplementedError("this environment has no expert")


def make_obs(text: str, images: Sequence[Any] = ()) -> Obs:
    return {"obs_str": text} | ({"multi_modal_input": {IMAGE: list(images)}} if images else {})

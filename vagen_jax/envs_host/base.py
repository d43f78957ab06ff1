"""The base class for environments written in Python, with the same interface as VAGEN's."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from vagen_jax.rollout.host.protocol import IMAGE

Obs = dict[str, Any]
"""An observation: `obs_str`, and optionally `multi_modal_input`, {"<image>": a list of images}."""
Info = dict[str, Any]


class GymImageEnv(ABC):
    """An environment that shows text and images, and takes a model's reply as its action.

    Each episode has an instance of its own, whose `self.config` is the run's `env.config`. The
    driver calls `reset`, then `system_prompt`, then `step` once a turn, and last `close`. Instances
    run concurrently, by default each in its own process, so a method may block.

    An observation is a dict with its text in `obs_str`. For each `<image>` in that text, the list
    `obs["multi_modal_input"]["<image>"]` holds a PIL image or an array of uint8. An exception, a
    time-out or a malformed result ends the episode, and the others go on.
    docs/custom-environments.md lists the keys that an `info` may have, all of them optional.

        class Echo(GymImageEnv):  # Train on it with env.name=my_envs:Echo
            async def reset(self, seed):
                self.number = str(seed % 10)
                return {"obs_str": self.number}, {}

            async def system_prompt(self):
                return {"obs_str": "Repeat the number."}

            async def step(self, action_str):
                won = action_str.strip() == self.number
                return {"obs_str": "Done."}, float(won), True, {"success": won}
    """

    def __init__(self, env_config: dict[str, Any]) -> None:
        self.config = env_config

    @abstractmethod
    async def reset(self, seed: int) -> tuple[Obs, Info]:
        """Starts the episode that `seed` selects, and returns its first observation and an info.

        Add a parameter named `split` to be given "train" or "val".
        """

    @abstractmethod
    async def system_prompt(self) -> Obs:
        """Returns the system prompt, as an observation. It is called after `reset`."""

    @abstractmethod
    async def step(self, action_str: str) -> tuple[Obs, float, bool, Info]:
        """Plays the model's whole reply, and returns `(obs, reward, done, info)`.

        A true `success` in the info ends the episode as a win. Add a parameter named `cut_off` to
        be told whether the reply ran out of tokens.
        """

    async def close(self) -> None:  # noqa: B027
        """Releases whatever the episode holds. By default it does nothing."""

    async def expert_reply(self) -> str:
        """Returns a whole reply that leads from the present state towards a win.

        Only cold starts and `evaluate --backend solver` need it.
        """
        raise NotImplementedError("this environment has no expert")


def make_obs(text: str, images: Sequence[Any] = ()) -> Obs:
    """Returns an observation of `text`, which should have one `<image>` for each image."""
    return {"obs_str": text} | ({"multi_modal_input": {IMAGE: list(images)}} if images else {})

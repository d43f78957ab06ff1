"""A slow environment, in a file of its own so that a worker imports nothing else."""

import asyncio
import time

import numpy as np

from vagen_jax.envs_host.base import GymImageEnv, Info, Obs, make_obs


class SlowEnv(GymImageEnv):
    """An environment of noise, whose steps sleep for `seconds`: blocking if it `blocks`."""

    async def reset(self, seed: int) -> tuple[Obs, Info]:
        self._generator = np.random.default_rng(seed)
        return self._noise(), {}

    async def system_prompt(self) -> Obs:
        return make_obs("Wait.")

    async def step(self, action_str: str) -> tuple[Obs, float, bool, Info]:
        if self.config.get("blocks"):
            time.sleep(self.config["seconds"])
        else:
            await asyncio.sleep(self.config["seconds"])
        return self._noise(), self._generator.random(), False, {}

    def _noise(self) -> Obs:
        return make_obs(
            "<image>", [self._generator.integers(256, size=(96, 96, 3), dtype=np.uint8)]
        )

"""A slow environment, in a file of its own so that a worker imports nothing else."""

import asyncio
import time

import numpy as np

from vagen_jax.envs_host.base import GymImageEnv, Info, Obs, make_obs

STEP_SECONDS = 0.1


class SlowEnv(GymImageEnv):
    """An environment whose steps only sleep: blocking if its config says `blocks`."""

    async def reset(self, seed: int) -> tuple[Obs, Info]:
        return make_obs("ready"), {}

    async def system_prompt(self) -> Obs:
        return make_obs("Wait.")

    async def step(self, action_str: str) -> tuple[Obs, float, bool, Info]:
        if self.config["blocks"]:
            time.sleep(STEP_SECONDS)
        else:
            await asyncio.sleep(STEP_SECONDS)
        return make_obs("<image>", [np.zeros((96, 96, 3), np.uint8)]), 0.0, False, {}

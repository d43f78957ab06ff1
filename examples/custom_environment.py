"""Trains on an environment that is written in Python: name the colour of a picture.

python examples/custom_environment.py [key=value ...]
"""

import random
import sys
from pathlib import Path

from PIL import Image

from vagen_jax import Trainer, load_config
from vagen_jax.envs_host import GymImageEnv


class NameTheColour(GymImageEnv):
    async def system_prompt(self) -> dict:
        return {"obs_str": "Name the colour, as in <answer>red</answer>."}

    async def reset(self, seed: int) -> tuple[dict, dict]:
        self.colour = random.Random(seed).choice(self.config["colours"])
        picture = Image.new("RGB", (32, 32), self.colour)
        return {"obs_str": "<image>", "multi_modal_input": {"<image>": [picture]}}, {}

    async def step(self, action_str: str) -> tuple[dict, float, bool, dict]:
        won = action_str == f"<answer>{self.colour}</answer>"
        return {"obs_str": "Done."}, float(won), True, {"success": won}


config = load_config(Path(__file__).with_suffix(".yaml"), *sys.argv[1:], preset="cpu")
with Trainer(config) as trainer:
    trainer.fit()
    print("success:", trainer.evaluate()["success_rate"])

"""Host environments as a user would write them. Workers import this, so it stays light."""

import asyncio
import builtins
import os
import random
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from PIL import Image

from vagen_jax.envs_host import GymImageEnv

GALLERY, FAULTY = "tests.toys:Gallery", "tests.toys.Faulty"


class Gallery(GymImageEnv):
    """Observations of any length, with up to `images` pictures of several sizes."""

    async def reset(self, seed):
        self.chance, self.seed, self.turn = random.Random(seed), seed, 0
        return self.shown(), {}

    async def system_prompt(self):
        text = "Say up to win the game, and say down to go on with it. " * 2
        if self.config.get("images") and self.seed % 2:
            return {"obs_str": f"{text}<image>", "multi_modal_input": {"<image>": [picture(0)]}}
        return {"obs_str": text}

    async def step(self, action_str):
        self.turn += 1
        won = "up" in action_str and self.turn > self.seed % 3
        info = {"is_success": won, "metrics": {"turn_metrics": {"letters": len(action_str)}}}
        return self.shown(), 1.0 if won else -0.125, False, info

    async def close(self):
        pass

    async def expert_reply(self):
        return "<answer>up</answer>"

    def shown(self):
        count = self.chance.randint(0, self.config.get("images", 0))
        words = [" box" * self.chance.choice([0, 1, 5, 40]) for _ in range(count + 1)]
        pictures = [picture(self.chance.randrange(6)) for _ in range(count)]
        text = f"Turn {self.turn}:" + "<image>".join(words) + "."
        return {"obs_str": text, "multi_modal_input": {"<image>": pictures}}


def picture(number):
    shape = [(32, 48, 3), (32, 48, 3), (9, 5, 3)][number % 3]
    return Image.fromarray(np.random.default_rng(number).integers(256, size=shape, dtype=np.uint8))


class Faulty(Gallery):
    """Goes wrong in its second step, in the way that `faults` names for its seed."""

    async def reset(self, seed):
        self.fault = self.config["faults"].get(str(seed))
        if folder := self.config.get("pids"):
            child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
            (Path(folder) / f"{os.getpid()} {child.pid}").touch()
        if folder := self.config.get("parents"):
            with (Path(folder) / str(os.getppid())).open("a") as file:
                print(seed, file=file)
        if self.fault == "at reset":
            raise OSError("no licence")
        return await super().reset(seed)

    async def step(self, action_str):
        obs, reward, done, info = await super().step(action_str)
        if Path(self.config.get("outage", "")).is_file():
            raise ConnectionError("down")
        match self.turn == 2 and self.fault:
            case "raises":
                raise KeyError("door")
            case "disconnects":
                raise ConnectionError
            case "exits":
                sys.exit(3)
            case "blocks":
                time.sleep(600)
            case "awaits":
                await asyncio.sleep(600)
            case "spins":
                sum(range(10**15))  # In C, so no other thread of its process runs.
            case "dies":
                os._exit(7)
            case "miscounts":
                obs["obs_str"] += "<image>"
            case "pays nan":
                reward = float("nan")
        return obs, reward, done, info


class Meeting(Gallery):
    """A step returns only once all `count` episodes are inside theirs."""

    async def step(self, action_str):
        folder = Path(self.config["folder"])
        (folder / str(self.seed)).touch()
        while len(list(folder.iterdir())) < self.config["count"]:
            time.sleep(0.01) if self.seed % 2 else await asyncio.sleep(0.01)
        return await super().step(action_str)


class NoExpert:
    """Of VAGEN's first generation: no base class, and nothing async."""

    def __init__(self, env_config):
        pass

    def reset(self, seed):
        return {"obs_str": "Hello."}, {}

    def system_prompt(self):
        return "Greet."

    def step(self, action_str):
        return {"obs_str": "Bye."}, 1, True, None

    def close(self):
        pass


class Scripted(GymImageEnv):
    """Its one step returns whatever the test has put in `returned`."""

    returned = ()

    async def reset(self, seed):
        return {"obs_str": "Go."}, {}

    async def system_prompt(self):
        return {"obs_str": "Play."}

    async def step(self, action_str):
        return self.returned

    async def expert_reply(self):
        return "go"


class Gamble(Scripted):
    """Seeds below `wins` win at once. The others cost a turn, and then may raise `error`."""

    async def reset(self, seed):
        self.seed, self.turn = seed, 0
        if self.config.get("bad_resets") and seed % self.config["bad_resets"]:
            raise OSError("no such level")
        return {"obs_str": "Go."}, {"about": self.config.get("about")}

    async def step(self, action_str):
        self.turn += 1
        if self.seed < self.config.get("wins", 0):
            return {"obs_str": "Won."}, 1.0, True, {"success": True}
        is_due = self.turn == 2 and self.seed % self.config.get("every", 1) == 0
        if is_due and (error := self.config.get("error")):
            raise getattr(builtins, error)(self.config.get("message", "lost"))
        return {"obs_str": f"Turn {self.turn}."}, -self.config.get("cost", 0), False, {}


class Lottery(Scripted):
    """Pays at random, but for every third seed, which raises and is added to `file`."""

    async def reset(self, seed):
        self.seed = seed
        return {"obs_str": "Go."}, {}

    async def step(self, action_str):
        if self.seed % 3 == 0:
            with open(self.config["file"], "a") as file:
                print(self.seed, file=file)
            raise KeyError(self.seed)
        return {"obs_str": "Done."}, random.random(), True, {}


class Rows(Scripted):
    """A data set with 1,000 training rows and 10 for validation, which it tells apart."""

    async def reset(self, seed, split):
        rows = {"train": 1000, "val": 10}[split]
        return {"obs_str": f"{split} {seed % rows}"}, {"split_size": np.array([rows])}

    async def step(self, action_str):
        return {"obs_str": "Done."}, 0.0, True, {}


class RowsBySeed(Rows):
    """The same, but it goes by the seed."""

    async def reset(self, seed):
        return await super().reset(seed, "val" if seed < 2**20 else "train")


class Locked(Gallery):
    async def reset(self, seed):
        assert self.config["api_key"] == "open-sesame"
        return await super().reset(seed)

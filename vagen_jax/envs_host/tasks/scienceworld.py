"""ScienceWorld, on its own simulator, with RLVMR's splits."""

import random
import re
import shutil
import threading
from typing import Any, Literal

from vagen_jax.envs_host.tasks.loading import import_extra
from vagen_jax.envs_host.tasks.text_task import GameState, TextConfig, TextTask
from vagen_jax.errors import InputError, unknown_name

_HELD_OUT_IN_L2 = (
    "change-the-state-of-matter-of",
    "chemistry-mix-paint-tertiary-color",
    "find-plant",
    "grow-plant",
    "identify-life-stages-2",
    "inclined-plane-friction-unnamed-surfaces",
    "lifespan-longest-lived-then-shortest-lived",
    "measure-melting-point-unknown-substance",
    "mendelian-genetics-unknown-plant",
    "test-conductivity-of-unknown-substances",
)
_IN_NO_SPLIT = "use-thermometer"
_QUESTION = "Ambiguous request"
_NOT_UNDERSTOOD = ("No known action", _QUESTION, "ERROR:")

# A worker keeps its JVM from episode to episode, so `host.max_open` bounds their number.
_per_worker = threading.local()


class ScienceWorldConfig(TextConfig):
    """The keys of `env.config` for ScienceWorld."""

    level: Literal["L0", "L1", "L2"] = "L0"
    tasks: tuple[str, ...] = ()
    simplification: str = "easy"


class ScienceWorld(TextTask[ScienceWorldConfig]):
    """The ScienceWorld benchmark. A seed selects a task and one of its variations."""

    config_type = ScienceWorldConfig
    role = "You carry out a science task in a house, by text commands. Focus only on what it names."
    exploring = ("look", "go to", "teleport", "open")

    def start(self, seed: int) -> tuple[str, GameState]:
        config, self._world = self.settings, _simulator()
        part = "train" if config.split == "train" else "dev" if config.level == "L0" else "test"
        pairs = [(task, each) for task in self._tasks() for each in self._variations(task)[part]]
        random.Random(0).shuffle(pairs)
        self.split_size, self._gold = len(pairs), list[str]()
        self._chosen = *pairs[seed % len(pairs)], config.simplification
        first = self._load()
        self._forms = ", ".join(self._world.get_possible_actions())
        task_text = self._world.get_task_description().removeprefix("Task Description:").strip()
        return task_text, self._game_state(first)

    def execute(self, command: str) -> GameState:
        # The package's own `step` lists every valid command, which takes most of its time.
        return self._game_state(self._world.server.step(command))

    def expert_command(self) -> str:
        """Returns the gold path's next command. The path holds only if followed from the start."""
        if not self._gold and not self.turns:
            self._world.load(*self._chosen, generateGoldPath=True)
            self._gold = self._world.get_gold_action_sequence()
            self._load()
        return self._gold[self.turns] if self.turns < len(self._gold) else "wait1"

    def _load(self) -> str:
        """Loads the episode and takes a step, since loading leaves the last score in place."""
        self._world.load(*self._chosen)
        return self._world.server.step("look around")

    def _variations(self, task: str) -> dict[str, list[int]]:
        if task not in _per_worker.variations:
            self._world.load(task, 0, "")
            parts = ("train", "dev", "test")
            _per_worker.variations[task] = {
                p: getattr(self._world, f"get_variations_{p}")() for p in parts
            }
        return _per_worker.variations[task]

    def _tasks(self) -> list[str]:
        config, known = self.settings, sorted(self._world.get_task_names())
        for name in set(config.tasks).difference(known):
            raise unknown_name("ScienceWorld task", name, known)
        tasks = sorted(config.tasks) or [name for name in known if name != _IN_NO_SPLIT]
        if config.level == "L2":
            tasks = [name for name in tasks if (name in _HELD_OUT_IN_L2) == (config.split == "val")]
        if not tasks:
            raise InputError(f"none of env.config.tasks is in L2's {config.split} split")
        return tasks

    def _game_state(self, text: str) -> GameState:
        """Reads the simulator's state. A wrong `focus on` scores below zero, and ends the game."""
        score, things = round(self._world.server.getScore(), 2), self._world.get_possible_objects()
        hint = f"Commands: {self._forms}\nOBJ may be: {', '.join(things)}"
        is_over = score < 0 or self._world.server.getCompleted()
        # Those with two objects would be thousands.
        forms = [form for form in self._forms.split(", ") if form.count("OBJ") < 2]
        commands = tuple(dict.fromkeys(f.replace("OBJ", thing) for f in forms for thing in things))
        if text.startswith(_QUESTION):  # Until it is answered, nothing but a number is understood.
            commands = tuple(re.findall(r"(?m)^\s*(\d+):", text))
            hint = f"Commands: {', '.join(commands)}"
        is_effective = not text.startswith(_NOT_UNDERSTOOD)
        return GameState(text.strip(), hint, is_effective, is_over, max(score, 0), commands)


def _simulator() -> Any:
    """Returns this worker's simulator, and starts one if there is none or it has died."""
    if (
        not hasattr(_per_worker, "world")
        or _per_worker.world._gateway.java_process.poll() is not None
    ):
        package = import_extra("scienceworld", "scienceworld")
        if shutil.which("java") is None:
            raise InputError("scienceworld needs Java, such as Debian's default-jre-headless")
        _per_worker.world, _per_worker.variations = package.ScienceWorldEnv(), {}
    return _per_worker.world

"""The engine as an environment."""

import random
import threading
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from vagen_jax.envs_host.tasks.alfworld import official
from vagen_jax.envs_host.tasks.alfworld.generator import TYPES, generate_game
from vagen_jax.envs_host.tasks.extras import package_of
from vagen_jax.envs_host.tasks.text_task import Advice, Scene, TextConfig, TextTask
from vagen_jax.errors import InputError

_HELD_OUT_IN_L2 = (5, 6)
_NOTHING = "Nothing happens."
_BEFORE_TASK = "Your task is to: "

# Each engine maps a copy of the planner for good, so a seat keeps one.
_seat = threading.local()


class ALFWorldConfig(TextConfig):
    level: Literal["L0", "L1", "L2"] = "L0"
    task_types: tuple[Annotated[int, Field(ge=1, le=len(TYPES))], ...] = (1, 2, 3, 4, 5, 6)
    games: Literal["official", "generated"] | None = None


class ALFWorld(TextTask[ALFWorldConfig]):
    config_type = ALFWorldConfig
    role = "You do a chore in a house, by text commands. Give one of those that are listed."

    def begin(self, seed: int) -> tuple[str, Scene]:
        self._engine, self._plan = _engine(), list[str]()
        self._engine.load(self._game(seed))
        state = self._engine.reset()
        room, _, task = state.feedback.rpartition(_BEFORE_TASK)
        return task.strip(), _scene_of(state, room.strip().rpartition("\n")[2])

    def obey(self, command: str) -> Scene:
        state, _, _ = self._engine.step(command)
        return _scene_of(state, state.feedback.strip())

    def advise(self) -> Advice:
        """The engine's planner, from the start. It knows where things are, so it never searches."""
        if not self.turns:
            self._engine.request_infos.policy_commands = True
            self._plan = self._engine.reset()["policy_commands"]
            self._engine.request_infos.policy_commands = False
        command = [*self._plan[self.turns :], "look"][0]
        return Advice(command, command.startswith(("go to", "open")))

    def _game(self, seed: int) -> dict[str, Any]:
        config, info = self.settings, package_of("alfworld", "alfworld.info")
        kinds = tuple(
            TYPES[number - 1]
            for number in config.task_types
            if config.level != "L2" or (number in _HELD_OUT_IN_L2) == (config.split == "val")
        )
        if not kinds:
            raise InputError(f"none of env.config.task_types is in the {config.split} split")
        part = "valid_seen" if config.level == "L0" else "valid_unseen"
        part = "train" if config.split == "train" else part
        if (config.games or official.games_at_hand()) == "official":
            files = official.game_files(official.folder() / part, kinds)
            self.about, self.split_size = f"the games are in {official.folder()}", len(files)
            return official.read_game(files[seed % len(files)])
        self.about, chance = "the games are generated", random.Random(f"{part} {seed}")
        task, problem = generate_game(kinds[seed % len(kinds)], part != "valid_unseen", chance)
        return {
            "pddl_domain": Path(info.ALFRED_PDDL_PATH).read_text(),
            "grammar": Path(info.ALFRED_TWL2_PATH).read_text().replace("UNKNOWN GOAL", task),
            "pddl_problem": problem,
        }


def _scene_of(state: Any, text: str) -> Scene:
    commands = tuple(each for each in state["admissible_commands"] if each != "help")
    choices, won = f"Commands: {', '.join(commands)}", float(state["won"])
    return Scene(text, choices, text != _NOTHING, score=won, commands=commands)


def _engine() -> Any:
    if not hasattr(_seat, "engine"):
        alfworld = package_of("alfworld", "alfworld.agents.environment.alfred_tw_env")
        textworld = package_of("alfworld", "textworld")
        infos = textworld.EnvInfos(won=True, admissible_commands=True)
        _seat.engine = alfworld.AlfredDemangler(textworld.envs.PddlEnv(infos))
    return _seat.engine

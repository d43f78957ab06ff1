"""ALFWorld as an environment, on TextWorld's PDDL engine."""

import random
import threading
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from vagen_jax.envs_host.tasks.alfworld import official
from vagen_jax.envs_host.tasks.alfworld.generator import TYPES, generate_game
from vagen_jax.envs_host.tasks.loading import import_extra
from vagen_jax.envs_host.tasks.text_task import GameState, TextConfig, TextTask
from vagen_jax.errors import InputError

_HELD_OUT_IN_L2 = (5, 6)
_NOTHING = "Nothing happens."
_BEFORE_TASK = "Your task is to: "

# Each engine maps a copy of the planner for good, so a worker keeps one.
_per_worker = threading.local()


class ALFWorldConfig(TextConfig):
    """The keys of `env.config` for ALFWorld."""

    level: Literal["L0", "L1", "L2"] = "L0"
    task_types: tuple[Annotated[int, Field(ge=1, le=len(TYPES))], ...] = (1, 2, 3, 4, 5, 6)
    games: Literal["official", "generated"] | None = None


class ALFWorld(TextTask[ALFWorldConfig]):
    """The ALFWorld benchmark. A seed selects an official game, or generates one."""

    config_type = ALFWorldConfig
    role = "You do a chore in a house, by text commands. Give one of those that are listed."
    exploring = ("go to", "open")

    def start(self, seed: int) -> tuple[str, GameState]:
        self._engine, self._plan = _engine(), list[str]()
        self._engine.load(self._game(seed))
        state = self._engine.reset()
        room, _, task = state.feedback.rpartition(_BEFORE_TASK)
        return task.strip(), _game_state(state, room.strip().rpartition("\n")[2])

    def execute(self, command: str) -> GameState:
        state, _, _ = self._engine.step(command)
        return _game_state(state, state.feedback.strip())

    def expert_command(self) -> str:
        """Returns the next command of the plan that the engine's planner makes at the start.

        The planner knows where things are, so it never searches.
        """
        if not self.turns:
            self._engine.request_infos.policy_commands = True
            self._plan = self._engine.reset()["policy_commands"]
            self._engine.request_infos.policy_commands = False
        return self._plan[self.turns] if self.turns < len(self._plan) else "look"

    def _game(self, seed: int) -> dict[str, Any]:
        """Returns the game for a seed, in the form that the engine loads."""
        config, info = self.settings, import_extra("alfworld", "alfworld.info")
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
        self.about, rng = "the games are generated", random.Random(f"{part} {seed}")
        task, problem = generate_game(kinds[seed % len(kinds)], part != "valid_unseen", rng)
        return {
            "pddl_domain": Path(info.ALFRED_PDDL_PATH).read_text(),
            "grammar": Path(info.ALFRED_TWL2_PATH).read_text().replace("UNKNOWN GOAL", task),
            "pddl_problem": problem,
        }


def _game_state(state: Any, text: str) -> GameState:
    commands = tuple(each for each in state["admissible_commands"] if each != "help")
    hint, won = f"Commands: {', '.join(commands)}", float(state["won"])
    return GameState(text, hint, text != _NOTHING, score=won, commands=commands)


def _engine() -> Any:
    if not hasattr(_per_worker, "engine"):
        alfworld = import_extra("alfworld", "alfworld.agents.environment.alfred_tw_env")
        textworld = import_extra("alfworld", "textworld")
        infos = textworld.EnvInfos(won=True, admissible_commands=True)
        _per_worker.engine = alfworld.AlfredDemangler(textworld.envs.PddlEnv(infos))
    return _per_worker.engine

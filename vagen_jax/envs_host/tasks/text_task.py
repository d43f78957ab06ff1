"""What the text benchmarks share: a task in words, one command a turn, and a reward for a win."""

import re
from abc import abstractmethod
from typing import Any, ClassVar, Generic, Literal, NamedTuple, TypeVar

from pydantic import Field

from vagen_jax.envs_host.base import GymImageEnv, Info, Obs, make_obs
from vagen_jax.errors import InputError
from vagen_jax.inputs.settings import Settings
from vagen_jax.rollout.formats import DESCRIPTIONS, META, META_TAG_USES, META_TAGS, format_named
from vagen_jax.rollout.host.protocol import IMAGE
from vagen_jax.rollout.replies.reading import read_reply

MAX_COMMAND_CHARACTERS = 500
_MAX_PLAN = 120  # Characters, so that a long task does not overrun a reply budget.
_COMMAND = re.compile(rf"<(action|answer)>(.{{0,{MAX_COMMAND_CHARACTERS}}}?)</\1>", re.DOTALL)
_THOUGHTS, _COMMANDS = ("think", "reasoning", META.tag), ("answer", "action")


class TextConfig(Settings):
    """The keys of `env.config` that every text task has."""

    split: Literal["train", "val"] = "train"
    prompt_format: str = "think_action"
    success_reward: float = Field(default=10.0, gt=0)


class GameState(NamedTuple):
    """What a text game shows after a command, and how the episode stands."""

    text: str
    hint: str  # Tells the model which commands it can give.
    is_effective: bool = True
    is_over: bool = False
    score: float = 0.0  # 1 is a win.
    commands: tuple[str, ...] = ()  # Some or all of them in full, for a random player.


C = TypeVar("C", bound=TextConfig)


class TextTask(GymImageEnv, Generic[C]):
    """The base class of a text game. A subclass supplies the game, and this class the dialogue.

    The task comes last in the system prompt, so every harness keeps it, and all episodes share the
    text before it. `start` may set `about` and `split_size`, which go into the first info.
    """

    config_type: type[C]
    role: ClassVar[str]  # The system prompt's first line.
    exploring: ClassVar[tuple[str, ...]]  # Prefixes of the commands that RLVMR tags as exploring.

    def __init__(self, env_config: dict[str, Any]) -> None:
        super().__init__(env_config)
        self.settings = self.config_type.parse(env_config, prefix="env.config.")
        self._format = format_named(name := self.settings.prompt_format)
        if any(map(self._format.has, DESCRIPTIONS)):
            raise InputError(f"a text task has no board for the '{name}' format to describe")
        self.about: str | None = None
        self.split_size: int | None = None

    @abstractmethod
    def start(self, seed: int) -> tuple[str, GameState]:
        """Starts the game that `seed` selects, and returns its task and first state."""

    @abstractmethod
    def execute(self, command: str) -> GameState:
        """Runs a command, which is in lower case and not empty, and returns the next state."""

    @abstractmethod
    def expert_command(self) -> str:
        """Returns the expert's next command."""

    async def reset(self, seed: int) -> tuple[Obs, Info]:
        self._task, self._state = self.start(seed)
        self.turns = 0
        obs, info = _observe(self._state)
        return obs, info | {"about": self.about, "split_size": self.split_size}

    async def system_prompt(self) -> Obs:
        example = self._reply("your reasoning", "one command")
        lines = [self.role, *[META_TAG_USES] * self._format.has(META.tag), f"Reply as:\n{example}"]
        return make_obs(_escape_markers("\n".join([*lines, f"Task: {self._task}"])))

    async def step(self, action_str: str) -> tuple[Obs, float, bool, Info]:
        """Runs the reply's command. A malformed reply gives its first, as in the papers' code."""
        reading, found = read_reply(self._format, action_str.encode()), _COMMAND.search(action_str)
        given = reading.action[:MAX_COMMAND_CHARACTERS] if reading else found[2] if found else ""
        command = " ".join(given.lower().split())
        self.turns += 1
        state = self._state._replace(is_effective=False)
        if command:
            state = self._state = self.execute(command)
        won = state.score >= 1
        obs, info = _observe(state)
        info |= {
            "success": won,
            "actions": [command] * bool(command),
            "format_correct": reading is not None,
            "metrics": {
                "turn_metrics": {"action_is_effective": state.is_effective},
                "traj_metrics": {"score": state.score},
            },
        }
        return obs, won * self.settings.success_reward, won or state.is_over, info

    async def expert_reply(self) -> str:
        """Returns the expert's command as a whole reply.

        Its RLVMR tag follows a rule: it plans first, explores while it searches, and otherwise
        monitors.
        """
        command = self.expert_command()
        is_search = command.startswith(self.exploring)
        tag = "planning" if not self.turns else "explore" if is_search else "monitor"
        thought = self._task[:_MAX_PLAN] if tag == "planning" else f"next, {command}"
        return self._reply(thought.replace("<", ""), command, META_TAGS.index(tag))

    def _reply(self, thought: str, command: str, tag: int = 0) -> str:
        bodies = dict.fromkeys(_THOUGHTS, thought) | dict.fromkeys(_COMMANDS, command)
        return self._format.write(bodies, tag)


def _observe(state: GameState) -> tuple[Obs, Info]:
    obs = make_obs(_escape_markers(f"{state.text}\n{state.hint}".strip()))
    return obs, {"state_text": state.text, "admissible_actions": list(state.commands)}


def _escape_markers(text: str) -> str:
    """Defuses `<image>`: a page may echo a search, which must not break the episode."""
    return text.replace(IMAGE, "[image]")

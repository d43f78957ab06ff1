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
_LONGEST_PLAN = 120  # Characters, so that a long task does not overrun a reply budget.
_COMMAND = re.compile(rf"<(action|answer)>(.{{0,{MAX_COMMAND_CHARACTERS}}}?)</\1>", re.DOTALL)
_THOUGHTS, _COMMANDS = ("think", META.tag), ("answer", "action")


class TextConfig(Settings):
    split: Literal["train", "val"] = "train"
    prompt_format: str = "think_action"
    success_reward: float = Field(default=10.0, gt=0)


class Scene(NamedTuple):
    text: str
    choices: str  # A line on the commands that can be given.
    is_effective: bool = True
    is_over: bool = False
    score: float = 0.0  # 1 is a win.
    commands: tuple[str, ...] = ()  # Some or all of those, whole, for a random player.


class Advice(NamedTuple):
    command: str
    is_search: bool = False


C = TypeVar("C", bound=TextConfig)


class TextTask(GymImageEnv, Generic[C]):
    """The task ends the system prompt, so every harness keeps it and all before it is shared."""

    config_type: type[C]
    role: ClassVar[str]

    def __init__(self, env_config: dict[str, Any]) -> None:
        super().__init__(env_config)
        self.settings = self.config_type.parse(env_config, prefix="env.config.")
        self._format = format_named(name := self.settings.prompt_format)
        if any(map(self._format.has, DESCRIPTIONS)):
            raise InputError(f"a text task has no board for the '{name}' format to describe")
        self.about: str | None = None
        self.split_size: int | None = None

    @abstractmethod
    def begin(self, seed: int) -> tuple[str, Scene]:
        """The task, and the first scene."""

    @abstractmethod
    def obey(self, command: str) -> Scene: ...

    @abstractmethod
    def advise(self) -> Advice: ...

    async def reset(self, seed: int) -> tuple[Obs, Info]:
        (self._task, self._scene), self.turns = self.begin(seed), 0
        info = {"state_text": self._scene.text, "about": self.about, "split_size": self.split_size}
        return self._shown(self._scene), info | {"admissible_actions": list(self._scene.commands)}

    async def system_prompt(self) -> Obs:
        example = self._reply("your reasoning", "one command")
        lines = [self.role, *[META_TAG_USES] * self._format.has(META.tag), f"Reply as:\n{example}"]
        return make_obs(_plain("\n".join([*lines, f"Task: {self._task}"])))

    async def step(self, action_str: str) -> tuple[Obs, float, bool, Info]:
        """A malformed reply still gives its first command, as in the papers' code."""
        reading, found = read_reply(self._format, action_str.encode()), _COMMAND.search(action_str)
        given = reading.action[:MAX_COMMAND_CHARACTERS] if reading else found[2] if found else ""
        command, self.turns = " ".join(given.lower().split()), self.turns + 1
        scene = self._scene._replace(is_effective=False)
        if command:
            scene = self._scene = self.obey(command)
        won = scene.score >= 1
        info = {
            "success": won,
            "actions": [command] * bool(command),
            "format_correct": reading is not None,
            "state_text": scene.text,
            "admissible_actions": list(scene.commands),
            "metrics": {
                "turn_metrics": {"action_is_effective": scene.is_effective},
                "traj_metrics": {"score": scene.score},
            },
        }
        return self._shown(scene), won * self.settings.success_reward, won or scene.is_over, info

    async def expert_reply(self) -> str:
        """Tagged by rule: it plans first, explores while it searches, and otherwise monitors."""
        command, is_search = self.advise()
        tag = "planning" if not self.turns else "explore" if is_search else "monitor"
        thought = self._task[:_LONGEST_PLAN] if tag == "planning" else f"next, {command}"
        return self._reply(thought.replace("<", ""), command, META_TAGS.index(tag))

    def _reply(self, thought: str, command: str, tag: int = 0) -> str:
        bodies = dict.fromkeys(_THOUGHTS, thought) | dict.fromkeys(_COMMANDS, command)
        return self._format.write(bodies, tag)

    def _shown(self, scene: Scene) -> Obs:
        return make_obs(_plain(f"{scene.text}\n{scene.choices}".strip()))


def _plain(text: str) -> str:
    """A page may echo a search, and a policy must not be able to break its own episode."""
    return text.replace(IMAGE, "[image]")

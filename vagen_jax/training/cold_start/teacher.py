"""A model that writes RLVMR's tagged thoughts for an expert's moves, one episode to a request."""

import json
import re
from collections.abc import Sequence

from vagen_jax.config.schema import Config
from vagen_jax.envs_jax.game import Game
from vagen_jax.errors import InputError
from vagen_jax.judge.model.api import ChatServer
from vagen_jax.rollout.expert import ExpertTurn
from vagen_jax.rollout.formats import META, META_TAGS, THINK_CLOSE, format_named
from vagen_jax.rollout.text import prompts

_TASK = f"""\
You get a JSON list with the turns of a won game: each has the board and the action that an expert \
then took. Write what the expert might have thought before each action, in one short sentence of \
plain text that uses nothing from later turns. {prompts.META_TAG_USES}
Answer with only a JSON list that has an object for each turn, in order, with the action unchanged:
[{{"tag": "planning", "thought": "...", "action": "..."}}]"""


class Teacher:
    """Asks a model behind an API for the thought behind each of the expert's moves."""

    def __init__(self, config: Config, env: Game) -> None:
        if not format_named(config.env.prompt_format).has(META.tag):
            raise InputError(
                "a teacher writes RLVMR's tags; set env.prompt_format to rlvmr or rlvmr_wm"
            )
        self._env, self._server = env, ChatServer(config.teacher, "teacher", "teacher.model")
        self._system = {"role": "system", "content": f"{prompts.game_rules(env)}\n{_TASK}"}

    def __call__(self, episodes: Sequence[list[ExpertTurn]]) -> list[list[ExpertTurn] | str]:
        """Returns each episode with the teacher's thoughts, or the reason to discard it."""
        texts = (json.dumps(list(map(self._shown, turns))) for turns in episodes)
        answers = self._server([[self._system, {"role": "user", "content": t}] for t in texts])
        return [
            str(answer.failure) if answer.text is None else _read(answer.text, turns, self._env)
            for answer, turns in zip(answers, episodes, strict=True)
        ]

    def _shown(self, turn: ExpertTurn) -> dict[str, str]:
        env = self._env
        board = env.to_text(turn.state) if env.legend else env.render_text(turn.state)
        return {"board": board, "action": env.config.action_sep.join(turn.actions)}


def _read(answer: str, turns: Sequence[ExpertTurn], env: Game) -> list[ExpertTurn] | str:
    answer = answer.rpartition(THINK_CLOSE)[2]  # A server may leave the model's thinking in.
    try:
        listed = json.loads(answer[answer.index("[") : answer.rindex("]") + 1])
        tags = [META_TAGS.index(each["tag"].strip("<> ").lower()) for each in listed]
        texts = [each["thought"].strip().encode().decode() for each in listed]
        actions = [_folded(each["action"]) for each in listed]
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        return "not a list of tagged thoughts"
    if actions != [_folded(env.config.action_sep.join(turn.actions)) for turn in turns]:
        return "the actions were changed"
    if not all(texts) or any(re.search(r"</?\w+>", text) for text in texts):
        return "a thought is empty or holds a tag"
    thoughts = zip(turns, tags, texts, strict=True)
    return [turn._replace(tag=tag, thought=text) for turn, tag, text in thoughts]


def _folded(action: str) -> str:
    return "".join(action.lower().split())

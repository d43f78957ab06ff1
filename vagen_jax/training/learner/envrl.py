"""EnvRL's examples: each turn as two short conversations, on its effect and on its actions."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce
from typing import NamedTuple

import jax
import numpy as np

from vagen_jax.config.schema import Config
from vagen_jax.envs_jax import build
from vagen_jax.envs_jax.game import Game, State
from vagen_jax.envs_jax.settings import GameConfig
from vagen_jax.envs_jax.template import Filled, alternatives
from vagen_jax.rollout.dialogue import Dialogue, Part
from vagen_jax.rollout.host.protocol import IMAGE
from vagen_jax.rollout.record.batch import Batch
from vagen_jax.rollout.record.history import History, View, listed_actions
from vagen_jax.rollout.replies.writing import longest_actions
from vagen_jax.rollout.text import prompts
from vagen_jax.rollout.trajectory import bucket
from vagen_jax.training.learner.data import Bounds, Example, TrainingData

TASKS = ("state_prediction", "inverse_dynamics")
_NO_EXAMPLE = Example((), ())


class _Wording(NamedTuple):
    """The fixed texts of the examples. A pair has one for each of `TASKS`."""

    questions: tuple[str, str]
    heading: str
    actions: str
    answers: tuple[str, str]


_FOR_A_GAME = _Wording(
    ("Draw the next board.\n", "Name the last moves.\n"),
    "Board:\n",
    "Moves: {}\n",
    ("<observation>\n{}\n</observation>", "<action> {}</action>"),
)
_FOR_ANY = _Wording(
    (
        "Write what is observed after the last action.\n",
        "Name the action that led to the last observation.\n",
    ),
    "Observation:\n",
    "Action: {}\n",
    ("<observation>{}</observation>", "<action>{}</action>"),
)
_ROLE = "You study how an environment responds to an agent."


class _Step(NamedTuple):
    """A state, and what was done in it."""

    shown: list[Part]
    frames: Sequence[int]
    statement: str  # The state as text.
    actions: str


@dataclass(frozen=True)
class Transitions:
    """Writes a run's examples for EnvRL, each of which shows up to `history` earlier turns."""

    dialogue: Dialogue
    history: int
    game: Game | None  # If the run plays only this one, the examples are in its words.

    @classmethod
    def of(cls, config: Config, dialogue: Dialogue) -> "Transitions":
        """Returns the writer that a run's config asks for."""
        # A game's examples all open with the same rules, which differ even among one game's tasks.
        rules = {
            prompts.game_rules(build(env)) if isinstance(env, GameConfig) else None
            for env in config.envs
        }
        game = dialogue.env if len(rules) == 1 else None
        return cls(dialogue, min(config.envrl.history, config.rollout.max_turns - 1), game)

    def added_to(self, data: TrainingData, batch: Batch) -> TrainingData:
        """Returns a batch's data with each episode's examples of each of `TASKS`."""
        episodes, turns = list(map(self._steps, batch.histories)), self.dialogue.config.max_turns
        for task in range(len(TASKS)):
            examples = [[self._example(task, own, n) for n in range(turns)] for own in episodes]
            prefix, slots = self._usual_sizes(task)
            # A game's bounds hold for nearly every batch, so that one program is compiled.
            longest = max(len(each.ids) for own in examples for each in own) - prefix
            slots = slots if longest <= slots else bucket(longest)
            data = data.with_task(task, examples, Bounds.of_rows(prefix, turns, slots))
        return data

    def usual_bounds(self) -> Bounds:
        """Returns the bounds of a game's examples of both tasks, for one episode."""
        sizes, turns = map(self._usual_sizes, range(len(TASKS))), self.dialogue.config.max_turns
        return reduce(
            Bounds.plus, (Bounds.of_rows(prefix, turns, slots) for prefix, slots in sizes)
        )

    @lru_cache(maxsize=16)  # noqa: B019
    def _usual_sizes(self, task: int) -> tuple[int, int]:
        """Counts an example's first tokens, and the rest with a game's longest texts."""
        prefix = len(self.dialogue.encode(self._head(task)))
        if (game := self.game) is None:
            return prefix, 0

        def longest(texts: Iterable[str]) -> str:
            return max(texts, key=lambda text: len(self.dialogue.vocabulary.encode(text)))

        def filled(text_of: Callable[[State], Filled]) -> str:
            template = jax.eval_shape(text_of, game.blank_state).template
            return "".join(map(longest, alternatives(template)))

        info = {"caption": filled(game.caption), "state_text": filled(game.statement)}
        view = View("", (0,) * len(self.dialogue.frame_grids), info)
        steps = (self._step(view, actions, None) for actions in [[], *longest_actions(game)])
        examples = [
            self._example(task, [step] * (self.history + 2), self.history) for step in steps
        ]
        return prefix, Bounds.of(examples, prefix).slots

    @property
    def _wording(self) -> _Wording:
        return _FOR_ANY if self.game is None else _FOR_A_GAME

    def _head(self, task: int) -> list[Part]:
        system = _ROLE if self.game is None else prompts.game_rules(self.game)
        return [*self.dialogue.markup.opening(system), self._wording.questions[task]]

    def _steps(self, history: History) -> list[_Step]:
        """Returns an episode's states. What followed a failure of the environment is unknown."""
        views = history.views if history.failure is None else history.views[:-1]
        limit = history.max_observation_tokens
        actions = [*map(history.actions, range(len(views) - 1)), []]
        return [self._step(view, done, limit) for view, done in zip(views, actions, strict=False)]

    def _step(self, view: View, actions: list[str], limit: int | None) -> _Step:
        text, done = view.text, listed_actions(actions)
        if self.game is not None:
            text = "\n".join(filter(None, [view.words("caption"), IMAGE * len(view.frames)]))
            done = listed_actions([_spelled(self.game, each) for each in actions])
        statement = (view.words("state_text") or view.text * (not self.game)).replace(IMAGE, "")
        shown = [
            self._wording.heading,
            *self.dialogue.with_images(self.dialogue.shortened(text, limit), view.image_tokens),
            "\n",
        ]
        return _Step(shown, view.frames, self.dialogue.shortened(statement, limit), done)

    def _example(self, task: int, steps: Sequence[_Step], turn: int) -> Example:
        """Writes a turn's example, with as much history as the context holds, if any fits."""
        dialogue, wording, is_inverse = self.dialogue, self._wording, task == 1
        if turn + 1 >= len(steps) or not (is_inverse or steps[turn + 1].statement.strip()):
            return _NO_EXAMPLE
        now, after = steps[turn : turn + 2]
        text = wording.answers[task].format(now.actions if is_inverse else after.statement)
        answer = dialogue.encode([dialogue.reply_indent + text, dialogue.vocabulary.stop_id])
        last = after.shown if is_inverse else [wording.actions.format(now.actions)]
        for first in range(max(turn - self.history, 0), turn + 1):
            parts = self._head(task)
            for step in steps[first:turn]:
                parts += [*step.shown, wording.actions.format(step.actions)]
            ids = dialogue.encode(
                [*parts, *now.shown, *last, *dialogue.markup.user_to_direct_reply]
            )
            if self.game is not None or len(ids) + len(answer) <= dialogue.context_tokens:
                frames = [at for step in steps[first : turn + 1 + is_inverse] for at in step.frames]
                return Example(ids + answer, range(len(ids), len(ids) + len(answer)), frames)
        return _NO_EXAMPLE


def _spelled(game: Game, action: str) -> str:
    """Turns `pick(1,2,3)` into `pick 1 2 3`, with the arguments clipped to the action space."""
    name, *arguments = re.split(r"[(,]", action.rstrip(")"))
    if not arguments:
        return name
    space, places = game.action_space(), slice(1, 1 + len(arguments))
    clipped = np.clip(np.array(arguments, int), space.low[places], space.high[places])
    return " ".join([name, *map(str, clipped.tolist())])

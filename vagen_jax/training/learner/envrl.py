"""EnvRL's examples: each turn as two short conversations, on its effect and on its actions."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import jax

from vagen_jax.config.schema import Config
from vagen_jax.envs_jax.game import Game
from vagen_jax.envs_jax.template import alternatives
from vagen_jax.rollout.batch import Batch
from vagen_jax.rollout.dialogue import Dialogue, Part
from vagen_jax.rollout.history import History, View
from vagen_jax.rollout.host.protocol import IMAGE
from vagen_jax.rollout.replies.writing import longest_actions
from vagen_jax.rollout.text import prompts
from vagen_jax.rollout.trajectory import bucket
from vagen_jax.training.learner.packing import Example, Sequences, Widths, pack_examples

TASKS = ("state_prediction", "inverse_dynamics")
_NO_EXAMPLE = Example((), ())


class _Wording(NamedTuple):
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
    """Writes the examples of a run, which show up to `history` earlier turns."""

    dialogue: Dialogue
    history: int
    game: Game | None  # If the run plays only this one, the examples are in its words.

    @classmethod
    def of(cls, config: Config, dialogue: Dialogue) -> "Transitions":
        game = dialogue.env
        if game is not None and any(env.name != game.name for env in config.envs):
            game = None
        return cls(dialogue, min(config.envrl.history, config.rollout.max_turns - 1), game)

    def pack(self, batch: Batch) -> tuple[Sequences, ...]:
        """Returns the examples of each of `TASKS`, with leading axes [episode, turn]."""
        episodes, shape = list(map(self._steps, batch.histories)), batch.trajectory.played.shape
        packed = []
        for task in range(len(TASKS)):
            examples = [self._example(task, own, n) for own in episodes for n in range(shape[1])]
            head = self.dialogue.encode(self._head(task))
            prefix = os.path.commonprefix(
                [head, *(list(each.ids) for each in examples if each.ids)]
            )
            # A game's bounds hold for nearly every batch, so that one program is compiled.
            sizes = zip(Widths.of(examples, len(prefix)), self.usual_widths(task), strict=True)
            widths = Widths(*(usual if size <= usual else bucket(size) for size, usual in sizes))
            packed.append(pack_examples(examples, prefix, widths, self.dialogue.frame_grids))
        return tuple(jax.tree.map(lambda leaf: leaf.reshape(shape + leaf.shape[1:]), packed))

    @lru_cache(maxsize=16)  # noqa: B019
    def usual_widths(self, task: int) -> Widths:
        """Measures an example in which a game's every text is at its longest."""
        if (game := self.game) is None:
            return Widths(0, 0, 0)
        caption, statement = (_longest(game, text) for text in (game.caption, game.statement))
        frames = (0,) * len(self.dialogue.frame_grids)
        view = View("", frames, {"caption": caption, "state_text": statement})
        actions = max(longest_actions(game), key=lambda names: len(names[0]))
        steps = [self._step(view, actions, None)] * (self.history + 2)
        example = self._example(task, steps, self.history)
        return Widths.of([example], len(self.dialogue.encode(self._head(task))))

    @property
    def _wording(self) -> _Wording:
        return _FOR_ANY if self.game is None else _FOR_A_GAME

    def _head(self, task: int) -> list[Part]:
        system = _ROLE if self.game is None else prompts.game_rules(self.game)
        return [*self.dialogue.opening(system), self._wording.questions[task]]

    def _steps(self, history: History) -> list[_Step]:
        """Returns an episode's states. What followed a failure of the environment is unknown."""
        views, limit = (
            history.views[: -1 if history.failure else None],
            history.max_observation_tokens,
        )
        actions = [*map(history.actions, range(len(views) - 1)), []]
        return [self._step(view, done, limit) for view, done in zip(views, actions, strict=False)]

    def _step(self, view: View, actions: list[str], limit: int | None) -> _Step:
        text, done = view.text, ", ".join(actions or ["none"])
        if self.game is not None:
            text = "\n".join(filter(None, [view.words("caption"), IMAGE * len(view.frames)]))
            done = ", ".join(re.sub(r"[(,]", " ", each).rstrip(")") for each in actions or ["none"])
        statement = (view.words("state_text") or view.text).replace(IMAGE, "")
        shown = [self._wording.heading, *self.dialogue.with_images(text, limit), "\n"]
        return _Step(shown, view.frames, str(self.dialogue.with_images(statement, limit)[0]), done)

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


def _longest(game: Game, text_of: Any) -> str:
    template = jax.eval_shape(text_of, game.blank_state).template
    return "".join(max(texts, key=len) for texts in alternatives(template))

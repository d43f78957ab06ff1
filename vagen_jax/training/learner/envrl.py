"""EnvRL's examples: each turn as two short conversations of its own, built on the device."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from vagen_jax.envs_jax.game import Actions, Game, State
from vagen_jax.envs_jax.template import Filled, alternatives
from vagen_jax.models.policy import Policy
from vagen_jax.rollout.device.dialogue import DeviceDialogue
from vagen_jax.rollout.dialogue import Frames, frames_of_rows
from vagen_jax.rollout.text import chat, prompts
from vagen_jax.rollout.text.token_template import Tokens, TokenTemplate, flat_picks, joined
from vagen_jax.rollout.trajectory import Trajectory
from vagen_jax.training.learner.scoring import surprise


class Tasks(NamedTuple):
    state_prediction: Any  # From the past, a board and the moves, to the next board as text.
    inverse_dynamics: Any  # From the past, a board and the next, to the moves.


class Example(NamedTuple):
    """Leading axes: episode, turn. A turn that was not played has an empty answer."""

    question: Tokens
    answer: Tokens


class Transitions(Protocol):
    def taught_tokens(self, trajectory: Trajectory) -> Tasks: ...

    def surprises(
        self, policy: Policy, trajectory: Trajectory, turns: int, frames: Frames | None
    ) -> Tasks:
        """Each task's summed cross-entropy. `frames` run to the state after the last turn."""


class DeviceTransitions:
    def __init__(self, dialogue: DeviceDialogue, history: int) -> None:
        self._dialogue, env, segments = dialogue, dialogue.env, dialogue.segments
        self.history = min(history, dialogue.config.max_turns - 1)
        system = (*segments.before_system, prompts.game_rules(env), *segments.system_to_user)
        questions = prompts.NEXT_BOARD_QUESTION, prompts.MOVES_QUESTION
        self.prefixes = Tasks(*(np.array(self._encode(*system, text)) for text in questions))

        self._statement = _Lines(dialogue, env.statement)
        # Without frames, the caption is the statement.
        self._caption = _Lines(dialogue, env.caption)
        self._moves = TokenTemplate(dialogue.vocabulary, _move_pieces(env))

    @property
    def tokens_per_turn(self) -> int:
        """Of both examples together, to within their few fixed words."""
        board = self._dialogue.frame_tokens + self._caption.width
        return 2 * (self.history + 1) * (board + self._moves.width) + board + self._statement.width

    def examples(self, trajectory: Trajectory, turns: int) -> Tasks:
        dialogue, shape = self._dialogue, (len(trajectory.ids), turns)

        def text(*passage: str | int) -> Tokens:
            return Tokens.fixed(self._encode(*passage), shape)

        def at(tokens: Tokens, offset: int) -> Tokens:
            """Those of so many turns later, or none if that is before the first."""
            turn = np.arange(turns) + offset
            return Tokens(*(leaf[:, np.maximum(turn, 0)] for leaf in tokens)).only_if(turn >= 0)

        def board(offset: int) -> Tokens:
            frame = [text(*dialogue.frame_passage, "\n")] if dialogue.frame_grids else []
            return joined(text("Board:\n"), at(captions, offset), *frame).only_if(
                np.arange(turns) + offset >= 0
            )

        def made(offset: int) -> Tokens:
            line = joined(text("Moves:"), at(moves, offset), text("\n"))
            return line.only_if(np.arange(turns) + offset >= 0)

        def example(last: Tokens, opening: str, answer: Tokens, closing: str) -> Example:
            asked = text(*dialogue.segments.user_to_direct_reply)
            ending = text(closing, dialogue.vocabulary.stop_id)
            whole = joined(text(dialogue.reply_indent + opening), answer, ending)
            question = joined(*past, board(0), last, asked)
            return Example(question, whole.only_if(trajectory.played[:, :turns]))

        captions, statements = (
            jax.vmap(jax.vmap(lines))(trajectory.states)
            for lines in (self._caption, self._statement)
        )
        chosen = jax.vmap(jax.vmap(partial(_move_picks, dialogue.env)))(trajectory.whole_actions)
        moves = jax.vmap(jax.vmap(self._moves.fill))(chosen)
        past = [part(offset) for offset in range(-self.history, 0) for part in (board, made)]
        return Tasks(
            example(made(0), "<observation>\n", at(statements, 1), "</observation>"),
            example(board(1), "<action>", at(moves, 0), "</action>"),
        )

    def taught_tokens(self, trajectory: Trajectory) -> Tasks:
        examples = self.examples(trajectory, self._dialogue.config.max_turns)
        return Tasks(*(example.answer.length.sum() for example in examples))

    def surprises(
        self, policy: Policy, trajectory: Trajectory, turns: int, frames: Frames | None
    ) -> Tasks:
        first = jnp.tile(jnp.maximum(jnp.arange(turns) - self.history, 0), (len(trajectory.ids), 1))

        def score(example: Example, prefix: Int[np.ndarray, " _"], shown: int) -> Float[Array, ""]:
            question, answer = jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), example)
            taught = (question.length[:, None] + jnp.arange(answer.ids.shape[1])) * answer.mask
            chosen = first[..., None] + jnp.arange(shown)
            images = None if frames is None else frames_of_rows(frames, chosen)
            ids = joined(question, answer).ids
            return surprise(policy, self._dialogue, ids, taught, images, prefix)

        boards = self.history + 1, self.history + 2
        return Tasks(*map(score, self.examples(trajectory, turns), self.prefixes, boards))

    def _encode(self, *passage: str | int) -> list[int]:
        return chat.encode(self._dialogue.vocabulary, passage)


class _Lines:
    """A text that depends on the state, with a line end."""

    def __init__(self, dialogue: DeviceDialogue, text_of: Callable[[State], Filled]) -> None:
        self._text_of = text_of
        pieces = alternatives(jax.eval_shape(text_of, dialogue.env.blank_state).template)
        pieces[-1:] = [tuple(f"{text}\n" for text in texts) for texts in pieces[-1:]] or [("",)]
        self._tokens = TokenTemplate(dialogue.vocabulary, [[(t,) for t in each] for each in pieces])
        self.width = self._tokens.width

    def __call__(self, state: State) -> Tokens:
        return self._tokens.fill(flat_picks(self._text_of(state).picks() or [0]))


def _move_pieces(env: Game) -> list[list[chat.Passage]]:
    """For each move, its name and then each argument. The first option stands for none."""
    numbers: list[list[chat.Passage]] = []
    if env.argument_counts:
        space = env.action_space()
        spans = zip(space.low[1:], space.high[1:], strict=True)
        numbers = [[(), *((f" {n}",) for n in range(low, high + 1))] for low, high in spans]
    first: list[chat.Passage] = [(" none",), *((f" {name}",) for name in env.action_names)]
    later: list[chat.Passage] = [(), *((f", {name}",) for name in env.action_names)]
    return [first, *numbers, *[later, *numbers] * (env.config.max_actions_per_step - 1)]


def _move_picks(env: Game, actions: Actions) -> Int[Array, " piece"]:
    """Arguments are clipped to the action space."""
    names = env.choices(actions) + 1
    if not env.argument_counts:
        return names
    low, high = env.action_space().low[1:], env.action_space().high[1:]
    is_given = jnp.arange(len(low)) < jnp.array([0, *env.argument_counts])[names, None]
    return jnp.c_[names, (actions[:, 1:].clip(low, high) - low + 1) * is_given].ravel()

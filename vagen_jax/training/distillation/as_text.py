"""Rewrites a batch's conversations for a teacher that reads each state as text, and no frame."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np

from vagen_jax.config.schema import Config
from vagen_jax.envs_jax import build
from vagen_jax.envs_jax.game import Game
from vagen_jax.envs_jax.settings import GameConfig
from vagen_jax.errors import InputError
from vagen_jax.judge.games import facts_of
from vagen_jax.rollout.dialogue import Dialogue
from vagen_jax.rollout.record.batch import Batch
from vagen_jax.rollout.record.history import View
from vagen_jax.rollout.text import prompts
from vagen_jax.rollout.trajectory import Layout, bucket
from vagen_jax.training.learner.data import Bounds, Conversation, TrainingData

_Edit = tuple[int, int, list[int]]
"""The start and the end of some of a conversation's tokens, and those that take their place."""


def check_states_are_known(dialogue: Dialogue) -> None:
    """Raises unless episodes begin with frames whose state is also given as text."""
    if not dialogue.image_processor:
        raise InputError("the policy sees no frames, so distill.state_as_text would change nothing")
    for view in dialogue.first_views():
        _state_of(view)


def with_states_as_text(data: TrainingData, batch: Batch, config: Config) -> TrainingData:
    """Puts each state's text where its frames were. Every sampled token stays as it is."""
    games = (build(env) for env in config.envs if isinstance(env, GameConfig))
    heads = [_heads(batch.dialogue, game) for game in dict.fromkeys(games) if game.legend]
    rewritten = [_edited(each, list(_edits(each, batch, heads))) for each in data.conversations]
    # The shapes follow from powers of two, so that few are compiled.
    longest = bucket(max(len(each.ids) for each in rewritten))
    bounds = Bounds.of_rows(0, batch.trajectory.row_frames.shape[1], longest)
    return TrainingData(rewritten, data.labels, bounds, Layout(longest), data.episodes)


def _edits(
    conversation: Conversation, batch: Batch, heads: Sequence[tuple[list[int], list[int]]]
) -> Iterator[_Edit]:
    dialogue, history = batch.dialogue, batch.histories[conversation.episode]
    ids = conversation.ids
    for head, in_text_mode in heads:
        if ids[: len(head)].tolist() == head:
            yield 0, len(head), in_text_mode
            break
    places = np.flatnonzero(ids == dialogue.image_token_id)
    for view in _shown(conversation, batch, len(places)):
        if not (sizes := _frame_sizes(view, dialogue)):
            continue
        text = dialogue.shortened(_state_of(view), history.max_observation_tokens)
        text = "\n" * dialogue.markup.trims_beside_images + text
        for size in sizes:
            frame = dialogue.encode(dialogue.image_parts(size))
            start = places[0] - frame.index(dialogue.image_token_id)
            yield start, start + len(frame), dialogue.encode([text])
            places, text = places[size:], ""


def _shown(conversation: Conversation, batch: Batch, image_tokens: int) -> list[View]:
    """Returns the views whose frames a conversation shows: those up to its last reply."""
    trajectory, history = batch.trajectory, batch.histories[conversation.episode]
    shape = trajectory.generated.ids.shape
    _, turns, tokens = np.unravel_index(conversation.entries, shape)
    is_reply = tokens >= shape[-1] - trajectory.reply.ids.shape[-1]
    earlier, shown = [history.system, *history.views[: turns[is_reply].max() + 1]], list[View]()
    while image_tokens > 0:
        shown.insert(0, earlier.pop())
        image_tokens -= sum(_frame_sizes(shown[0], batch.dialogue))
    return shown


def _frame_sizes(view: View, dialogue: Dialogue) -> Sequence[int]:
    return view.image_tokens or [dialogue.frame_tokens] * len(view.frames)


def _state_of(view: View) -> str:
    if view.frames and not view.words("state_text"):
        raise InputError(
            "distill.state_as_text needs a text for each frame: info['state_text'] of a Python "
            "environment, or a method describe of a JAX one"
        )
    return view.words("state_text") or ""


@lru_cache(maxsize=16)
def _heads(dialogue: Dialogue, game: Game) -> tuple[list[int], list[int]]:
    """Returns a game's system prompt, and that of its text mode, which explains the symbols."""
    in_text_mode = build(game.config.model_copy(update={"render_mode": "text"}))

    def head(env: Game) -> list[int]:
        system = prompts.system_prompt(env, dialogue.config.prompt, facts_of(game).describe)
        return dialogue.encode(dialogue.markup.head(system))

    return head(game), head(in_text_mode)


def _edited(conversation: Conversation, edits: Sequence[_Edit]) -> Conversation:
    ids, scored = conversation.ids, conversation.scored
    for start, end, new in reversed(edits):
        ids = np.concatenate([ids[:start], np.array(new, ids.dtype), ids[end:]])
        scored = scored + (scored >= end) * (len(new) - (end - start))
    return conversation._replace(ids=ids, scored=scored)

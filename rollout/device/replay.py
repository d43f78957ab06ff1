"""Plays replies that are already written, through the same prompts, parser and rules."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Int, UInt32

from vagen_jax.envs_jax.game import State
from vagen_jax.rollout.device.dialogue import DeviceDialogue
from vagen_jax.rollout.device.driver import Prompt, play
from vagen_jax.rollout.expert import Expert
from vagen_jax.rollout.replies.writing import encode_reply, encode_summary
from vagen_jax.rollout.text.token_template import Tokens
from vagen_jax.rollout.trajectory import Reply, Trajectory

Written = Sequence[Sequence[list[int]]]
"""Token ids, by episode and turn."""


def play_expert(
    dialogue: DeviceDialogue, expert: Expert, levels: State, seeds: UInt32[np.ndarray, "episode 2"]
) -> Trajectory:
    """Plays the levels with the scripted expert, whose summaries describe the state."""
    episodes = expert.play(levels, seeds, dialogue.config.max_turns)
    replies = [[encode_reply(dialogue, turn.reply(expert.env)) for turn in e] for e in episodes]
    summaries = None
    if dialogue.summary_tokens:
        summaries = [[encode_summary(dialogue, turn.before) for turn in e] for e in episodes]
    return replay_replies(dialogue, levels, seeds, replies, summaries)


def replay_replies(
    dialogue: DeviceDialogue,
    levels: State,
    seeds: UInt32[np.ndarray, "episode 2"],
    replies: Written,
    summaries: Written | None = None,
) -> Trajectory:
    """Plays the levels with these replies. Turns after an episode's last reply are not played."""
    turns, padded = dialogue.config.max_turns, None
    ids, lengths = _padded(replies, turns, dialogue.config.max_reply_tokens)
    if dialogue.summary_tokens:
        padded = _padded(summaries or [[]] * len(replies), turns, dialogue.summary_tokens)
    return replay(dialogue, levels, seeds, ids, lengths, dialogue.context_tokens, padded)


@partial(jax.jit, static_argnums=0)
def replay(
    dialogue: DeviceDialogue,
    levels: State,
    seeds: UInt32[Array, "episode 2"],
    ids: Int[Array, "episode turn token"],
    lengths: Int[Array, "episode turn"],
    context_tokens: Int[ArrayLike, ""],
    summaries: Tokens | None = None,
) -> Trajectory:
    """Plays episodes whose replies are given, with a summary in case a turn needs one."""

    def generate(_: None, prompt: Prompt, is_summary: bool) -> tuple[None, Reply, None]:
        given: Any = summaries if is_summary else (ids, lengths)
        said = Tokens(*(leaf[:, prompt.turn] for leaf in given)).only_if(prompt.length > 0)
        return None, Reply.from_ids(said.ids * said.mask, said.length), None

    return play(dialogue, generate, None, levels, seeds, context_tokens)[0]


def _padded(episodes: Written, turns: int, width: int) -> Tokens:
    ids: Any = np.zeros((len(episodes), turns, width), np.int32)
    lengths: Any = np.zeros((len(episodes), turns), np.int32)
    for index, episode in enumerate(episodes):
        for turn, own in enumerate(episode):
            ids[index, turn, : len(own)], lengths[index, turn] = own, len(own)
    return Tokens(ids, lengths)

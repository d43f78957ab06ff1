"""Lays episodes out as a Trajectory, in host memory and in few enough sizes to compile."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from vagen_jax.errors import TrainingError
from vagen_jax.models.layers.positions import rope_positions
from vagen_jax.rollout.formats import DESCRIPTIONS
from vagen_jax.rollout.host.dialogue import HostDialogue, bucket
from vagen_jax.rollout.host.driver import turn_limit
from vagen_jax.rollout.host.episode import Episode, Exchange, digest
from vagen_jax.rollout.host.transitions import HostTransitions
from vagen_jax.rollout.host.turns import verdict_on
from vagen_jax.rollout.trajectory import Hosted, Reply, Rewards, Trajectory

_LEAST_WIDTH = 64


@dataclass
class _Row:
    ids: list[int] = field(default_factory=list)
    turn: list[int] = field(default_factory=list)
    frames: list[int] = field(default_factory=list)
    starts: dict[tuple[int, bool], int] = field(default_factory=dict)  # By turn, and if a summary.


def record(
    dialogue: HostDialogue, episodes: Sequence[Episode], transitions: HostTransitions | None = None
) -> Trajectory:
    """At least one episode must have a turn."""
    prefix, shape = dialogue.contexts.shared_prefix(episodes), _by_turn(dialogue, episodes)
    laid = [_rows(episode, prefix) for episode in episodes]
    every = [row for rows in laid for row in rows]
    count = min(bucket(max(map(len, laid))), dialogue.config.max_turns)
    width = bucket(max(len(row.ids) for row in every), _LEAST_WIDTH)
    places = bucket(max(len(row.frames) for row in every))

    ids = np.zeros((len(episodes), count, width), np.int32)
    turn, row_frames = ids - 1, np.zeros((len(episodes), count, places), np.int32)
    starts = np.zeros((2, *shape), np.int32)
    for index, rows in enumerate(laid):
        for place, row in enumerate(rows):
            at = index, place
            ids[at][: len(row.ids)], turn[at][: len(row.ids)] = row.ids, row.turn
            row_frames[at][: len(row.frames)] = row.frames
            for (number, is_summary), start in row.starts.items():
                starts[int(is_summary), index, number] = place * width + start
    positions = np.asarray(_positions(dialogue, places, ids.reshape(-1, width), len(prefix)))

    frames, frames_until = _frames(dialogue, episodes, looks_ahead=transitions is not None)
    acted = _acted(dialogue, episodes)
    kept = (
        np.tile(np.array(prefix, np.int32), (len(episodes), 1)),
        *(frames, row_frames, frames_until, acted.pop("stretch_ends")),
        transitions and transitions.examples(episodes),
    )
    has_summaries = dialogue.summary_tokens > 0
    laid_out: dict[str, Any] = {
        "ids": ids.reshape(len(episodes), -1),
        "positions": positions.reshape(len(episodes), -1, positions.shape[-1]),
        "turn": turn.reshape(len(episodes), -1),
        "reply": _replies(dialogue, episodes, is_summary=False),
        "reply_start": starts[0],
        "summary": _replies(dialogue, episodes, is_summary=True) if has_summaries else None,
        "summary_start": starts[1] if has_summaries else None,
        "stop": np.array([episode.stop for episode in episodes], np.int32),
    }
    return Trajectory(states=None, hosted=Hosted(*kept), **laid_out, **acted)  # type: ignore[arg-type]


def _rows(episode: Episode, prefix: list[int]) -> list[_Row]:
    rows: list[_Row] = []
    for number, turn in enumerate(episode.turns):
        for exchange in turn.exchanges:
            ids, frames, opens_row = exchange.prompt
            if opens_row:
                if ids[: len(prefix)] != prefix:
                    raise TrainingError("the chat template begins conversations with unlike tokens")
                ids = ids[len(prefix) :]
                rows.append(_Row())
            row = rows[-1]
            row.starts[number, exchange is turn.summary] = len(row.ids) + len(ids)
            row.ids += ids + exchange.said
            row.turn += [number] * (len(row.ids) - len(row.turn))
            row.frames += frames
    return rows


@partial(jax.jit, static_argnums=(0, 1))
def _positions(
    dialogue: HostDialogue, frames: int, ids: Int[Any, "row slot"], start: Int[ArrayLike, ""]
) -> Int[Array, "row slot 3"]:
    """From whole rows, so that a slip here or in the sampler shows as a gap in the log-probs."""
    return rope_positions(dialogue.model_config, ids, dialogue.frame_grids * frames, start)[0]


def _replies(dialogue: HostDialogue, episodes: Sequence[Episode], is_summary: bool) -> Reply:
    shape = _by_turn(dialogue, episodes)
    width = dialogue.summary_tokens if is_summary else dialogue.config.max_reply_tokens
    kinds = np.int32, None, np.float32, np.float32, bool, np.int32
    leaves: list[Any] = [
        np.zeros(shape, np.int32) if kind is None else np.zeros((*shape, width), kind)
        for kind in kinds
    ]
    for index, episode in enumerate(episodes):
        for number, turn in enumerate(episode.turns):
            exchange: Exchange | None = turn.summary if is_summary else turn.exchange
            for leaf, own in zip(leaves, exchange.reply if exchange else (), strict=False):
                leaf[index, number] = own
    return Reply(*leaves)


def _frames(
    dialogue: HostDialogue, episodes: Sequence[Episode], looks_ahead: bool
) -> tuple[np.ndarray | None, Int[np.ndarray, "episode turn"]]:
    """EnvRL also sees the frames after a turn. An episode numbers its frames as they come."""
    until = np.zeros(_by_turn(dialogue, episodes), np.int32)
    for index, episode in enumerate(episodes):
        shown = (max(view.frames + episode.system.frames, default=-1) for view in episode.views)
        needed = np.maximum.accumulate([1 + last for last in shown], dtype=np.int32)
        until[index, : len(episode.turns)] = needed[1:] if looks_ahead else needed[:-1]
    if dialogue.frame_shape is None or not until.any():
        return None, until
    frames = np.zeros((len(episodes), bucket(int(until.max())), *dialogue.frame_shape, 3), np.uint8)
    for index, episode in enumerate(episodes):
        for place in range(until[index].max()):
            frames[index, place] = episode.frames[place]
    return frames, until


def _acted(dialogue: HostDialogue, episodes: Sequence[Episode]) -> dict[str, Any]:
    count, turns = shape = _by_turn(dialogue, episodes)
    cut_off, valid = np.zeros((2, *shape), bool)
    tag, effective = np.full(shape, -1, np.int32), np.zeros(shape, np.int32)
    spans = np.zeros((*shape, len(DESCRIPTIONS), 2), np.int32)
    ends = np.full((*shape, len(dialogue.sections)), -1, np.int32)
    actions = np.full((*shape, dialogue.most_actions), -1, np.int32)
    fingerprints = np.zeros((count, turns + 1, 2), "u4")
    task, for_format, unscored = np.zeros((3, *shape), np.float32)
    for index, episode in enumerate(episodes):
        for number, view in enumerate(episode.views):
            fingerprints[index, number:] = np.frombuffer(episode.fingerprint(view), "<u4", count=2)
        for number, turn in enumerate(episode.turns):
            at = index, number
            cut_off[at], valid[at], reading, ran, worked = verdict_on(dialogue, episode, number)
            hashes = _hashed(ran, dialogue.most_actions)
            actions[at][: len(hashes)], effective[at] = hashes, min(worked, max(len(hashes), 1))
            paid = episode.views[number + 1].amount("format_reward")
            # An environment need not know that a reply was cut off.
            task[at], for_format[at] = turn.reward - paid, paid * (not cut_off[at])
            if reading is not None:
                tag[at], ends[at] = reading.choice, reading.stretch_ends
                spans[at] = [reading.spans.get(section, (0, 0)) for section in DESCRIPTIONS]
    task += _charges(dialogue, episodes, task)
    return {
        "cut_off": cut_off,
        "format_valid": valid,
        "tag": tag,
        "spans": spans,
        "actions": actions,
        "effective_moves": effective,
        "rewards": Rewards._make([task, for_format, unscored, unscored, unscored, {}]),
        "fingerprints": fingerprints,
        "stretch_ends": ends,
    }


def _hashed(actions: list[str], room: int) -> list[int]:
    """The last place takes all the actions that are left."""
    last = [", ".join(actions[room - 1 :])] * (len(actions) >= room)
    return [int.from_bytes(digest(each.encode())[:4]) >> 1 for each in actions[: room - 1] + last]


def _charges(
    dialogue: HostDialogue, episodes: Sequence[Episode], paid: Float[np.ndarray, "episode turn"]
) -> Float[np.ndarray, "episode turn"]:
    """Where turns cost, skipping one or breaking the environment must not be a way to save.

    So each turn that is lost like that is charged the lowest reward that has been seen: in
    this batch, or in a trial step at start-up.
    """
    sources, lost = np.array([each.task.source for each in episodes]), np.zeros_like(paid)
    for index, episode in enumerate(episodes):
        for number, view in enumerate(episode.views[1:]):
            left = turn_limit(dialogue.config.max_turns, episode) - number
            lost[index, number] = left if episode.broke_on(number) else view.amount("turn_skipped")
    known = {source: min(dialogue.trial_rewards.get(source, 0), 0) for source in sources}
    lowest = {source: paid[sources == source].min(initial=known[source]) for source in known}
    return lost * np.array([lowest[source] for source in sources])[:, None]


def _by_turn(dialogue: HostDialogue, episodes: Sequence[Episode]) -> tuple[int, int]:
    return len(episodes), dialogue.config.max_turns

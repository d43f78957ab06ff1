"""Lays the host driver's episodes out as a `Batch`, in few enough sizes to compile."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int, Shaped

from vagen_jax.errors import TrainingError
from vagen_jax.rollout.formats import DESCRIPTIONS
from vagen_jax.rollout.host.dialogue import HostDialogue
from vagen_jax.rollout.host.history import Exchange, HostHistory, digest
from vagen_jax.rollout.host.scripted import as_reply
from vagen_jax.rollout.record.batch import Batch, check_finite
from vagen_jax.rollout.trajectory import (
    Layout,
    Reply,
    Rewards,
    Routes,
    Stop,
    Trajectory,
    bucket,
    picture_array,
)

_LEAST_WIDTH = 64


@dataclass
class _Row:
    """One conversation of an episode, less the shared prefix."""

    ids: list[int] = field(default_factory=list)
    turn: list[int] = field(default_factory=list)
    frames: list[int] = field(default_factory=list)
    starts: dict[tuple[int, bool], int] = field(default_factory=dict)  # By turn, and if a summary.


def record(
    dialogue: HostDialogue,
    histories: Sequence[HostHistory],
    max_actions: int,
    trial_rewards: Mapping[str, float],
) -> Batch:
    """Returns the batch of some finished episodes, of which at least one has a turn.

    Args:
        max_actions: How many actions of a turn are told apart.
        trial_rewards: What one step paid at start-up, by source.
    """
    prefix, max_turns = dialogue.contexts.shared_prefix(histories), dialogue.config.max_turns
    laid = [_rows(history, prefix) for history in histories]
    every = [row for rows in laid for row in rows]
    count = min(bucket(max(map(len, laid))), max_turns)
    width = row_width(max(len(row.ids) for row in every))
    places = bucket(max(len(row.frames) for row in every))

    ids = np.zeros((len(histories), count, width), np.int32)
    turn, row_frames = ids - 1, np.zeros((len(histories), count, places), np.int32)
    starts = np.zeros((2, len(histories), max_turns), np.int32)
    for index, rows in enumerate(laid):
        for place, row in enumerate(rows):
            at = index, place
            ids[at][: len(row.ids)], turn[at][: len(row.ids)] = row.ids, row.turn
            row_frames[at][: len(row.frames)] = row.frames
            for (number, is_summary), start in row.starts.items():
                starts[int(is_summary), index, number] = place * width + start

    frames, frames_until = _frames(dialogue, histories)
    pack = dialogue.pack_shape(each for history in histories for each in history.pictures)
    has_summaries = dialogue.summary_tokens > 0
    arrays: dict[str, Any] = {
        "layout": Layout(width, pack=pack if frames is not None else None),
        "prefix": np.tile(np.array(prefix, np.int32), (len(histories), 1)),
        "ids": ids.reshape(len(histories), -1),
        "turn": turn.reshape(len(histories), -1),
        "frames": frames,
        "row_frames": row_frames,
        "frames_until": frames_until,
        "reply": _replies(dialogue, histories, is_summary=False),
        "reply_start": starts[0],
        "summary": _replies(dialogue, histories, is_summary=True) if has_summaries else None,
        "summary_start": starts[1] if has_summaries else None,
        "routes": _routes(histories, len(prefix), count, width),
        "stop": np.array([history.stop for history in histories], np.int32),
    }
    arrays |= _outcomes(dialogue, histories, max_actions, trial_rewards)
    trajectory = Trajectory(states=None, **arrays)
    check_finite(trajectory)
    return Batch(dialogue, trajectory, histories)


def row_width(longest: int) -> int:
    """Returns the width to which a batch's rows are padded."""
    return bucket(longest, _LEAST_WIDTH)


def _rows(history: HostHistory, prefix: list[int]) -> list[_Row]:
    """Lays an episode's prompts and replies out in rows."""
    rows: list[_Row] = []
    for number, turn in enumerate(history.turns):
        for exchange in filter(None, (turn.summary, turn.exchange)):
            _, ids, frames, opens_row = exchange.prompt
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


def _routes(histories: Sequence[HostHistory], prefix: int, rows: int, width: int) -> Routes | None:
    """Lays out the sampler's experts as the tokens are."""
    if (like := next((each.routes[0] for each in histories if each.routes), None)) is None:
        return None
    first: Any = np.zeros((len(histories), prefix, *like.shape[1:]), like.dtype)
    slots: Any = np.zeros((len(histories), rows * width, *like.shape[1:]), like.dtype)
    for index, history in enumerate(histories):
        for row, own in enumerate(history.routes):
            # A last summary that led to no turn was sampled, and is in no row.
            first[index], later = own[:prefix], own[prefix : prefix + width]
            slots[index, row * width :][: len(later)] = later
    return Routes(first, slots)


def _replies(dialogue: HostDialogue, histories: Sequence[HostHistory], is_summary: bool) -> Reply:
    """Stacks every turn's reply, or its summary, with zeros where there is none."""
    shape = len(histories), dialogue.config.max_turns
    width = dialogue.summary_tokens if is_summary else dialogue.config.max_reply_tokens
    empty = as_reply([], width)
    stacked = jax.tree.map(lambda leaf: np.zeros(shape + leaf.shape, leaf.dtype), empty)
    for index, history in enumerate(histories):
        for number, turn in enumerate(history.turns):
            exchange: Exchange | None = turn.summary if is_summary else turn.exchange
            for leaf, own in zip(stacked, exchange.reply if exchange else (), strict=False):
                leaf[index, number] = own
    return stacked


def _frames(
    dialogue: HostDialogue, histories: Sequence[HostHistory]
) -> tuple[Shaped[np.ndarray, "episode frame"] | None, Int[np.ndarray, "episode turn+1"]]:
    """Lists each episode's pictures in the order that they came, and counts those to each view."""
    until = np.zeros((len(histories), dialogue.config.max_turns + 1), np.int32)
    for index, history in enumerate(histories):
        for number, view in enumerate(history.views):
            until[index, number] = 1 + max(view.frames + history.system.frames, default=-1)
    until = np.maximum.accumulate(until, axis=1)
    if not until.any():
        return None, until
    return picture_array([each.pictures for each in histories], bucket(int(until.max()))), until


def _outcomes(
    dialogue: HostDialogue,
    histories: Sequence[HostHistory],
    max_actions: int,
    trial_rewards: Mapping[str, float],
) -> dict[str, Any]:
    """Returns the trajectory's fields that say what each turn came to."""
    count, turns = shape = len(histories), dialogue.config.max_turns
    cut_off, valid = np.zeros((2, *shape), bool)
    tag, effective = np.full(shape, -1, np.int32), np.zeros(shape, np.int32)
    spans = np.zeros((*shape, len(DESCRIPTIONS), 2), np.int32)
    ends = np.full((*shape, len(dialogue.sections)), -1, np.int32)
    actions = np.full((*shape, max_actions), -1, np.int32)
    fingerprints = np.zeros((count, turns + 1, 2), "u4")
    task, for_format, unscored = np.zeros((3, *shape), np.float32)
    for index, history in enumerate(histories):
        for number, view in enumerate(history.views):
            fingerprints[index, number:] = np.frombuffer(history.fingerprint(view), "<u4", count=2)
        for number, turn in enumerate(history.turns):
            at, hashes = (index, number), _hashed(turn.actions, max_actions)
            cut_off[at], valid[at], actions[at][: len(hashes)] = turn.cut_off, turn.valid, hashes
            effective[at] = min(turn.effective, max(len(hashes), 1))
            paid = history.views[number + 1].amount("format_reward")
            # An environment need not know that a reply was cut off.
            task[at], for_format[at] = turn.reward - paid, paid * (not turn.cut_off)
            if (reading := turn.reading) is not None:
                tag[at], ends[at] = reading.choice, reading.segment_ends
                spans[at] = [reading.spans.get(section, (0, 0)) for section in DESCRIPTIONS]
    task += _lost_turn_penalties(histories, task, trial_rewards)
    return {
        "cut_off": cut_off,
        "format_valid": valid,
        "tag": tag,
        "spans": spans,
        "section_ends": ends,
        "actions": actions,
        "effective_moves": effective,
        "rewards": Rewards._make([task, for_format, unscored, unscored, unscored, {}]),
        "fingerprints": fingerprints,
    }


def _hashed(actions: list[str], room: int) -> list[int]:
    """Hashes actions into at most `room` numbers. The last takes all the actions that are left."""
    last = [", ".join(actions[room - 1 :])] * (len(actions) >= room)
    return [int.from_bytes(digest(each.encode())[:4]) >> 1 for each in actions[: room - 1] + last]


def _lost_turn_penalties(
    histories: Sequence[HostHistory],
    paid: Float[np.ndarray, "episode turn"],
    trial_rewards: Mapping[str, float],
) -> Float[np.ndarray, "episode turn"]:
    """Charges each turn that was skipped, lost to a broken environment, or spent on tools in vain.

    Where turns cost, none of those must be a way to save. So each such turn is charged the lowest
    reward that has been seen: in this batch, or in a trial step at start-up.
    """
    sources, lost = np.array([each.task.source for each in histories]), np.zeros_like(paid)
    for index, history in enumerate(histories):
        ran_out = history.stop in (Stop.TURN_LIMIT, Stop.CONTEXT_LIMIT)
        for number, view in enumerate(history.views[1:]):
            left = history.max_turns - number
            is_skipped = view.amount("turn_skipped") or (view.is_from_tools and ran_out)
            lost[index, number] = left if history.broke_on(number) else is_skipped
    known = {source: min(trial_rewards.get(source, 0), 0) for source in sources}
    lowest = {source: paid[sources == source].min(initial=known[source]) for source in known}
    return lost * np.array([lowest[source] for source in sources])[:, None]

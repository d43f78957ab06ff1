"""Packs conversations into full rows, in which the tokens that they begin with stand only once.

A row is a prefix tree of conversations, written out depth first:

    system prompt | frame A | reply 1 | reply 2 | frame B | reply 3

Replies 1 and 2 follow the same frame, and all three the same prompt. A token is seen from its own
slot until its branch ends, so one number for each slot gives the whole attention mask.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Int

from vagen_jax.models.config import ExpertsConfig
from vagen_jax.models.layers.experts import UNKNOWN
from vagen_jax.training.learner.data import NO_TASK, Conversation, TrainingData
from vagen_jax.training.learner.frames import Frames, Pictures
from vagen_jax.training.learner.microbatch import Microbatch, Rows
from vagen_jax.training.learner.shapes import Shape

_SLOTS, _SCORED, _FRAMES = range(3)  # The three things that a conversation needs room for.
_MOST_COMPARED = 32  # So many lengths nearly always have a subset that fills a row.


class _Read(NamedTuple):
    """A conversation, and what the model reads of it."""

    conversation: Conversation
    tokens: Int[np.ndarray, " slot"]  # The tokens of distinct frames count down from -1.
    frames: set[int]


class Packer:
    """Packs the conversations of some data into microbatches."""

    def __init__(
        self,
        data: TrainingData,
        image_token_id: int,
        shares: bool,
        experts: ExpertsConfig | None = None,
    ) -> None:
        """Without `shares`, every conversation has slots of its own for all its tokens."""
        self._data, self._image_token_id, self._experts = data, image_token_id, experts
        self._frames = (Pictures if data.layout.pack else Frames)(data)
        # Sorted, each conversation shares most with its neighbours.
        self._read = sorted(
            map(self._as_read, data.conversations), key=lambda a: a.tokens.tobytes()
        )
        common = [_common_length(a, b) * shares for a, b in pairwise(self._read)]
        self._with_last = np.array([0, *common], int)[: len(self._read)]
        costs = self._frames.costs
        sizes = [
            (len(each.tokens), len(each.conversation.scored), sum(costs[n] for n in each.frames))
            for each in self._read
        ]
        self._sizes = np.array(sizes, int).reshape(-1, 3).T
        self._showing: list[list[int]] = [[] for _ in costs]
        for index, each in enumerate(self._read):
            for frame in each.frames:
                self._showing[frame].append(index)

    def microbatches(self, shapes: tuple[Shape, ...], rows: int) -> Iterator[Microbatch]:
        """Fills rows of the widest shape, until what is left fits a narrower one."""
        waiting = np.ones(len(self._read), bool)
        while True:
            at_least = (self._sizes[_SLOTS] - self._with_last)[waiting].sum() / rows
            for shape in [*(each for each in shapes[:-1] if each.slots >= at_least), shapes[-1]]:
                left = waiting.copy()
                members = [self._fill(left, shape) for _ in range(rows)]
                if not left.any():
                    break
            if left.any() and not members[0]:
                raise ValueError(f"a conversation exceeds its data's bounds, {self._data.bounds}")
            yield self._laid_out(members, shapes, shapes.index(shape))
            if not (waiting := left).any():
                return

    def _as_read(self, conversation: Conversation) -> _Read:
        tokens = conversation.ids[:-1].astype(np.int32)
        if self._data.frames is None:
            return _Read(conversation, tokens, set())
        is_image = tokens == self._image_token_id
        numbers = self._frames.tokens_of(conversation, int(is_image.sum()))
        tokens[is_image] = -1 - numbers
        return _Read(conversation, tokens, set((numbers // self._frames.size).tolist()))

    def _fill(self, waiting: Bool[np.ndarray, " conversation"], shape: Shape) -> list[int]:
        """Takes one row's conversations: those that share most with it, or else that fill it."""
        members, shown, needs = list[int](), set[int](), self._sizes.copy()
        room = np.array([[shape.slots], [shape.scored], [shape.frames * self._frames.size]])
        while (fits := waiting & (needs <= room).all(axis=0)).any():
            saved = (self._sizes - needs)[[_SLOTS, _FRAMES]].sum(axis=0)
            best = np.flatnonzero(fits & (saved == saved[fits].max()))
            best = best[needs[_SLOTS, best].argsort(kind="stable")]
            is_free = members and len(best) == fits.sum()  # No choice saves more than another.
            pick = int(
                best[_fills_best(needs[_SLOTS, best], int(room[_SLOTS, 0])) if is_free else -1]
            )
            members.append(pick)
            waiting[pick], room = False, room - needs[:, pick, None]
            needs[_SLOTS] = np.minimum(needs[_SLOTS], self._sizes[_SLOTS] - self._shared_with(pick))
            for frame in self._read[pick].frames - shown:
                needs[_FRAMES, self._showing[frame]] -= self._frames.costs[frame]
            shown |= self._read[pick].frames
        return sorted(members)

    def _shared_with(self, index: int) -> Int[np.ndarray, " conversation"]:
        """Counts the first tokens that each other conversation has in common with this one."""
        earlier = np.minimum.accumulate(self._with_last[index:0:-1])[::-1]
        return np.concatenate([earlier, [0], np.minimum.accumulate(self._with_last[index + 1 :])])

    def _laid_out(
        self, members: Sequence[Sequence[int]], shapes: tuple[Shape, ...], shape: int
    ) -> Microbatch:
        each, filled, scored, shown = zip(
            *(self._row(own, shapes[-1]) for own in members), strict=True
        )
        return Microbatch(
            rows=jax.tree.map(lambda *leaves: np.stack(leaves), *each),
            most_scored=np.array(max(scored), np.int32),
            most_frames=np.array(max(shown), np.int32),
            shape=np.array(shape, np.int32),
            filled=np.array(sum(filled), np.int32),
            shapes=shapes,
            layout=replace(self._data.layout, row_width=0),
        )

    def _row(self, members: Sequence[int], shape: Shape) -> tuple[Rows, int, int, int]:
        """Writes conversations into a row. Also counts its slots, scored tokens and frames."""
        tokens, until = np.zeros(shape.slots, np.int32), np.arange(shape.slots, dtype=np.int32) + 1
        before, chosen, entries = np.zeros((3, shape.scored), np.int32)
        path, filled, scored, experts = np.zeros(0, int), 0, 0, None
        if (sizes := self._experts) is not None:
            experts = np.full((shape.slots, *sizes.per_token), UNKNOWN, sizes.index_dtype)
        for last, index in pairwise([-1, *members]):
            own, read, _ = self._read[index]
            shared = int(self._with_last[last + 1 : index + 1].min())
            path = np.append(path[:shared], filled + np.arange(len(read) - shared))
            filled += len(read) - shared
            tokens[path], until[path] = read, filled
            if experts is not None and own.experts is not None:
                experts[path] = own.experts[: len(read)]
            at = slice(scored, scored + len(own.scored))
            before[at], chosen[at] = path[own.scored - 1], own.ids[own.scored]
            entries[at], scored = own.entries, at.stop
        # Padding stands at the last token, so that attention reads no further blocks for it.
        before[scored:], entries[scored:] = max(filled - 1, 0), -1
        labels = jax.tree.map(lambda leaf: leaf[entries], self._data.labels)
        for leaf in jax.tree.leaves(labels):
            leaf[scored:] = 0
        labels.task[scored:] = NO_TASK

        image_token, pictures, shown = self._pictures(tokens, shape.frames)
        tokens[tokens < 0] = self._image_token_id
        arrays: Any = (
            tokens,
            until,
            image_token,
            experts,
            *pictures,
            before,
            chosen,
            entries,
            labels,
        )
        return Rows(*arrays), filled, scored, shown

    def _pictures(self, tokens: Int[np.ndarray, " slot"], room: int) -> tuple[np.ndarray, Any, int]:
        """Returns a row's `image_token`, its `frames` and `images`, and how many it shows."""
        frame, within = np.divmod(-1 - tokens[tokens < 0], max(self._frames.size, 1))
        numbers, own = np.unique(frame, return_inverse=True)
        arrays, first_tokens, used = self._frames.shown(numbers.tolist(), room)
        image_token = np.full_like(tokens, -1)
        image_token[tokens < 0] = first_tokens[own] + within
        return image_token, arrays, used


def _fills_best(lengths: Int[np.ndarray, " ascending"], room: int) -> int:
    """Returns the index of the longest in a subset whose sum comes closest to `room`."""
    indices = range(len(lengths) - 1, -1, -math.ceil(len(lengths) / _MOST_COMPARED))[::-1]
    # Bit n is set if some of the lengths so far add up to n.
    sums, fitting, best = 1, (2 << room) - 1, (0, indices[-1])
    for index, length in zip(indices, lengths[indices].tolist(), strict=True):
        with_it = (sums << length) & fitting
        sums, best = sums | with_it, max(best, (with_it.bit_length(), index))
    return best[1]


def _common_length(first: _Read, second: _Read) -> int:
    """Counts the first tokens that are alike, and for which the sampler took the same experts."""
    length = min(len(first.tokens), len(second.tokens))
    differs = first.tokens[:length] != second.tokens[:length]
    ours, theirs = first.conversation.experts, second.conversation.experts
    if ours is not None and theirs is not None:
        differs |= (ours[:length] != theirs[:length]).any(axis=(1, 2))
    elif ours is not theirs:
        return 0
    return int(np.append(differs, True).argmax())

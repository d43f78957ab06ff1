"""Packs episodes and supervised examples into the one form that the learner reads."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import struct
from jaxtyping import Array, Bool, Float, Int

from vagen_jax.rollout.record.batch import Targets
from vagen_jax.rollout.trajectory import Extent, Layout, Trajectory


@struct.dataclass
class Sequences:
    """Rows of tokens after a shared prefix, their pictures, and the tokens that are scored.

    The first six fields mean what they do in a `Trajectory`.
    """

    layout: Layout = struct.field(pytree_node=False)
    prefix: Int[Array, "episode prefix"]
    ids: Int[Array, "episode slot"]
    frames: Any
    row_frames: Int[Array, "episode row place"]
    images: Float[Array, "episode frame image_token feature"] | None
    turns: Int[Array, " episode"]  # The first of the layout's extents that holds it; 0 if empty.
    # The scored tokens.
    slots: Int[Array, "episode turn token"]
    labels: Int[Array, "episode turn token"]
    mask: Bool[Array, "episode turn token"]
    grammar_state: Int[Array, "episode turn token"]


class TrainingData(NamedTuple):
    """All that an update reads. Every array leads with the episodes, or with [microbatch, row]."""

    sequences: Sequences
    targets: Targets | None = None
    # EnvRL's two tasks, each with a further axis of turns. They show the frames of `sequences`.
    transitions: tuple[Sequences, ...] = ()

    def joined(self, sequences: Sequences, targets: Targets) -> "TrainingData":
        """Appends episodes of the same layout, which bring none of EnvRL's examples."""

        def blank(leaf: Any) -> np.ndarray:
            return np.zeros((len(sequences.ids), *leaf.shape[1:]), leaf.dtype)

        # A microbatch reads its first row's prefix for all.
        tasks = tuple(
            replace(jax.tree.map(blank, task), prefix=blank(task.prefix) + task.prefix[0])
            for task in self.transitions
        )
        # The new frames have not been encoded, so a frozen tower runs again on all.
        own = self._replace(sequences=replace(self.sequences, images=None))
        more = TrainingData(sequences, targets, tasks)
        return jax.tree.map(lambda *leaves: np.concatenate(leaves), own, more)


class Example(NamedTuple):
    """One supervised conversation."""

    ids: Sequence[int]
    taught: Sequence[int]  # The tokens that the loss covers, as indices into `ids`.
    frames: Sequence[Any] = ()  # In the order in which it shows them.


class Widths(NamedTuple):
    """The sizes to which examples are padded."""

    slots: int  # After the prefix.
    taught: int
    frames: int

    @classmethod
    def of(cls, examples: Sequence[Example], prefix: int) -> "Widths":
        """Returns the smallest widths that hold these examples, after a prefix of that length."""
        slots, taught, frames = (max(map(len, part)) for part in zip(*examples, strict=True))
        return cls(max(slots - prefix, 1), max(taught, 1), frames)


def pack_episodes(trajectory: Trajectory, with_next_frames: bool = False) -> Sequences:
    """Packs a trajectory in host memory, so that every generated token is scored.

    With `with_next_frames`, a pass also covers the frames that follow each episode's last turn.
    """
    layout, played = _with_one_frame_count(trajectory.layout, with_next_frames), trajectory.played
    turns = played.sum(axis=1)
    last_slot = ((trajectory.reply_start + trajectory.reply.length) * played).max(axis=1)
    frames = trajectory.frames_until[np.arange(len(turns)), turns - 1 + with_next_frames]
    too_small = [
        (turns > count)
        | (last_slot > (extent.rows - 1) * layout.row_width + extent.slots)
        | (frames > extent.frames)
        for count, extent in enumerate(layout.extents[:-1], start=1)
    ]
    return Sequences(
        layout=layout,
        prefix=trajectory.prefix,
        ids=trajectory.ids,
        frames=jax.tree.map(lambda leaf: leaf[:, : layout.extents[-1].frames], trajectory.frames),
        row_frames=trajectory.row_frames,
        images=trajectory.images,
        turns=((turns > 0) * (1 + sum(too_small))).astype(np.int32),
        slots=trajectory.generated_slots,
        labels=trajectory.generated.ids,
        mask=trajectory.advantage_mask,
        grammar_state=trajectory.generated.grammar_state,
    )


def pack_examples(
    examples: Sequence[Example],
    prefix: Sequence[int],
    widths: Widths,
    frame_grids: Sequence[tuple[int, int]] = (),
) -> Sequences:
    """Packs examples that begin with `prefix`, each into a row. Their frames are indices."""

    def padded(rows: Sequence[Any], width: int) -> Any:
        array = np.zeros((len(rows), width), np.int32)
        for index, row in enumerate(rows):
            array[index, : len(row)] = row
        return array

    ids = padded([example.ids[len(prefix) :] for example in examples], widths.slots)
    taught = padded([example.taught for example in examples], widths.taught)
    slots = np.maximum(taught - len(prefix), 0)
    extent = Extent(1, widths.slots, widths.frames, widths.frames, widths.frames)
    arrays: dict[str, Any] = {
        "prefix": np.tile(np.array(prefix, np.int32), (len(examples), 1)),
        "ids": ids,
        "row_frames": padded([example.frames for example in examples], widths.frames)[:, None],
        "turns": taught.any(axis=1).astype(np.int32),
        "slots": slots[:, None],
        "labels": np.take_along_axis(ids, slots, axis=1)[:, None],
        "mask": taught[:, None] > 0,
        "grammar_state": np.zeros_like(slots)[:, None],
    }
    layout = Layout(widths.slots, (extent,), tuple(frame_grids))
    return Sequences(layout, frames=None, images=None, **arrays)


def _with_one_frame_count(layout: Layout, with_next_frames: bool) -> Layout:
    """Keeps only the count of frames that applies, so that the other can cause no compilation."""

    def narrowed(extent: Extent) -> Extent:
        frames = extent.frames_with_next if with_next_frames else extent.frames
        return extent._replace(frames=frames, frames_with_next=frames)

    return replace(layout, extents=tuple(map(narrowed, layout.extents)))

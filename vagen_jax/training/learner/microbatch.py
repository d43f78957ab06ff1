"""What one of the learner's passes reads: a packed row for each shard of the batch."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import struct
from jaxtyping import Array, Float, Int

from vagen_jax.rollout.record.batch import Slots
from vagen_jax.rollout.trajectory import Layout
from vagen_jax.training.learner.data import Labels
from vagen_jax.training.learner.shapes import Shape


class Rows(NamedTuple):
    """A row for each shard of the batch, padded to the widest shape."""

    ids: Int[Array, "row slot"]
    until: Int[Array, "row slot"]  # The first slot that no longer sees this one.
    image_token: Int[Array, "row slot"]  # Which of the row's image tokens stands here, or -1.
    experts: Int[Array, "row slot expert_layer active"] | None
    frames: Any  # [row, frame]: the row's distinct frames, unless `images` has them encoded.
    images: Float[Array, "row frame image_token feature"] | None
    # The scored tokens.
    before: Int[Array, "row token"]  # The slot whose output predicts it.
    chosen: Int[Array, "row token"]
    entries: Int[Array, "row token"]  # Its index in the data's labels, or -1 on padding.
    labels: Labels


@struct.dataclass
class Microbatch:
    """What one forward and backward pass reads."""

    rows: Rows
    most_scored: Int[np.ndarray, ""] | None  # In any row. With None, padding is scored too.
    most_frames: Int[np.ndarray, ""]
    shape: Int[np.ndarray, ""]  # Which of `shapes` holds the rows.
    filled: Int[np.ndarray, ""]  # The slots of all rows that are not padding.
    shapes: tuple[Shape, ...] = struct.field(pytree_node=False)
    layout: Layout = struct.field(pytree_node=False)  # Of the frames alone.

    @property
    def slots(self) -> Slots:
        return Slots(len(self.rows.ids) * self.shapes[self.shape].slots, int(self.filled))

    @property
    def computed_logits(self) -> Int[Any, ""]:
        """Counts the tokens of a row that need logits."""
        return self.rows.before.shape[1] if self.most_scored is None else self.most_scored

    def narrowed(self, shape: Shape) -> "Microbatch":
        """Cuts off the padding that a shape has no room for."""
        rows = self.rows

        def cut(size: int, *parts: Any) -> Any:
            return jax.tree.map(lambda leaf: leaf[:, :size], parts)

        by_slot = cut(shape.slots, rows.ids, rows.until, rows.image_token, rows.experts)
        by_frame = cut(shape.frames, rows.frames, rows.images)
        by_token = cut(shape.scored, rows.before, rows.chosen, rows.entries, rows.labels)
        return replace(self, rows=Rows(*by_slot, *by_frame, *by_token), shapes=(shape,))

"""Three-axis rotary positions: the one routine for prefill, decoding and training."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Int


def rope_positions(
    is_image: Bool[Array, "batch time"],
    image_grids: Sequence[tuple[int, int]],
    start: Int[ArrayLike, "#batch"],
) -> tuple[Int[Array, "batch time 3"], Int[Array, "batch time"]]:
    """Each token's (time, row, column), and the position at which text would go on after it.

    Text counts up on all three axes. An image's tokens share one time and spread over rows and
    columns, and text resumes one past the largest of those.

    Args:
        image_grids: rows and columns of tokens of each image in a row, in order.
    """
    # Per image token: its three offsets, then how far it advances the count. Entry 0 is for text.
    table = [np.array([[0, 0, 0, 1]])]
    for rows, columns in image_grids:
        entries = np.zeros((rows * columns, 4), int)
        entries[:, 1], entries[:, 2] = np.divmod(np.arange(rows * columns), columns)
        entries[-1, 3] = max(rows, columns)
        table.append(entries)
    chosen = jnp.asarray(np.concatenate(table))[jnp.cumsum(is_image, axis=1) * is_image]
    following = jnp.reshape(start, (-1, 1)) + jnp.cumsum(chosen[..., 3], axis=1)
    return (following - chosen[..., 3])[..., None] + chosen[..., :3], following

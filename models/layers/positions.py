"""Rotary position embeddings (RoPE and M-RoPE), alike for prefill, decoding and training."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from vagen_jax.models.config import ModelConfig


def rope_positions(
    config: ModelConfig,
    ids: Int[Array, "batch time"],
    image_grids: Sequence[tuple[int, int]],
    start: Int[ArrayLike, "#batch"],
) -> tuple[Int[Array, "batch time 3"], Int[Array, "batch time"]]:
    """Returns each token's (time, row, column), and the position of any text that follows it.

    Text counts up on all three axes, and so do images in a model that turns only with time.
    Otherwise an image's tokens share one time and spread over rows and columns, and text resumes
    one past the largest of those.

    Args:
        image_grids: rows and columns of tokens of each image in a row, in order.
    """
    is_image = (ids == config.image_token_id) & any(config.decoder.rope_axes)
    chosen = _image_steps(image_grids)[jnp.cumsum(is_image, axis=1) * is_image]
    following = jnp.reshape(start, (-1, 1)) + jnp.cumsum(chosen[..., 3], axis=1)
    return (following - chosen[..., 3])[..., None] + chosen[..., :3], following


def packed_rope_positions(
    config: ModelConfig,
    image_token: Int[Array, "row slot"],
    until: Int[Array, "row slot"],
    frame_grids: Sequence[tuple[int, int]],
) -> Int[Array, "row slot 3"]:
    """Returns the positions in packed rows, where each token counts only those that it sees.

    Args:
        image_token: counts through frames that all have `frame_grids`, and is -1 for text.
    """
    table = _image_steps(frame_grids)
    is_image = (image_token >= 0) & any(config.decoder.rope_axes)
    chosen = table[(1 + image_token % max(len(table) - 1, 1)) * is_image]
    steps = chosen[..., 3]
    unseen = jax.vmap(lambda own, at: jnp.zeros_like(own).at[at].add(own, mode="drop"))(
        steps, until
    )
    return (jnp.cumsum(steps - unseen, axis=1) - steps)[..., None] + chosen[..., :3]


def _image_steps(image_grids: Sequence[tuple[int, int]]) -> Int[Array, "1+image_token 4"]:
    """Gives each image token's three offsets, and how far it advances the count. Text is first."""
    table = [np.array([[0, 0, 0, 1]])]
    for rows, columns in image_grids:
        entries = np.zeros((rows * columns, 4), int)
        entries[:, 1], entries[:, 2] = np.divmod(np.arange(rows * columns), columns)
        entries[-1, 3] = max(rows, columns)
        table.append(entries)
    return jnp.asarray(np.concatenate(table))


def rope_cos_sin(angles: Float[Array, "... half"]) -> Float[Array, "... size"]:
    """Returns cosines, then sines. The barrier stops XLA from recomputing them for every head."""
    return jax.lax.optimization_barrier(jnp.concatenate([jnp.cos(angles), jnp.sin(angles)], -1))


def rotate(
    x: Float[Array, "... time head size"],
    cos_sin: Float[Array, "... time rotary"],
    neighbours: bool = False,
) -> Float[Array, "... time head size"]:
    """Applies RoPE to a head's first channels, which are paired half their number apart.

    Pairs of `neighbours` come out in that order too, which no product of a query and key can tell.
    """
    moving, still = x[..., : cos_sin.shape[-1]], x[..., cos_sin.shape[-1] :]
    first, second = (
        (moving[..., ::2], moving[..., 1::2]) if neighbours else jnp.split(moving, 2, -1)
    )
    cos, sin = jnp.split(cos_sin[..., None, :], 2, axis=-1)
    rotated = first * cos - second * sin, second * cos + first * sin
    return jnp.concatenate([*rotated, still], axis=-1).astype(x.dtype)

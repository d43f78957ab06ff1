"""Rotary position embeddings (RoPE and M-RoPE), alike for prefill, decoding and training."""

from collections.abc import Sequence
from operator import getitem
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from vagen_jax.models.config import ModelConfig

Images = Sequence[tuple[int, int]] | Int[Array, "batch image_token 4"]
"""The rows and columns of tokens of each image in order, or each row's own `token_places`."""


def token_places(grids: Sequence[tuple[int, int]]) -> Int[np.ndarray, "image_token 4"]:
    """Returns each image token's row and column, then the rows and columns of its image."""
    places = [np.zeros((0, 4), np.int32)]
    for grid in grids:
        within = np.indices(grid).reshape(2, -1).T
        places.append(np.hstack([within, np.broadcast_to(grid, within.shape)]))
    return np.concatenate(places, dtype=np.int32)


def rope_positions(
    config: ModelConfig,
    ids: Int[Array, "batch time"],
    image_grids: Images,
    start: Int[ArrayLike, "#batch"],
) -> tuple[Int[Array, "batch time 3"], Int[Array, "batch time"]]:
    """Returns each token's (time, row, column), and the position of any text that follows it.

    Text counts up on all three axes, and so do images in a model that turns only with time.
    Otherwise an image's tokens share one time and spread over rows and columns, and text resumes
    one past the largest of those.
    """
    is_image = (ids == config.image_token_id) & any(config.decoder.rope_axes)
    chosen = _chosen(_image_steps(image_grids), jnp.cumsum(is_image, axis=1) * is_image)
    following = jnp.reshape(start, (-1, 1)) + jnp.cumsum(chosen[..., 3], axis=1)
    return (following - chosen[..., 3])[..., None] + chosen[..., :3], following


def packed_rope_positions(
    config: ModelConfig,
    image_token: Int[Array, "row slot"],
    until: Int[Array, "row slot"],
    frame_grids: Images,
) -> Int[Array, "row slot 3"]:
    """Returns the positions in packed rows, where each token counts only those that it sees.

    Args:
        image_token: counts through `frame_grids`, again and again, and is -1 for text.
    """
    table = _image_steps(frame_grids)
    is_image = (image_token >= 0) & any(config.decoder.rope_axes)
    chosen = _chosen(table, (1 + image_token % max(table.shape[1] - 1, 1)) * is_image)
    return sum_of_seen(chosen[..., 3], until)[..., None] + chosen[..., :3]


def sum_of_seen(
    steps: Int[Array, "row slot"], until: Int[Array, "row slot"]
) -> Int[Array, "row slot"]:
    """Gives each token of a packed row the sum of `steps` over the earlier ones that it sees."""
    unseen = jax.vmap(lambda own, at: jnp.zeros_like(own).at[at].add(own, mode="drop"))(
        steps, until
    )
    return jnp.cumsum(steps - unseen, axis=1) - steps


def _image_steps(images: Images) -> Int[Array, "#batch 1+image_token 4"]:
    """Gives each image token's three offsets, and how far it advances the count. Text is first."""
    places = token_places(images)[None] if isinstance(images, Sequence) else images
    xp: Any = places.__array_namespace__()
    within, grid = places[..., :2], places[..., 2:]
    advance = (within + 1 == grid).all(-1, keepdims=True) * grid.max(-1, keepdims=True)
    text = xp.tile(xp.asarray([0, 0, 0, 1]), (len(places), 1, 1))
    steps = xp.concat([0 * advance, within, advance], axis=-1)
    return jnp.asarray(xp.concat([text, steps], axis=1))


def _chosen(
    table: Int[Array, "#batch entry 4"], entries: Int[Array, "batch time"]
) -> Int[Array, "batch time 4"]:
    return table[0][entries] if len(table) == 1 else jax.vmap(getitem)(table, entries)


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

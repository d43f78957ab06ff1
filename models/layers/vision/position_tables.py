"""Interpolates a tower's square table of learned positions to fit a frame, as PyTorch does."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

Blend = Callable[[int, Any, Any], Float[Any, "... old"]]
"""Takes the number of the table's lines and of the frame's, and some of the frame's lines.

It returns the share of each of the table's in each of those. The last two may be traced.
"""

_SHARPNESS = -0.75  # Of PyTorch's cubic. Pillow's is -0.5.


def interpolate_positions(
    table: Float[Array, "side*side width"], coordinates: Int[np.ndarray, "patch 2"], blend: Blend
) -> Float[Array, "patch width"]:
    """Returns each patch's position embedding, from the table interpolated with `blend`."""
    side = math.isqrt(len(table))
    rows, columns = (
        blend(side, count, np.arange(count)[:, None]) for count in coordinates.max(axis=0) + 1
    )
    square = table.astype(jnp.float32).reshape(side, side, -1)
    fitted = jnp.einsum(
        "ra,cb,abw->rcw", rows, columns, square, precision=jax.lax.Precision.HIGHEST
    )
    return fitted[coordinates[:, 0], coordinates[:, 1]]


def interpolate_by_patch(
    table: Float[Array, "side*side width"],
    coordinates: Int[Array, "... 2"],
    sizes: Int[Array, "... 2"],
    blend: Blend,
) -> Float[Array, "... width"]:
    """Does the same for patches that each come with the rows and columns of their own image."""
    shares = blend(math.isqrt(len(table)), sizes[..., None], coordinates[..., None])
    weights = jax.lax.collapse(shares[..., 0, :, None] * shares[..., 1, None, :], -2)
    return jnp.dot(weights, table.astype(jnp.float32), precision=jax.lax.Precision.HIGHEST)


def linear_between_corners(old: int, new: Any, lines: Int[Any, "... 1"]) -> Float[Any, "... old"]:
    """Returns the weights of PyTorch's bilinear interpolation with `align_corners=True`."""
    centres = lines * (old - 1) / (new - 1 + (new == 1))
    return (1 - abs(centres - np.arange(old))).clip(0)


def cubic_between_edges(old: int, new: Any, lines: Int[Any, "... 1"]) -> Float[Any, "... old"]:
    """Returns the weights of PyTorch's bicubic interpolation with `align_corners=False`.

    Lines past an edge repeat the last.
    """
    centres = (lines + 0.5) * old / new - 0.5
    sources = centres // 1 + np.arange(-1, 3)
    gap = abs(sources - centres)
    near = ((_SHARPNESS + 2) * gap - _SHARPNESS - 3) * gap**2 + 1
    far = _SHARPNESS * (((gap - 5) * gap + 8) * gap - 4)
    is_line = sources.clip(0, old - 1)[..., None] == np.arange(old)
    return ((near * (gap <= 1) + far * (gap > 1))[..., None] * is_line).sum(axis=-2)

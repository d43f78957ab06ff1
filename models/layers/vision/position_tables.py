"""Interpolates a tower's square table of learned positions to fit a frame, as PyTorch does."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

Blend = Callable[[int, int], Float[np.ndarray, "new old"]]
"""The share of each of the table's lines in each of the frame's, given the numbers of both."""

_SHARPNESS = -0.75  # Of PyTorch's cubic. Pillow's is -0.5.


def interpolate_positions(
    table: Float[Array, "side*side width"], coordinates: Int[np.ndarray, "patch 2"], blend: Blend
) -> Float[Array, "patch width"]:
    """Returns each patch's position embedding, from the table interpolated with `blend`."""
    side = math.isqrt(len(table))
    rows, columns = (blend(side, last + 1) for last in coordinates.max(axis=0))
    square = table.astype(jnp.float32).reshape(side, side, -1)
    fitted = jnp.einsum(
        "ra,cb,abw->rcw", rows, columns, square, precision=jax.lax.Precision.HIGHEST
    )
    return fitted[coordinates[:, 0], coordinates[:, 1]]


def linear_between_corners(old: int, new: int) -> Float[np.ndarray, "new old"]:
    """Returns the weights of PyTorch's bilinear interpolation with `align_corners=True`."""
    return np.maximum(1 - abs(np.linspace(0, old - 1, new)[:, None] - np.arange(old)), 0)


def cubic_between_edges(old: int, new: int) -> Float[np.ndarray, "new old"]:
    """Returns the weights of PyTorch's bicubic interpolation with `align_corners=False`.

    Lines past an edge repeat the last.
    """
    centres = (np.arange(new)[:, None] + 0.5) * old / new - 0.5
    sources = np.floor(centres) + np.arange(-1, 3)
    gap = abs(sources - centres)
    near = ((_SHARPNESS + 2) * gap - _SHARPNESS - 3) * gap**2 + 1
    far = _SHARPNESS * (((gap - 5) * gap + 8) * gap - 4)
    is_line = sources.clip(0, old - 1)[..., None] == np.arange(old)
    return (np.where(gap <= 1, near, far)[..., None] * is_line).sum(axis=1)

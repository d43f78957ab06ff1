"""Paints sprites from simple shapes, and lays them out as a frame on the device."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, UInt8

Colour = tuple[int, int, int]
Shape = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""A function that says which points lie inside. x goes right and y down, both from -1 to 1."""
Layers = Sequence[tuple[Shape, Colour]]
"""A sprite, as shapes that are painted one over another."""

_SUPERSAMPLING = 4


def rectangle(x: float, y: float, half_width: float, half_height: float) -> Shape:
    return lambda xs, ys: (abs(xs - x) <= half_width) & (abs(ys - y) <= half_height)


def square(half_side: float) -> Shape:
    return rectangle(0, 0, half_side, half_side)


def disc(x: float, y: float, radius: float, hollow: float = 0.0) -> Shape:
    """Returns a disc, or a ring if it has a `hollow` radius."""
    return lambda xs, ys: (
        (np.hypot(xs - x, ys - y) <= radius) & (np.hypot(xs - x, ys - y) >= hollow)
    )


def figure(colour: Colour) -> Layers:
    """Returns the player's sprite, with clothes of that colour."""
    return [
        (rectangle(0, 0.3, 0.4, 0.45), colour),
        (disc(0, -0.35, 0.42), (250, 220, 185)),
        (disc(-0.17, -0.4, 0.09), (20, 20, 30)),
        (disc(0.17, -0.4, 0.09), (20, 20, 30)),
    ]


def paint(sprites: Sequence[Layers], pixels: int) -> UInt8[np.ndarray, "tile pixels pixels 3"]:
    """Rasterises the sprites into an anti-aliased sprite sheet, on the host."""
    fine = pixels * _SUPERSAMPLING
    ys, xs = (np.mgrid[:fine, :fine] + 0.5) * 2 / fine - 1
    sheet = np.zeros((len(sprites), fine, fine, 3))
    for canvas, layers in zip(sheet, sprites, strict=True):
        for shape, colour in layers:
            canvas[shape(xs, ys)] = colour
    blocks = sheet.reshape(len(sprites), pixels, _SUPERSAMPLING, pixels, _SUPERSAMPLING, 3)
    return blocks.mean(axis=(2, 4)).round().astype(np.uint8)


def lay_out(
    sheet: UInt8[np.ndarray, "tile pixels pixels 3"], tiles: Int[Array, "rows columns"]
) -> UInt8[Array, "height width 3"]:
    """Returns the frame in which each cell shows its tile's sprite."""
    rows, columns = tiles.shape
    pixels = sheet.shape[1]
    # Gathering whole sprite lines, already in frame order, avoids transposing the pixels.
    lines = jnp.asarray(sheet.reshape(-1, pixels * 3))
    wanted = tiles[:, None, :] * pixels + jnp.arange(pixels)[:, None]
    drawn = lines.at[wanted.ravel()].get(mode="promise_in_bounds")
    drawn = jax.lax.platform_dependent(drawn, tiles[0, 0], cpu=_kept_apart, default=lambda x, _: x)
    return drawn.reshape(rows * pixels, columns * pixels, 3)


def _kept_apart(
    lines: UInt8[Array, "line byte"], number: Int[Array, ""]
) -> UInt8[Array, "line byte"]:
    """Writes a line over itself, as XLA fuses nothing across a scatter, unlike across a barrier.

    Fused with the reshape that follows, the gather would go byte by byte and ten times slower.
    """
    return lines.at[number * 0].set(lines[0], mode="promise_in_bounds")

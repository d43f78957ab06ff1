"""Resizes frames and cuts them into patches on the device, as transformers' processors do."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, UInt8
from PIL.Image import Resampling

from vagen_jax.errors import InputError
from vagen_jax.models.config import PixelConfig, VisionConfig

Coordinates = Int[np.ndarray, "patch 2"]  # The row and column of each patch.

_FRACTION_BITS = 22  # Of Pillow's fixed-point weights, which we copy to get its very bytes.
_PIXELS_AT_ONCE = 2**24
# What most of transformers' image processors take when their files do not say.
CLIP_PROCESSOR: dict[str, Any] = {
    "resample": int(Resampling.BICUBIC),
    "image_mean": [0.48145466, 0.4578275, 0.40821073],
    "image_std": [0.26862954, 0.26130258, 0.27577711],
}


def _cubic(x: np.ndarray) -> np.ndarray:
    return np.where(x < 1, (1.5 * x - 2.5) * x * x + 1, -0.5 * (((x - 5) * x + 8) * x - 4))


# Each filter's reach, and its weight at a distance within that.
_FILTERS: dict[int, tuple[int, Callable[[np.ndarray], np.ndarray]]] = {
    Resampling.BILINEAR: (1, lambda x: 1 - x),
    Resampling.BICUBIC: (2, _cubic),
    Resampling.LANCZOS: (3, lambda x: np.sinc(x) * np.sinc(x / 3)),
}


def require_processor(image: Mapping[str, Any], *makers: str) -> None:
    """Refuses another family's image processor, which would crop and scale by other rules."""
    if not (kind := image.get("image_processor_type") or makers[0]).startswith(makers):
        raise InputError(f"image_processor_type={kind!r} is not supported for this architecture")


def read_pixel_config(image: Mapping[str, Any]) -> PixelConfig:
    """Reads the resampling filter and the normalisation from an image processor's settings."""
    if image["resample"] not in _FILTERS:
        raise InputError(f"the image processor's resample={image['resample']} is not supported")
    factor = image.get("rescale_factor", 1 / 255) if image.get("do_rescale", True) else 1
    normalised = image.get("do_normalize", True)
    mean, std = (image["image_mean"], image["image_std"]) if normalised else (0, 1)
    mean, std = (tuple((np.broadcast_to(each, 3) / factor).tolist()) for each in (mean, std))
    if not np.isfinite([mean, std]).all() or min(std) <= 0:
        raise InputError(
            "the image processor's image_mean, image_std or rescale_factor is unusable"
        )
    return PixelConfig(mean, std, image["resample"])


def resized(
    config: VisionConfig, frames: UInt8[Array, "image height width 3"]
) -> UInt8[Array, "image new_height new_width 3"]:
    """Resizes frames by the family's rule, to the very bytes that Pillow would give."""
    sizes = config.resizes(*frames.shape[1:3])
    if set(sizes) == {frames.shape[1:3]}:
        return frames

    def resize(frame: Array) -> Array:
        for size in sizes:
            # Each pass rounds and clips, so their order shows. This is Pillow 13's choice of it.
            rows_lost, columns_lost = np.subtract(frame.shape[:2], size)
            for axis in (0, 1) if rows_lost > max(2 * columns_lost, 0) else (1, 0):
                frame = _resize_axis(frame, axis, size[axis], config.pixels.resample)
        return frame

    at_once = max(_PIXELS_AT_ONCE // max(height * width for height, width in sizes), 1)
    if at_once >= len(frames):
        return jax.vmap(resize)(frames)
    return jax.lax.map(resize, frames, batch_size=at_once)


def patches(
    config: VisionConfig, frames: UInt8[Array, "image height width 3"]
) -> Float[Array, "image patch side*side*3"]:
    """Cuts resized frames into normalised patches, in the order of `patch_coordinates`."""
    merge, side = config.merge, config.patch_pixels
    rows, columns = (size // config.token_pixels for size in frames.shape[1:3])
    # Idefics3's tile may end in a part of a patch, which its tower ignores.
    frames = frames[:, : rows * config.token_pixels, : columns * config.token_pixels]
    cut = frames.reshape(-1, rows, merge, side, columns, merge, side * 3)
    # Fused with the arithmetic below, this reordering would stop it from being vectorised.
    cut = jax.lax.optimization_barrier(cut.transpose(0, 1, 4, 2, 5, 3, 6))
    cut = cut.reshape(len(frames), -1, side * side * 3)
    mean, std = (np.tile(each, side * side) for each in (config.pixels.mean, config.pixels.std))
    return (cut.astype(jnp.float32) - mean.astype(np.float32)) * (1 / std).astype(np.float32)


def patch_coordinates(config: VisionConfig, height: int, width: int) -> Coordinates:
    """Returns each patch's row and column in a resized frame. A token's are consecutive."""
    rows, columns = height // config.token_pixels, width // config.token_pixels
    coordinates = np.indices((rows * config.merge, columns * config.merge))
    blocks = coordinates.reshape(2, rows, config.merge, columns, config.merge)
    return blocks.transpose(1, 3, 2, 4, 0).reshape(-1, 2)


def _resize_axis(
    frame: UInt8[Array, "height width 3"], axis: int, size: int, resample: int
) -> UInt8[Array, "_ _ 3"]:
    if frame.shape[axis] == size:
        return frame
    sources, weights = _filter_weights(frame.shape[axis], size, resample)
    lines = jnp.moveaxis(frame, axis, 0)

    def add_tap(total: Array, tap: tuple[Array, Array]) -> tuple[Array, None]:
        return total + lines[tap[0]].astype(jnp.int32) * tap[1][:, None, None], None

    # As plain sums, successive passes are fused into one that is over a hundred times slower.
    half = jnp.full((size, *lines.shape[1:]), 1 << _FRACTION_BITS - 1, jnp.int32)
    taps = jnp.asarray(sources.T), jnp.asarray(weights.T)
    rounded = jax.lax.scan(add_tap, half, taps)[0] >> _FRACTION_BITS
    return jnp.moveaxis(jnp.clip(rounded, 0, 255).astype(jnp.uint8), 0, axis)


@cache
def _filter_weights(
    old: int, new: int, resample: int
) -> tuple[Int[np.ndarray, "new tap"], Int[np.ndarray, "new tap"]]:
    """Returns the source lines of each new line, and their fixed-point weights."""
    reach, shape = _FILTERS[resample]
    stretch = max(old / new, 1.0)
    centres = (np.arange(new) + 0.5)[:, None] * (old / new)
    first = np.maximum(np.floor(centres - reach * stretch + 0.5), 0).astype(int)
    sources = first + np.arange(int(np.ceil(2 * reach * stretch)) + 1)
    distance = abs(sources + 0.5 - centres) / stretch
    weights = np.where((distance < reach) & (sources < old), shape(distance), 0.0)
    weights *= 2**_FRACTION_BITS / weights.sum(axis=1, keepdims=True)
    return np.minimum(sources, old - 1), np.trunc(weights + np.sign(weights) / 2).astype(np.int32)

"""Qwen's rule for resizing an image, and its processor's settings. GLM builds on both."""

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

from vagen_jax.errors import InputError
from vagen_jax.models.config import VisionConfig
from vagen_jax.models.decoder_config import require, rope_parameters, rope_type
from vagen_jax.models.family import Json
from vagen_jax.models.layers.vision.pixels import (
    CLIP_PROCESSOR,
    read_pixel_config,
    require_processor,
)

_PROCESSOR_DEFAULTS = {"image_processor_type": "Qwen2VLImageProcessor"} | CLIP_PROCESSOR
_DEFAULT_AREA = {"shortest_edge": 56 * 56, "longest_edge": 28 * 28 * 1280}


@dataclass(frozen=True)
class QwenVision(VisionConfig):
    """The sizes of a tower that takes images of any shape, within bounds on their area."""

    temporal_patch: int
    rope_base: float
    area_range: tuple[int, int]
    takes_any_shape: ClassVar[bool] = True

    def within(self, max_pixels: int) -> Self:
        least, most = (min(area, max_pixels) for area in self.area_range)
        return replace(self, area_range=(least, most))

    def resizes(self, height: int, width: int) -> list[tuple[int, int]]:
        """Returns the `smart_resize` size: whole tokens, a similar shape, an area in range."""
        unit, (least, most) = self.token_pixels, self.area_range
        rows, columns = round(height / unit), round(width / unit)
        if rows * columns * unit**2 > most:
            shrink = math.sqrt(height * width / most)
            rows, columns = (max(math.floor(side / shrink / unit), 1) for side in (height, width))
        elif rows * columns * unit**2 < least:
            grow = math.sqrt(least / (height * width))
            rows, columns = (math.ceil(side * grow / unit) for side in (height, width))
        return [(rows * unit, columns * unit)]


def shared_fields(vision: Json, image: Json) -> dict[str, Any]:
    """Returns the arguments of `QwenVision`. `image` comes from `processor_for`."""
    require(vision, "in_channels", 3)
    if (kind := rope_type(rope := rope_parameters(vision))) not in ("default", "axial"):
        raise InputError(f"RoPE scaling of type {kind!r} in the vision tower is not supported")
    return {
        "width": vision["hidden_size"],
        "mlp_width": vision["intermediate_size"],
        "layers": vision["depth"],
        "heads": vision["num_heads"],
        "patch_pixels": vision["patch_size"],
        "merge": vision["spatial_merge_size"],
        "pixels": read_pixel_config(image),
        "temporal_patch": vision["temporal_patch_size"],
        "rope_base": rope.get("rope_theta", 10_000.0),
        "area_range": (image["min_pixels"], image["max_pixels"]),
    }


def area_for_grid(
    vision: QwenVision, frame: tuple[int, int], cells: tuple[int, int], align: bool
) -> tuple[int, int]:
    """Returns bounds on a frame's area under which each of its cells gets at least one token.

    With `align`, square cells each get the same square of whole tokens, in the size that is
    nearest to what the processor would choose.
    """
    (height, width), (rows, columns), unit = frame, cells, vision.token_pixels
    token_rows, token_columns = vision.token_grid(height, width)
    if align and height * columns == width * rows:
        area = rows * columns * (max(round(token_rows / rows), 1) * unit) ** 2
        return area - 1, area + 1  # At the exact area, rounding could add or drop a token.
    if token_rows >= rows and token_columns >= columns:
        return vision.area_range
    scale = unit * max(rows / height, columns / width)
    area = math.ceil(height * scale / unit) * math.ceil(width * scale / unit) * unit**2
    return area - 1, max(area + 1, vision.area_range[1])


def with_area(image: Json, least: int, most: int) -> dict[str, Any]:
    """Returns a processor's settings with those bounds, in both forms that transformers reads."""
    size = {"shortest_edge": least, "longest_edge": most}
    return dict(image) | {"do_resize": True, "size": size, "min_pixels": least, "max_pixels": most}


def processor_for(
    vision: Json, image: Json, side: int | None, maker: str = "Qwen"
) -> dict[str, Any]:
    """Returns the processor's full settings. With `side`, a square frame is scaled to that."""
    require_processor(image, maker)
    area = _DEFAULT_AREA | (image.get("size") or {})
    least = image.get("min_pixels") or area.get("min_pixels") or area["shortest_edge"]
    most = image.get("max_pixels") or area.get("max_pixels") or area["longest_edge"]
    unit = vision["patch_size"] * vision["spatial_merge_size"]
    if side is not None:
        if side % unit:
            raise InputError(f"model.image_pixels={side} must be a multiple of {unit}")
        # With both bounds at the exact area, rounding would now and then add or drop a token.
        least, most = (side - unit // 2) ** 2, (side + unit // 2) ** 2
    elif not image.get("do_resize", True):
        least, most = unit**2, 2**30
    return with_area(_PROCESSOR_DEFAULTS | dict(image), least, most) | {
        "patch_size": vision["patch_size"],
        "merge_size": vision["spatial_merge_size"],
        "temporal_patch_size": vision["temporal_patch_size"],
    }

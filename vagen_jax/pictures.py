"""Frames as PNG, for files, pages and APIs; and other people's pictures, within a limit."""

import base64
import io
from pathlib import Path

import numpy as np
from jaxtyping import UInt8
from PIL import Image, ImageOps

from vagen_jax.errors import InputError, first_line

MAX_PIXELS = 2**24

_PREFIX = "data:image/png;base64,"


def png(frame: UInt8[np.ndarray, "height width 3"]) -> bytes:
    Image.fromarray(np.asarray(frame, np.uint8)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def data_url(encoded: bytes) -> str:
    """Of a PNG."""
    return _PREFIX + base64.b64encode(encoded).decode()


def from_data_url(url: str) -> Image.Image:
    return Image.open(io.BytesIO(base64.b64decode(url.removeprefix(_PREFIX))), formats=["PNG"])


def read_picture(source: bytes | Path, formats: tuple[str, ...]) -> Image.Image:
    """Upright, and in RGB."""
    try:
        file = source if isinstance(source, Path) else io.BytesIO(source)
        with Image.open(file, formats=formats) as image:
            if image.width * image.height > MAX_PIXELS:
                raise ValueError(f"it has more than {MAX_PIXELS} pixels")
            return ImageOps.exif_transpose(image).convert("RGB")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"cannot read an image: {first_line(error)}") from None

"""Encodes frames as PNG, and decodes other people's pictures as an image viewer shows them."""

import base64
import io
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image, ImageCms, ImageOps

from vagen_jax.errors import InputError, first_line

if TYPE_CHECKING:  # It is slow to import, and each environment's process imports this module.
    from jaxtyping import UInt8

MAX_PIXELS = 2**26  # Room for a camera's photo.

_PREFIX = "data:image/png;base64,"


def png(frame: "UInt8[np.ndarray, 'height width 3']") -> bytes:
    """Returns an RGB frame as the bytes of a PNG file."""
    Image.fromarray(np.asarray(frame, np.uint8)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def data_url(encoded: bytes) -> str:
    """Returns a PNG file's bytes as a `data:` URL."""
    return _PREFIX + base64.b64encode(encoded).decode()


def from_data_url(url: str) -> Image.Image:
    """Opens the picture in a URL that `data_url` made."""
    return Image.open(io.BytesIO(base64.b64decode(url.removeprefix(_PREFIX))), formats=["PNG"])


def read_picture(source: bytes | Path, formats: tuple[str, ...]) -> Image.Image:
    """Opens a picture's file, and returns it `as_shown`."""
    try:
        file = source if isinstance(source, Path) else io.BytesIO(source)
        with Image.open(file, formats=formats) as image:
            check_size(*image.size)
            return as_shown(image)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"cannot read an image: {first_line(error)}") from None


def as_shown(image: Image.Image) -> Image.Image:
    """Returns a picture as a viewer shows it: upright, in 8-bit sRGB, and on white."""
    image = _in_8_bits(ImageOps.exif_transpose(image))
    shown = _in_srgb(image)
    if image.has_transparency_data:
        opacity = image.convert("RGBA").getchannel("A")
        shown = Image.composite(shown, Image.new("RGB", image.size, "white"), opacity)
    shown.info = {}  # Nothing in it may be applied a second time.
    return shown


def check_size(width: int, height: int) -> None:
    """Raises InputError if a picture of this size is empty or too large."""
    if not 0 < width * height <= MAX_PIXELS:
        raise InputError(f"a picture may have 1 to {MAX_PIXELS:,} pixels, not {width}x{height}")


def _in_8_bits(image: Image.Image) -> Image.Image:
    """Scales a 16-bit grey picture to 8 bits. Pillow would clip it, to nearly all white."""
    if image.mode == "F":
        raise InputError("a picture of floats has no fixed white; scale it to 8 or 16 bits")
    if not image.mode.startswith("I"):
        return image
    levels = np.asarray(image)
    grey = Image.fromarray((levels.clip(0, 65_535) / 257).round().astype(np.uint8))
    if (clear := image.info.get("transparency")) is not None:
        grey.putalpha(Image.fromarray(levels != clear).convert("L"))
    return grey


def _in_srgb(image: Image.Image) -> Image.Image:
    """Applies any colour profile, such as a phone's Display P3. Viewers pass over a broken one."""
    if profile := image.info.get("icc_profile"):
        colours = image.convert({"CMYK": "CMYK", "L": "L", "LA": "L"}.get(image.mode, "RGB"))
        profiles = io.BytesIO(profile), ImageCms.createProfile("sRGB")
        with suppress(ImageCms.PyCMSError):
            image = ImageCms.profileToProfile(colours, *profiles, outputMode="RGB") or image
    return image.convert("RGBA").convert("RGB") if image.mode == "P" else image.convert("RGB")

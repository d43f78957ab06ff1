"""Frames as PNG, for files, pages and APIs."""

import base64
import io

import numpy as np
from jaxtyping import UInt8
from PIL import Image

_PREFIX = "data:image/png;base64,"


def png(frame: UInt8[np.ndarray, "height width 3"]) -> bytes:
    Image.fromarray(np.asarray(frame, np.uint8)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def data_url(frame: UInt8[np.ndarray, "height width 3"]) -> str:
    return _PREFIX + base64.b64encode(png(frame)).decode()


def from_data_url(url: str) -> Image.Image:
    return Image.open(io.BytesIO(base64.b64decode(url.removeprefix(_PREFIX))), formats=["PNG"])

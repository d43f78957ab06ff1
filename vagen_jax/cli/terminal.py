"""Frames on a terminal."""

import math

import numpy as np
from jaxtyping import UInt8
from PIL import Image
from rich.color import Color
from rich.style import Style
from rich.text import Text


def in_blocks(frame: UInt8[np.ndarray, "height width 3"], columns: int) -> Text:
    """Two pixels to a character, shrunk by a whole factor if it is wider than `columns`."""
    factor = math.ceil(frame.shape[1] / columns)
    pixels, text = np.asarray(Image.fromarray(frame).reduce(factor)), Text(no_wrap=True)
    for first in range(0, len(pixels), 2):
        for upper, *lower in pixels[first : first + 2].swapaxes(0, 1).tolist():
            below = Color.from_rgb(*lower[0]) if lower else None
            text.append("▀", Style(color=Color.from_rgb(*upper), bgcolor=below))
        text.append("\n")
    if factor > 1:
        text.append(f"(shrunk {factor} times; --frames DIR saves it whole)\n", "dim")
    return text

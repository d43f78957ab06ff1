"""Draws SVG that a model wrote. Whatever could name a file or a URL is taken out first."""

import io
import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from jaxtyping import UInt8
from PIL import Image, ImageOps

from vagen_jax.envs_host.extras import package_of

PIXELS = 256
MAX_CHARACTERS, MAX_ELEMENTS = 2**16, 2000
MAX_SECONDS = 5  # Of processor time, so that a busy machine changes no reward.
Picture = UInt8[np.ndarray, "256 256 3"]

_DRAWN = {
    *("svg", "g", "defs", "use", "symbol", "style", "clipPath", "mask", "marker", "pattern"),
    *("path", "rect", "circle", "ellipse", "line", "polyline", "polygon"),
    *("linearGradient", "radialGradient", "stop"),
}
_NAMESPACE = "http://www.w3.org/2000/svg"


def find_svg(text: str) -> str | None:
    """From the first root element on, so that no document type or entity can be declared."""
    start, end = re.search(r"<svg[\s>]", text), text.rfind("</svg>")
    return text[start.start() : end + len("</svg>")] if start and end > start.start() else None


def render(svg: str) -> Picture | None:
    """On white. None if it is malformed, or past a limit."""
    package_of("svg", "resvg_py")
    if (safe := _safe(svg)) is None:
        return None
    program = Path(__file__).with_name("resvg_process.py")
    command = [sys.executable, "-P", str(program), str(PIXELS), str(MAX_SECONDS)]
    # Its own session, or Ctrl-C would pass for a bad drawing.
    drawn = subprocess.run(command, input=safe, capture_output=True, start_new_session=True)
    if drawn.returncode:
        return None
    with Image.open(io.BytesIO(drawn.stdout), formats=["PNG"]) as image:
        return np.asarray(ImageOps.pad(image.convert("RGB"), (PIXELS, PIXELS), color="white"))


def blank() -> Picture:
    return np.full((PIXELS, PIXELS, 3), 255, np.uint8)


def _safe(svg: str) -> bytes | None:
    if len(svg) > MAX_CHARACTERS or not svg.startswith("<svg"):
        return None
    try:
        root = ElementTree.fromstring(svg.replace("xlink:href", "href"))
        if len(elements := list(root.iter())) > MAX_ELEMENTS:
            return None
        for element in elements:
            element.tag = element.tag.rpartition("}")[2]
        for element in elements:
            element[:] = [child for child in element if child.tag in _DRAWN]
            element.attrib = {
                name: value
                for name, value in element.items()
                if "}" not in name and (name != "href" or value.startswith("#"))
            }
        root.set("xmlns", _NAMESPACE)
        return ElementTree.tostring(root)
    except (ElementTree.ParseError, RecursionError):
        return None

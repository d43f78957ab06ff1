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

from vagen_jax.envs_host.tasks.loading import import_extra

PIXELS = 256
MAX_CHARACTERS, MAX_ELEMENTS = 2**16, 2000
MAX_SECONDS = 5  # Of processor time, so that a busy machine changes no reward.
Picture = UInt8[np.ndarray, "256 256 3"]

_DRAWN = {
    *("svg", "g", "defs", "use", "symbol", "style", "clipPath", "mask", "marker", "pattern"),
    *("path", "rect", "circle", "ellipse", "line", "polyline", "polygon"),
    *("linearGradient", "radialGradient", "stop", "filter"),
}
_GROUPS = ("a", "switch")
_NAMESPACE, _XLINK = "http://www.w3.org/2000/svg", "http://www.w3.org/1999/xlink"
_UNREADABLE = 3  # The exit status, for SVG that resvg refuses.


def find_svg(text: str) -> str | None:
    """Returns the first whole `<svg>` element, so that no document type or entity is declared."""
    starts = []
    for tag in re.finditer(r"<svg[\s>]|</svg>", text):
        if tag[0] != "</svg>":
            starts.append(tag.start())
        elif starts and not starts[1:]:
            return text[starts[0] : tag.end()]
        else:
            del starts[-1:]
    return None


def render(svg: str) -> Picture | None:
    """Draws SVG on white, in a subprocess. Returns None if it is malformed or past a limit."""
    import_extra("svg", "resvg_py")
    if (safe := _sanitise(svg)) is None:
        return None
    program = Path(__file__).with_name("resvg_process.py")
    command = [sys.executable, "-P", str(program), str(PIXELS), str(MAX_SECONDS)]
    command.append(str(_UNREADABLE))
    # Its own session, or Ctrl-C would pass for a bad drawing.
    drawn = subprocess.run(command, input=safe, capture_output=True, start_new_session=True)
    if drawn.returncode == _UNREADABLE or drawn.returncode < 0:  # A limit ends it by a signal.
        return None
    drawn.check_returncode()
    with Image.open(io.BytesIO(drawn.stdout), formats=["PNG"]) as image:
        return np.asarray(ImageOps.pad(image.convert("RGB"), (PIXELS, PIXELS), color="white"))


def blank() -> Picture:
    return np.full((PIXELS, PIXELS, 3), 255, np.uint8)


def _is_drawn(tag: str) -> bool:
    return tag in _DRAWN or (tag.startswith("fe") and tag != "feImage")


def _sanitise(svg: str) -> bytes | None:
    """Returns SVG with only shapes and links within itself, or None if it is bad or too large."""
    if len(svg) > MAX_CHARACTERS or not svg.startswith("<svg"):
        return None
    try:
        if "xmlns:xlink" not in svg:
            svg = svg.replace("<svg", f'<svg xmlns:xlink="{_XLINK}"', 1)
        root = ElementTree.fromstring(svg)
        if len(elements := list(root.iter())) > MAX_ELEMENTS:
            return None
        for element in elements:
            tag = element.tag.rpartition("}")[2]
            element.tag = "g" if tag in _GROUPS else tag
            if link := element.get(f"{{{_XLINK}}}href"):
                element.attrib.setdefault("href", link)
        for element in elements:
            element[:] = [child for child in element if _is_drawn(child.tag)]
            element.attrib = {
                name: value
                for name, value in element.items()
                if "}" not in name and (name != "href" or value.startswith("#"))
            }
        root.set("xmlns", _NAMESPACE)
        return ElementTree.tostring(root)
    except (ElementTree.ParseError, RecursionError):
        return None

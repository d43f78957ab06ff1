"""Tools and rewards as a user would write them. Workers import this, so it stays light."""

import time
from typing import Literal

from PIL import Image

spins = []


def add(first: int, second: int = 1) -> int:
    """Adds two numbers."""
    return first + second


def total(numbers: list[float], unit: Literal["m", "km"]) -> dict:
    """Sums lengths.

    Args:
        numbers: The lengths.
        unit: Their unit.

    Returns:
        The sum.
    """
    return {unit: sum(numbers)}


def echo(text: str) -> str:
    """Says it again."""
    return text


def paint(width: int, height: int):
    """Paints a picture."""
    return ["Here: ", Image.new("RGB", (width, height), "red"), " Done."]


def fail() -> str:
    """Raises."""
    raise KeyError("door")


def spin() -> str:
    """Never ends."""
    while True:
        spins.append(time.sleep(0.001))


async def later(text: str) -> str:
    """Is a coroutine."""
    return text.upper()


def undocumented(first: int) -> int:
    return first


def untyped(first):
    """Has no types."""


def length_reward(reply, row):
    return len(reply) * row["weight"]

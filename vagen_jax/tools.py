"""Tools that a model may be offered, as in `env.config.tools=[vagen_jax.tools:calculator]`."""

import ast
import math
import operator
from typing import Any

from PIL import Image

__all__ = ["calculator", "crop_and_zoom"]

_MAX_CHARACTERS = 1000
_MAX_BITS = 4096
_OPERATORS: dict[type, Any] = {
    **{ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Pow: operator.pow},
    **{ast.Div: operator.truediv, ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod},
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_FUNCTIONS: dict[str, Any] = {"abs": abs, "min": min, "max": max} | {
    name: getattr(math, name)
    for name in ("sqrt", "exp", "log", "sin", "cos", "tan", "floor", "ceil")
}
_CONSTANTS = {"pi": math.pi, "e": math.e}


def calculator(expression: str) -> str:
    """Works out an arithmetic expression.

    Args:
        expression: Numbers with + - * / // % ^, brackets, pi, e, abs, min, max, sqrt, exp, log,
            sin, cos, tan, floor and ceil.
    """
    if len(expression) > _MAX_CHARACTERS:
        raise ValueError(f"an expression may have {_MAX_CHARACTERS} characters")
    value = _value(ast.parse(expression.strip().replace("^", "**"), mode="eval").body)
    return f"{value:.15g}" if isinstance(value, float) else str(value)


def crop_and_zoom(
    images: list[Image.Image], left: int, top: int, right: int, bottom: int, picture: int = 1
) -> Image.Image:
    """Shows a part of a picture, enlarged. Edges go from 0 at its top left to 1000.

    Args:
        left: The part's left edge.
        top: Its top edge.
        right: Its right edge.
        bottom: Its bottom edge.
        picture: Which picture of the conversation, counting from 1.
    """
    if not 1 <= picture <= len(images):
        raise ValueError(f"there is no picture {picture}; the conversation has {len(images)}")
    if not (0 <= left < right <= 1000 and 0 <= top < bottom <= 1000):
        raise ValueError("it needs 0 <= left < right <= 1000, and 0 <= top < bottom <= 1000")
    # Thousandths, since the model sees a scaled copy and cannot know the original's pixels.
    width, height = (image := images[picture - 1]).size
    box = left * width / 1000, top * height / 1000, right * width / 1000, bottom * height / 1000
    zoom = 1000 / max(right - left, bottom - top)
    size = max(round((box[2] - box[0]) * zoom), 1), max(round((box[3] - box[1]) * zoom), 1)
    return image.resize(size, Image.Resampling.BICUBIC, box)


def _value(node: ast.expr) -> int | float:
    """Evaluates arithmetic by walking its syntax tree, so that nothing of it is run as code."""
    match node:
        case ast.Constant(int() | float() as value):
            pass
        case ast.Name(name) if name in _CONSTANTS:
            value = _CONSTANTS[name]
        case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
            value = _OPERATORS[type(sign)](_value(operand))
        case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
            first, second = _value(left), _value(right)
            if isinstance(sign, ast.Pow) and first and math.log2(abs(first)) * second > _MAX_BITS:
                raise ValueError("the result is too large")
            value = _OPERATORS[type(sign)](first, second)
        case ast.Call(ast.Name(name), arguments, []) if name in _FUNCTIONS:
            value = _FUNCTIONS[name](*map(_value, arguments))
        case _:
            raise ValueError(f"{ast.unparse(node)} is not arithmetic")
    if isinstance(value, complex):
        raise ValueError("the result is not a real number")
    if not abs(value) < 2**_MAX_BITS:
        raise ValueError("the result is too large")
    return value

"""A user's own functions, named in a config as `package.module:function`."""

import os
import pkgutil
import re
import sys
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from vagen_jax.errors import InputError, first_line, unknown_name

_IMPORT_PATH = re.compile(r"[^\W\d]\w*(\.[^\W\d]\w*)*:[^\W\d]\w*")


def check_name(key: str, name: str, built_in: Collection[str] = ()) -> str:
    """Returns a key's value if it is a built-in name or an import path, or else raises InputError.

    It imports nothing, so that reading someone's config never runs their code.
    """
    if name.lower() in built_in:
        return name.lower()
    if is_import_path(name):
        return name
    if built_in and ":" not in name:
        raise unknown_name(key, name, built_in)
    raise InputError(f"{key}: {name!r} is not an import path such as my_module:my_function")


def is_import_path(name: str) -> bool:
    """Returns whether a name has the form `package.module:function`."""
    return _IMPORT_PATH.fullmatch(name) is not None


def short_name(path: str) -> str:
    """Returns the function's name in an import path, under which it is logged."""
    return path.partition(":")[2]


def load(path: str) -> Callable[..., Any]:
    """Imports a function, from an installed package or else from the working folder."""
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        function = pkgutil.resolve_name(path)
    except (ImportError, AttributeError, SyntaxError) as error:
        raise InputError(f"cannot import {path}: {first_line(error)}") from None
    if not callable(function):
        raise InputError(f"{path} is not a function")
    return function


def checked(path: str, result: Any, shape: tuple[int, ...], read: Any = True) -> np.ndarray:
    """Returns the result of the function at `path` as float32, with zeros where `read` is false.

    Raises InputError unless it is finite and of exactly this shape, as broadcasting hides slips.
    """
    try:
        array = np.asarray(result, np.float32)
    except (TypeError, ValueError):
        raise InputError(f"{path} returned a {type(result).__name__}, not numbers") from None
    if array.shape != shape:
        raise InputError(f"{path} returned an array of shape {array.shape}, not {shape}")
    array = np.where(read, array, np.float32(0))
    if not np.isfinite(array).all():
        raise InputError(f"{path} returned a value that is not finite")
    return array

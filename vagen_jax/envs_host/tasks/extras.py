"""Packages that only some environments need."""

from importlib import import_module
from typing import Any

from vagen_jax.errors import missing_extra


def package_of(extra: str, module: str) -> Any:
    try:
        return import_module(module)
    except ImportError:
        raise missing_extra(extra, extra) from None

"""How the benchmark tasks load their optional packages and their data, and split that data."""

import json
import zlib
from importlib import import_module
from pathlib import Path
from typing import Any

from vagen_jax.errors import InputError, first_line, missing_extra


def import_extra(extra: str, module: str) -> Any:
    """Imports a module, and raises `InputError` with the extra's install command if it cannot."""
    try:
        return import_module(module)
    except ImportError:
        raise missing_extra(extra, extra) from None


def read_json(file: Path, limit: int) -> Any:
    """Parses a JSON file of at most `limit` bytes, and raises `InputError` if it cannot."""
    try:
        if file.stat().st_size > limit:
            size = f"{limit >> 30} GiB" if limit >> 30 else f"{limit >> 20} MiB"
            raise ValueError(f"it is larger than the limit of {size}")
        return json.loads(file.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        cause = error.strerror if isinstance(error, OSError) else first_line(error)
        raise InputError(f"cannot read {file}: {cause}") from None


def split_of(key: str) -> str:
    """Returns "val" for a fifth of all keys, by their hash, and "train" for the rest."""
    return "train" if zlib.crc32(key.encode()) % 5 else "val"

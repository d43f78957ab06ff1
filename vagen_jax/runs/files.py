"""Writes that either happen whole or not at all."""

import json
import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from vagen_jax.errors import InputError


def check_writable(option: str, file: Path | None) -> None:
    if file is not None and (file.is_dir() or not os.access(file.parent, os.W_OK)):
        raise InputError(f"{option} {file} is not a file in a writable folder")


def check_replaceable(option: str, file: Path | None, keys: Collection[str]) -> None:
    """Raises unless `file` is new or empty, or holds the JSON that we write, with these `keys`."""
    check_writable(option, file)
    if file is None or not file.is_file() or not file.stat().st_size:
        return
    with suppress(OSError, ValueError, TypeError):
        content = json.loads(file.read_bytes())
        records = content if isinstance(content, list) else [content]
        if records and all(set(keys) <= set(record) for record in records):
            return
    raise InputError(f"{file} holds something else, and would be overwritten; use another {option}")


def write_atomically(path: Path, text: str) -> None:
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("w", encoding="utf-8") as stream:
            stream.write(text)
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)

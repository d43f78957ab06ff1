"""Reads a user's file within a limit of size, and turns its bytes into text."""

import io
import json
import os
from importlib.resources.abc import Traversable
from pathlib import Path

from vagen_jax.errors import InputError


def read_bytes(file: Traversable, limit: int) -> bytes:
    """Returns a file's content. Raises InputError if it is unreadable or over `limit` bytes."""
    try:
        with file.open("rb") as stream:
            content = stream.read(limit + 1)
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}") from None
    except ValueError:
        raise InputError(f"cannot read {str(file)!r}: no file can have that name") from None
    if len(content) > limit:
        size = f"{limit >> 20} MiB" if limit >> 20 else f"{limit >> 10} KiB"
        raise InputError(f"{file} is larger than the limit of {size}")
    return content


def open_text(stream: io.BufferedReader, errors: str = "strict") -> io.TextIOWrapper:
    """Returns a stream's text, without its byte order mark and with its line ends unchanged.

    This is the one place that chooses an encoding for a user's file. The standard library tells
    UTF-8, UTF-16 and UTF-32 apart by the first four bytes, and never guesses at a legacy one.
    """
    return io.TextIOWrapper(stream, json.detect_encoding(stream.peek(4)), errors, newline="\n")


def decode_text(content: bytes, errors: str = "strict") -> str:
    """Returns bytes as text, as `open_text` reads them. `errors` is as in `bytes.decode`."""
    return open_text(io.BufferedReader(io.BytesIO(content)), errors).read()


def read_text_lossy(file: Traversable, limit: int) -> str:
    """Returns a file's text, with U+FFFD in place of any bytes that cannot be decoded.

    It suits formats in which only titles and comments go beyond ASCII, so any encoding will do.
    """
    return decode_text(read_bytes(file, limit), errors="replace")


def local_path(path: str | os.PathLike[str]) -> Path:
    """Returns a path with any `~` expanded. Raises for a URL, which would name a local folder."""
    scheme, is_url, _ = os.fspath(path).partition("://")
    if is_url:
        raise InputError(f"{scheme}://... is a URL, and this needs a local path")
    return Path(os.path.expanduser(path))

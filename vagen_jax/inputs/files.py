"""Reads a user's file, unless it is past a limit of size."""

from importlib.resources.abc import Traversable

from vagen_jax.errors import InputError


def read_bytes(file: Traversable, limit: int) -> bytes:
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


def read_mostly_ascii(file: Traversable, limit: int) -> str:
    """For formats where only titles and comments go beyond ASCII, so any encoding will do."""
    content = read_bytes(file, limit)
    is_wide = content[:2] in (b"\xff\xfe", b"\xfe\xff")
    return content.decode("utf-16" if is_wide else "utf-8-sig", errors="replace")

"""Writes a folder whole or not at all."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock
from safetensors import SafetensorError

from vagen_jax.errors import InputError


def check_empty(out: Path) -> None:
    """Raises an `InputError` unless `out` is missing or an empty folder."""
    try:
        taken = out.exists() and (not out.is_dir() or set(os.listdir(out)) - {_scratch_name(out)})
    except OSError as error:
        raise InputError(f"cannot write to {out}: {error.strerror}") from None
    if taken:
        raise InputError(f"{out} is not an empty folder; use another --out")


def _scratch_name(out: Path) -> str:
    return f".{out.resolve().name}.partial"


@contextmanager
def staged(out: Path) -> Iterator[Path]:
    """Yields a scratch folder, whose files appear in `out` only once all are written."""
    out = out.resolve()
    # An existing folder may be a mount point, or in one that we cannot write to.
    in_place = out.exists() and (out.is_mount() or not os.access(out.parent, os.W_OK))
    scratch = (out if in_place else out.parent) / _scratch_name(out)
    try:
        with filelock.FileLock(scratch / "lock", timeout=0):
            try:
                shutil.rmtree(scratch / "files", ignore_errors=True)  # From a killed export.
                (scratch / "files").mkdir()
                yield scratch / "files"
                _move_files(scratch / "files", out)
            finally:
                shutil.rmtree(scratch, ignore_errors=True)
    except filelock.Timeout:
        raise InputError(f"another export is writing to {out}") from None
    except (OSError, SafetensorError) as error:
        raise InputError(f"cannot write to {out}: {error}") from None


def _move_files(stage: Path, out: Path) -> None:
    if not out.exists():
        stage.rename(out)
        return
    # Nothing loads without its config, so that goes last.
    for file in sorted(stage.iterdir(), key=lambda file: file.name.endswith("config.json")):
        file.rename(out / file.name)

"""Orbax checkpoints: written in the background, visible only once whole, restored onto any mesh."""

import errno
import logging
import os
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from types import TracebackType
from typing import Any, Self

import jax
import numpy as np
from etils import epath

from vagen_jax.errors import InputError, first_line
from vagen_jax.models.parameters import map_named, named_leaves

# Orbax logs as it loads, and would set up a root logger that has no handler.
logging.root.addHandler(_placeholder := logging.NullHandler())
import orbax.checkpoint as ocp  # noqa: E402

logging.root.removeHandler(_placeholder)

CHECKPOINT_VERSION = 2  # Version 1 differs only in that it always holds the whole reference.
_NO_ROOM = errno.ENOSPC, errno.EDQUOT, errno.EFBIG
# Orbax warns of these whenever a sound checkpoint is read.
_HARMLESS = re.compile(r"read_only=True|directory is read only=|Metadata file does not exist")


class CheckpointStore:
    """A folder of checkpoints. Each part of one is a tree of arrays, stored under dotted names."""

    def __init__(
        self, folder: epath.PathLike, keep: int | None = None, alone: bool = False
    ) -> None:
        """Opens the store. Without `keep` it is read-only, and safe to open beside a running job.

        All hosts must make the same calls, unless it is opened `alone`, for reading on one.
        """
        own = jax.process_index()
        self._hosts = ocp.options.MultiprocessingOptions()
        if alone:
            self._hosts = ocp.options.MultiprocessingOptions(own, {own}, f"host-{own}")
        self._folder = epath.Path(folder if "://" in str(folder) else os.path.abspath(folder))
        logging.getLogger("absl").addFilter(_is_worth_reading)
        if keep is None:
            options = ocp.CheckpointManagerOptions(
                read_only=True, create=False, multiprocessing_options=self._hosts
            )
        else:
            options = ocp.CheckpointManagerOptions(max_to_keep=keep, cleanup_tmp_directories=True)
            for logger in ("absl", "asyncio"):
                logging.getLogger(logger).addFilter(_is_not_about_room)
        self._manager = ocp.CheckpointManager(self._folder, options=options)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if kind is KeyboardInterrupt:
            return
        with self._writing():
            self._manager.close()  # Waits for a save in progress.

    def latest_step(self) -> int | None:
        return self._manager.latest_step()

    def steps(self) -> list[int]:
        return sorted(self._manager.all_steps())

    def wait(self) -> None:
        with self._writing():
            self._manager.wait_until_finished()

    def save(self, step: int, parts: dict[str, Any]) -> None:
        items = {name: ocp.args.StandardSave(named_leaves(tree)) for name, tree in parts.items()}
        about = ocp.args.JsonSave({"version": CHECKPOINT_VERSION})
        with self._writing():
            self._manager.save(step, args=ocp.args.Composite(about=about, **items), force=True)

    def restore(self, step: int, like: dict[str, Any]) -> dict[str, Any]:
        """Reads the parts that `like` names, with its structure, shapes and shardings."""
        self._check_version(step)
        wanted = {
            name: ocp.args.StandardRestore(jax.tree.map(_layout, named_leaves(tree)))
            for name, tree in like.items()
        }
        stored = self._read(step, **wanted)
        return {name: _refill(tree, stored[name]) for name, tree in like.items()}

    def shapes(self, step: int, part: str) -> dict[str, tuple[int, ...]]:
        self._check_version(step)
        with self._reading(step), self._reader() as reader:
            stored = reader.metadata(self._folder / str(step) / part).item_metadata.tree
            return {name: tuple(array.shape) for name, array in stored.items()}

    def read_arrays(self, step: int, part: str, names: Collection[str]) -> dict[str, np.ndarray]:
        """Reads some of a part's arrays into host memory, whatever mesh saved them."""
        if not names:
            return {}
        how = {name: ocp.RestoreArgs(restore_type=np.ndarray) for name in names}
        wanted = ocp.args.PyTreeRestore(dict.fromkeys(names, 0), how, partial_restore=True)
        with self._reading(step), self._reader() as reader:
            return reader.restore(self._folder / str(step) / part, args=wanted)

    def _reader(self) -> Any:
        handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=self._hosts)
        return ocp.Checkpointer(handler, multiprocessing_options=self._hosts)

    def _check_version(self, step: int) -> None:
        version = self._read(step, about=ocp.args.JsonRestore())["about"]["version"]
        if version not in (1, CHECKPOINT_VERSION):
            raise InputError(
                f"{self._folder / str(step)} has format version {version}; "
                f"this release reads version 1 or {CHECKPOINT_VERSION}"
            )

    def _read(self, step: int, **items: Any) -> Any:
        with self._reading(step):
            return self._manager.restore(step, args=ocp.args.Composite(**items))

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """Reports a save that failed in the background, at the next call that waits for it."""
        try:
            yield
        except Exception as error:  # TensorStore reports a full disk as a ValueError.
            cause = _lack_of_room(str(error)) or first_line(error)
            raise OSError(cause) from error

    @contextmanager
    def _reading(self, step: int) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # TensorStore reports damage under several classes.
            cause = first_line(error)
            raise InputError(
                f"cannot read the checkpoint {self._folder / str(step)} ({cause}); "
                "move it aside to fall back on the one before"
            ) from error


def is_checkpoint(path: epath.Path) -> bool:
    """Tells whether a store wrote this folder, or was killed as it did."""
    is_whole = path.name.isdecimal() and (path / "about" / "metadata").exists()
    return is_whole or ".orbax-checkpoint-tmp" in path.name


def _lack_of_room(message: str) -> str | None:
    return next((text for text in map(os.strerror, _NO_ROOM) if text in message), None)


def _is_worth_reading(record: logging.LogRecord) -> bool:
    return record.levelno != logging.WARNING or not _HARMLESS.search(record.getMessage())


def _is_not_about_room(record: logging.LogRecord) -> bool:
    """Each array that fails would log a traceback, and bury the one message that says it all."""
    return not _lack_of_room(f"{record.getMessage()} {record.exc_info and record.exc_info[1]}")


def _layout(array: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=array.sharding)


def _refill(tree: Any, arrays: dict[str, Any]) -> Any:
    return map_named(lambda name, _: arrays[name], tree)

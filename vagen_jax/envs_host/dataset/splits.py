"""A data set's training and validation rows, all checked once, and none kept in memory."""

import bisect
import heapq
import os
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

from cachetools import LRUCache, cached

from vagen_jax.envs_host.dataset.files import Record, Table, open_splits
from vagen_jax.envs_host.dataset.rows import Question, read_question
from vagen_jax.envs_host.dataset.settings import DatasetConfig
from vagen_jax.errors import InputError

_HELD_OUT_ONE_IN = 10
_MOST_HELD_OUT = 1000


class Split(NamedTuple):
    """Some rows of a table: only those that are `listed`, or else all the others."""

    table: Table
    listed: list[int] = []
    takes_listed: bool = False

    @property
    def size(self) -> int:
        return len(self.listed) if self.takes_listed else self.table.size - len(self.listed)

    def row(self, index: int) -> tuple[str, Record]:
        if self.takes_listed:
            return self.table.row(self.listed[index])
        skipped = bisect.bisect(range(len(self.listed)), index, key=lambda n: self.listed[n] - n)
        return self.table.row(index + skipped)


def _version(config: DatasetConfig) -> tuple[Any, ...]:
    """Tells apart files that have been written again, or that another folder names alike."""
    paths = [os.path.expanduser(path) for path in (config.path, config.val_path) if path]
    files = [os.stat(path) for path in paths if os.path.exists(path)]
    stamps = tuple((each.st_ino, each.st_mtime_ns, each.st_size) for each in files)
    return config.model_copy(update={"split": "train"}), stamps


class Splits(NamedTuple):
    """A data set's rows for training and for validation."""

    train: Split
    val: Split
    shared: int = 0  # How many different questions are in both.


@cached(LRUCache(16), key=_version, condition=threading.Condition())
def open_dataset(config: DatasetConfig) -> Splits:
    """Returns the two splits, or raises an error that names the first bad row."""
    train, held_out = open_splits(config.path, config.subset, without=config.val_path)
    if config.val_path is not None:
        first, own = open_splits(config.val_path, config.subset, is_held_out=True)
        held_out = own or first
    if held_out is None:
        listed = _rows_to_hold_out(train, config)
        return Splits(Split(train, listed), Split(train, listed, takes_listed=True))
    for table in (train, held_out):
        if not table.size:
            raise InputError(f"{table.name} has no rows")
    unseen = {question.digest(held_out.folder) for question in _questions(held_out, config)}
    count = len(unseen)
    unseen.difference_update(each.digest(train.folder) for each in _questions(train, config))
    return Splits(Split(train), Split(held_out), shared=count - len(unseen))


def named_question(where: str, record: Record, config: DatasetConfig, table: Table) -> Question:
    try:
        return read_question(record, config, table.folder)
    except InputError as error:
        raise InputError(f"{where}: {error}") from None


def _questions(table: Table, config: DatasetConfig) -> Iterator[Question]:
    return (named_question(where, record, config, table) for where, record in table.rows())


def _rows_to_hold_out(table: Table, config: DatasetConfig) -> list[int]:
    """Chooses the questions with the lowest hashes, so that copies of one stay together."""
    plain = config.model_copy(update={"system_prompt": None, "instruction": None})
    rows, highest_first = dict[int, list[int]](), list[int]()
    for index, question in enumerate(_questions(table, plain)):
        if (digest := question.digest(table.folder)) not in rows:
            heapq.heappush(highest_first, -digest)
        rows.setdefault(digest, []).append(index)
        if len(rows) > _MOST_HELD_OUT:
            del rows[-heapq.heappop(highest_first)]
    if len(rows) < 2:
        raise InputError(
            f"{table.name} needs two different questions, to hold one out; or set "
            "env.config.val_path"
        )
    wanted, listed = min(table.size // _HELD_OUT_ONE_IN, _MOST_HELD_OUT), list[int]()
    for digest in sorted(rows)[:-1]:
        if listed and len(listed) >= wanted:
            break
        listed += rows[digest]
    return sorted(listed)

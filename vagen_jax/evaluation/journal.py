"""An evaluation's episodes as they finish, so that an interrupted one goes on where it was."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import filelock

from vagen_jax.errors import InputError
from vagen_jax.evaluation.api.player import COUNTS_AS_LOSS
from vagen_jax.inputs.redaction import without_credentials
from vagen_jax.rollout.record.history import Tally

JOURNAL_VERSION = 1
JOURNAL_FILE = "progress.jsonl"


class Entry(NamedTuple):
    """One finished episode."""

    record: dict[str, Any]  # Its `episode` counts through all repeats.
    tallies: dict[str, Tally]
    judgements: str = ""
    judge_failures: tuple[str, ...] = ()

    @property
    def has_failed(self) -> bool:
        """Whether it ended in an error, and so has no score."""
        return self.record["success"] is None

    @property
    def is_left_out(self) -> bool:
        """Whether it ended in an error that the model cannot have caused."""
        return self.has_failed and not self.record["error"].endswith(COUNTS_AS_LOSS)


class Journal:
    """A file of finished episodes. Its first line says who plays, and a later entry wins."""

    def __init__(self, file: Path, identity: Mapping[str, Any]) -> None:
        self._file, self.entries = file, dict[int, Entry]()
        self._header = json.loads(json.dumps({"version": JOURNAL_VERSION, **identity}))
        self._header = without_credentials(self._header)
        content = file.read_bytes() if file.exists() else b""
        # A last line without its end was cut off by a kill.
        self._size = content.rfind(b"\n") + 1
        for number, line in enumerate(content[: self._size].splitlines(), start=1):
            try:
                self._read(json.loads(line), is_header=number == 1)
            except InputError:
                raise
            except (ValueError, TypeError, KeyError, AttributeError):
                raise InputError(f"{file}, line {number}: not an evaluation's record") from None

    def add(self, entries: Iterable[Entry]) -> None:
        """Appends entries, and waits until they are on disk."""
        lines: list[Any] = [] if self._size else [self._header]
        for entry in entries:
            self.entries[entry.record["episode"]] = entry
            lines.append(entry._asdict())
        with self._file.open("ab") as stream:
            stream.truncate(self._size)
            self._size += stream.write("".join(json.dumps(each) + "\n" for each in lines).encode())
            stream.flush()
            os.fsync(stream.fileno())

    def remove(self) -> None:
        self._file.unlink()

    def _read(self, line: dict[str, Any], is_header: bool) -> None:
        if not is_header:
            tallies = {name: Tally(*pair) for name, pair in line.pop("tallies").items()}
            self.entries[line["record"]["episode"]] = Entry(**line, tallies=tallies)
            return
        line = without_credentials(line)
        for key in self._header | line:
            if (there := line.get(key)) != (here := self._header.get(key)):
                raise InputError(
                    f"{self._file.parent} holds part of another evaluation ({key} is {there!r} "
                    f"there and {here!r} here); use another --out"
                )


def check_journal_is_ours(out: Path) -> None:
    """Raises unless any journal in `out` begins as ours do. A kill may have cut it anywhere."""
    ours = json.dumps({"version": JOURNAL_VERSION, "player": ""}).removesuffix('"}').encode()
    with suppress(OSError), (out / JOURNAL_FILE).open("rb") as stream:
        if not ours.startswith(stream.read(len(ours))) and "player" not in read_header(out):
            raise InputError(f"{out / JOURNAL_FILE} is not an evaluation's; use another --out")


def read_header(out: Path) -> dict[str, Any]:
    """Returns the first line of the journal in `out`, or nothing if it has no sound one."""
    with suppress(OSError, ValueError, TypeError), (out / JOURNAL_FILE).open("rb") as stream:
        return dict(json.loads(stream.readline()))
    return {}


@contextmanager
def open_journal(out: Path, identity: Mapping[str, Any]) -> Iterator[Journal]:
    """Opens the journal in `out`, for one process at a time."""
    lock = filelock.FileLock(out / ".lock", timeout=0)
    try:
        out.mkdir(parents=True, exist_ok=True)
        with lock:
            yield Journal(out / JOURNAL_FILE, identity)
    except filelock.Timeout:
        raise InputError(f"{out} is in use by another process") from None
    except OSError as error:
        raise InputError(f"cannot write to {out}: {error.strerror}") from None

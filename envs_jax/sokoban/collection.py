"""Files of many levels in XSB, with the titles, comments and notes that people put between them."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

import jax
import numpy as np

from vagen_jax.envs_jax.sokoban.rules import SokobanState
from vagen_jax.envs_jax.sokoban.xsb import read_board
from vagen_jax.errors import InputError

MAX_BYTES, MAX_LEVELS = 2**24, 100_000
# Some editors write letters for the pieces and count runs, with "|" for a line's end.
_LETTERS = str.maketrans("pPbB", "@+$*")
_ROW = re.compile(r"[-_ \t\d]*[#*B][-_ \t#.$*@+pPbB|\d]*")
_WALLED = re.compile(r"[-_ ]*#.*#[-_ ]*")
_NOTES = re.compile(
    r"^comment:[ \t]*$.*?^comment[-_]end:?", re.IGNORECASE | re.MULTILINE | re.DOTALL
)


def digest_of(path: str) -> str:
    """Of the boards alone, so that a file which is saved again is still the same collection."""
    boards = "\n\n".join("\n".join(rows) for _, rows in _boards(path))
    return hashlib.sha256(re.sub("[-_]", " ", boards).encode()).hexdigest()[:16]


def read_collection(path: str, boxes: int) -> tuple[SokobanState, int]:
    """Its distinct levels with so many boxes, stacked; and how many have another number.

    Compiled code needs one shape, so each is walled in to the size of the largest.
    """
    levels = []
    for line, rows in _boards(path):
        try:
            levels.append(read_board(rows))
        except InputError as error:
            raise InputError(f"{path}, the level at line {line}: {error}") from None
        if sorted(levels[-1].boxes) == sorted(levels[-1].targets):
            raise InputError(f"{path}, the level at line {line}: the board is already solved")
    counts = Counter(len(level.boxes) for level in levels)
    if not counts[boxes]:
        found = ", ".join(f"{many} with {count}" for count, many in sorted(counts.items()))
        raise InputError(f"no level in {path} has num_boxes={boxes}; it has {found}")
    kept = [level for level in levels if len(level.boxes) == boxes]
    shape = np.max([level.walls.shape for level in kept], axis=0)
    padded = (_walled_in(level, shape) for level in kept)
    distinct = {b"".join(map(np.ndarray.tobytes, _arrays(each))): each for each in padded}
    return jax.tree.map(lambda *leaves: np.stack(leaves), *distinct.values()), len(levels) - len(
        kept
    )


def _boards(path: str) -> Iterator[tuple[int, list[str]]]:
    """Each with the number of its first line."""
    lines, count = _text(path).splitlines(), 0
    # Some files have a blank line after every row.
    is_spaced = not any(map(str.strip, lines[1::2])) or not any(map(str.strip, lines[::2]))
    numbered = [
        (n, line.rstrip()) for n, line in enumerate(lines, 1) if line.strip() or not is_spaced
    ]
    for is_board, group in groupby(enumerate(numbered), lambda at: _is_row(numbered, at[0])):
        own = [line for _, line in group]
        rows = [row for _, line in own for row in _spelt_out(line).split("|")] if is_board else []
        # A rule of "#" between levels has no piece, and is no board.
        if re.search(r"[.$*@+]", "".join(rows)) and len(rows) > 1:
            if (count := count + 1) > MAX_LEVELS:
                raise InputError(f"{path} holds more than the limit of {MAX_LEVELS} levels")
            yield own[0][0], rows
    if not count:
        raise InputError(f"{path} holds no level in XSB, with walls as # and the player as @")


def _is_row(lines: list[tuple[int, str]], place: int) -> bool:
    """One with a stray symbol between two others counts, so that the slip is reported."""

    def is_plain(at: int) -> bool:
        text = lines[at][1] if 0 <= at < len(lines) else ""
        return bool(_ROW.fullmatch(text)) and not re.fullmatch(r"\s*#\s*\d+", text)

    is_between = is_plain(place - 1) and is_plain(place + 1)
    return is_plain(place) or (is_between and bool(_WALLED.fullmatch(lines[place][1])))


def _spelt_out(line: str) -> str:
    if not _ROW.fullmatch(line):
        return line
    return re.sub(r"(\d{1,2})(\D)", lambda run: run[2] * int(run[1]), line.translate(_LETTERS))


def _text(path: str) -> str:
    try:
        with Path(path).expanduser().open("rb") as stream:
            content = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if len(content) > MAX_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_BYTES >> 20} MiB")
    # Boards are ASCII, so the encoding of their titles does not matter.
    is_wide = content[:2] in (b"\xff\xfe", b"\xfe\xff")
    text = content.decode("utf-16" if is_wide else "utf-8-sig", errors="replace")
    return _without_notes(re.sub(r"\r\n?", "\n", text))


def _without_notes(text: str) -> str:
    """A block of notes may draw a position of its own."""
    if not re.search("(?i)comment[-_]end", text):
        return text
    return _NOTES.sub(lambda notes: re.sub("[^\n]+", ";", notes[0]), text)


def _walled_in(level: SokobanState, shape: np.ndarray) -> SokobanState:
    def moved(cells: np.ndarray) -> np.ndarray:
        row, column = np.divmod(cells, level.walls.shape[1])
        return np.asarray(row * shape[1] + column, np.int32)

    walls = np.pad(level.walls, [(0, n) for n in shape - level.walls.shape], constant_values=True)
    pieces = (moved(np.asarray(each)) for each in (level.targets, level.boxes, level.player))
    return level.replace(
        walls=walls, **dict(zip(("targets", "boxes", "player"), pieces, strict=True))
    )


def _arrays(level: SokobanState) -> list[np.ndarray]:
    return list(map(np.asarray, jax.tree.leaves(level)))

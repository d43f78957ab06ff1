"""Finds the XSB boards in a file, among the titles, comments and notes that people add."""

import os
import re
from collections.abc import Iterator
from itertools import groupby, pairwise
from pathlib import Path
from typing import NamedTuple

from vagen_jax.envs_jax.grid import TOO_LARGE
from vagen_jax.errors import InputError
from vagen_jax.inputs.files import read_text_lossy

MAX_BYTES, MAX_LINES, MAX_LEVELS = 2**24, 4_000_000, 100_000
_LONGEST_BOARD = 4096  # In characters: four times the largest board's cells.
# Some editors write letters for the pieces and count runs, with "|" for a line's end.
_LETTERS = str.maketrans("pPbB", "@+$*")
_ROW = re.compile(r"[-_ \t\d(]*[#*B][-_ \t#.$*@+pPbB|\d()]*")
_RUN, _GROUP_RUN = re.compile(r"(\d{1,2})([^\d()])"), re.compile(r"(\d{1,2})\(([^()]{1,99})\)")
_NUMBERED = re.compile(r"\d(\s|$)")  # A title such as "# 1", since a count precedes a symbol.


class _Line(NamedTuple):
    """A line of the file without its comment, and whether it is a well-formed row of a board."""

    number: int
    text: str
    is_row: bool

    @property
    def is_whole_board(self) -> bool:
        """Whether the line holds a whole board, with "|" between the rows."""
        return "|" in self.text and bool(re.match(r"[-_ \d(]*#", self.text))

    @property
    def may_be_row(self) -> bool:
        """Whether the line belongs to a board. So does a row with a typo, which gets reported."""
        return not self.is_whole_board and (self.is_row or self.text.count("#") > 1)


def boards_in(path: str) -> Iterator[tuple[int, list[str] | None]]:
    """Yields each board's first line number and its rows, which are None if it is far too large."""
    text, count = read_text_lossy(Path(os.path.expanduser(path)), MAX_BYTES), 0
    if len(lines := re.split(r"\r\n?|\n", text, maxsplit=MAX_LINES)) > MAX_LINES:
        raise InputError(f"{path} holds more than the limit of {MAX_LINES} lines")
    too_large = []
    for board in _candidates(_lines(lines)):
        rows = _spelt_out(board)
        if rows is not None and board[0].is_whole_board:
            rows = rows[0].rstrip("|").split("|")
        # A rule or a banner of "#" has no piece, and is no board.
        if rows is None:
            is_level = any(re.search("[$*@+pPbB]", line.text) for line in board)
        else:
            is_level = len(rows) > 1 and bool(re.search("[$*@+]", "".join(rows)))
        if is_level:
            if (count := count + 1) > MAX_LEVELS:
                raise InputError(f"{path} holds more than the limit of {MAX_LEVELS} levels")
            too_large += [board[0].number] * (rows is None)
            yield board[0].number, rows
    if not count:
        raise InputError(f"{path} holds no level in XSB, with walls as # and the player as @")
    if len(too_large) == count:
        raise InputError(f"{path}, the level at line {too_large[0]}: {TOO_LARGE}")


def _candidates(lines: list[_Line]) -> Iterator[list[_Line]]:
    """Yields the lines of each thing that may be a board: several rows, or one line with bars."""
    for may_be_board, group in groupby(lines, lambda line: line.may_be_row):
        own = list(group)
        if not may_be_board:
            yield from ([line] for line in own if line.is_whole_board)
        elif len(rows := [place for place, line in enumerate(own) if line.is_row]) > 1:
            yield own[rows[0] : rows[-1] + 1]


def _lines(texts: list[str]) -> list[_Line]:
    """Strips comments, marks the rows of boards, and undoes double spacing."""
    lines = []
    for number, whole in enumerate(_without_notes(texts), start=1):
        own = whole.partition(";")[0].replace("\xa0", " ").rstrip() or whole.strip()[:1]
        is_row = len(own) <= _LONGEST_BOARD and _ROW.fullmatch(own) and not _NUMBERED.search(own)
        lines.append(_Line(number, own, bool(is_row)))
    if any(above.may_be_row and below.is_row for above, below in pairwise(lines)):
        return lines
    # There is a blank line after every row, so only a longer gap parts two boards.
    return lines[:1] + [line for above, line in pairwise(lines) if line.text or not above.text]


def _without_notes(lines: list[str]) -> list[str]:
    """Blanks out `Comment:` blocks, since one may draw a position of its own."""
    kept, opened = list(lines), None
    for place, line in enumerate(lines):
        if line[:8].lower() == "comment:":
            opened = place
        elif opened is not None and re.match("(?i)comment[-_]end", line):
            kept[opened:place], opened = [";"] * (place - opened), None
    return kept


def _spelt_out(lines: list[_Line]) -> list[str] | None:
    """Expands letters and run lengths. Returns None as soon as no board could be so long."""
    room = _LONGEST_BOARD - sum(len(line.text) for line in lines)

    def repeated(run: re.Match[str]) -> str:
        nonlocal room
        room -= len(run[2]) * int(run[1]) - len(run[0])
        if room < 0:
            raise OverflowError
        return run[2] * int(run[1])

    def row(line: _Line) -> str:
        singles = _RUN.sub(repeated, line.text.translate(_LETTERS))
        return _GROUP_RUN.sub(repeated, singles)

    try:
        return None if room < 0 else [row(line) if line.is_row else line.text for line in lines]
    except OverflowError:
        return None

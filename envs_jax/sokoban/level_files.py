"""Finds the XSB boards in a file, among the titles, comments and notes that people add."""

import re
from collections.abc import Iterator
from itertools import groupby, pairwise
from pathlib import Path
from typing import NamedTuple

from vagen_jax.errors import InputError
from vagen_jax.user_files import read_mostly_ascii

MAX_BYTES, MAX_LEVELS = 2**24, 100_000
_LONGEST_LINE = 4096  # Longer than the largest board on one line.
# Some editors write letters for the pieces and count runs, with "|" for a line's end.
_LETTERS = str.maketrans("pPbB", "@+$*")
_ROW = re.compile(r"[-_ \t\d(]*[#*B][-_ \t#.$*@+pPbB|\d()]*")
_NUMBERED = re.compile(r"\d(\s|$)")  # A title such as "# 1", since a count precedes a symbol.


class _Line(NamedTuple):
    number: int
    text: str
    is_row: bool

    @property
    def is_whole_board(self) -> bool:
        return "|" in self.text and bool(re.match(r"[-_ \d(]*#", self.text))

    @property
    def may_be_row(self) -> bool:
        """One with a stray symbol stays with its board, so that the slip is reported."""
        return not self.is_whole_board and (self.is_row or self.text.count("#") > 1)


def boards_in(path: str) -> Iterator[tuple[int, list[str]]]:
    """Each with the number of its first line."""
    text, count = read_mostly_ascii(Path(path).expanduser(), MAX_BYTES), 0
    for number, rows in _candidates(_lines(text)):
        # A rule or a banner of "#" has no piece, and is no board.
        if len(rows) > 1 and re.search("[$*@+]", "".join(rows)):
            if (count := count + 1) > MAX_LEVELS:
                raise InputError(f"{path} holds more than the limit of {MAX_LEVELS} levels")
            yield number, rows
    if not count:
        raise InputError(f"{path} holds no level in XSB, with walls as # and the player as @")


def _candidates(lines: list[_Line]) -> Iterator[tuple[int, list[str]]]:
    for may_be_board, group in groupby(lines, lambda line: line.may_be_row):
        own = list(group)
        if not may_be_board:
            whole = (line for line in own if line.is_whole_board)
            yield from ((line.number, _spelt_out(line).rstrip("|").split("|")) for line in whole)
        elif rows := [place for place, line in enumerate(own) if line.is_row]:
            board = own[rows[0] : rows[-1] + 1]
            yield board[0].number, list(map(_spelt_out, board))


def _lines(text: str) -> list[_Line]:
    lines = []
    for number, whole in enumerate(_without_notes(re.split(r"\r\n?|\n", text)), start=1):
        own = whole.partition(";")[0].replace("\xa0", " ").rstrip() or whole.strip()[:1]
        is_row = len(own) <= _LONGEST_LINE and _ROW.fullmatch(own) and not _NUMBERED.search(own)
        lines.append(_Line(number, own, bool(is_row)))
    if any(above.may_be_row and below.is_row for above, below in pairwise(lines)):
        return lines
    # There is a blank line after every row, so only a longer gap parts two boards.
    return lines[:1] + [line for above, line in pairwise(lines) if line.text or not above.text]


def _without_notes(lines: list[str]) -> list[str]:
    """A block of notes may draw a position of its own."""
    kept, opened = list(lines), None
    for place, line in enumerate(lines):
        if re.match("(?i)comment:", line):
            opened = place
        elif opened is not None and re.match("(?i)comment[-_]end", line):
            kept[opened:place], opened = [";"] * (place - opened), None
    return kept


def _spelt_out(line: _Line) -> str:
    def repeated(run: re.Match[str]) -> str:
        return run[2] * int(run[1])

    if not line.is_row:
        return line.text
    singles = re.sub(r"(\d{1,2})([^\d()])", repeated, line.text.translate(_LETTERS))
    return re.sub(r"(\d{1,2})\(([^()]{1,99})\)", repeated, singles)

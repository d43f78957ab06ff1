"""Reads the rows of a board as people type it."""

from collections.abc import Sequence

from vagen_jax.envs_jax.settings import MAX_SIDE
from vagen_jax.errors import InputError

TOO_LARGE = f"the board is larger than the limit of {MAX_SIDE}x{MAX_SIDE}"


def read_rows(board: str | Sequence[str], alphabet: str) -> list[str]:
    """Rows without a BOM, line ends, trailing blanks, or the blank lines around them."""
    text = board if isinstance(board, str) else "\n".join(board)
    rows = [row.rstrip() for row in text.removeprefix("\ufeff").splitlines()]
    filled = [number for number, row in enumerate(rows) if row]
    if not filled:
        raise InputError("the board is empty")
    rows = rows[filled[0] : filled[-1] + 1]
    if max(len(rows), *map(len, rows)) > MAX_SIDE:
        raise InputError(TOO_LARGE)
    for number, row in enumerate(rows, start=1):
        for symbol in row:
            if symbol not in alphabet:
                raise InputError(
                    f"row {number} of the board holds {symbol!r}; use only {alphabet!r}"
                )
    return rows

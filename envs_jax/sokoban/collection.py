"""Loads a file of levels as one stack that compiled code can draw from."""

import hashlib
import textwrap
from collections import Counter
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import ArrayLike

from vagen_jax.envs_jax.grid import TOO_LARGE
from vagen_jax.envs_jax.sokoban.board import SokobanState, read_board
from vagen_jax.envs_jax.sokoban.level_files import boards_in
from vagen_jax.errors import InputError

_FAULTS_LISTED = 20
_PLAIN_FLOOR = str.maketrans("-_", "  ")


class Collection(NamedTuple):
    """A file's playable levels, and what was left out."""

    levels: SokobanState  # Stacked.
    other_box_counts: int  # How many levels have another number of boxes.
    unusable: list[str]  # The line and the fault of each level that cannot be played.

    def summary(self) -> str:
        """Says how many levels are played, and which are left out."""
        text = f"gives {len(self.levels.walls)} levels"
        if self.other_box_counts:
            text += f", and {self.other_box_counts} with another number of boxes are left out"
        if self.unusable:
            text += f", and {len(self.unusable)} that cannot be played are left out:"
        faults, more = self.unusable[:_FAULTS_LISTED], len(self.unusable) - _FAULTS_LISTED
        return "\n  ".join([text, *faults, *[f"and {more} more"] * (more > 0)])


def digest_of(path: str) -> str:
    """Hashes a file's boards alone, so that saving it in another way keeps the digest."""
    digest = hashlib.sha256()
    for number, board in enumerate("\n".join(rows) for _, rows in boards_in(path) if rows):
        digest.update(("\n\n" * bool(number) + board.translate(_PLAIN_FLOOR)).encode())
    return digest.hexdigest()[:16]


def read_collection(path: str, boxes: int) -> Collection:
    """Reads a file's distinct levels with so many boxes, and leaves out those with a fault.

    Compiled code needs one shape, so each is walled in to the size of the largest.
    """
    levels, unusable = [], []
    for line, rows in boards_in(path):
        try:
            levels.append(_playable(rows))
        except InputError as error:
            unusable.append(f"the level at line {line}: {error}")
    if not levels:
        raise InputError(f"no level in {path} can be played; {unusable[0]}")
    counts = Counter(len(level.boxes) for level in levels)
    if not counts[boxes]:
        found = ", ".join(f"{many} with {count}" for count, many in sorted(counts.items()))
        if unusable:
            found += f", and {len(unusable)} that cannot be played, such as {unusable[0]}"
        raise InputError(f"no level in {path} has num_boxes={boxes}; it has {found}")
    kept = [level for level in levels if len(level.boxes) == boxes]
    shape = np.max([level.walls.shape for level in kept], axis=0)
    padded = (_walled_in(level, shape) for level in kept)
    distinct = {b"".join(x.tobytes() for x in jax.tree.leaves(each)): each for each in padded}
    stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *distinct.values())
    return Collection(stacked, len(levels) - len(kept), unusable)


def _playable(rows: list[str] | None) -> SokobanState:
    """Parses a board, or raises `InputError` if it is too large, malformed or already solved."""
    if rows is None:
        raise InputError(TOO_LARGE)
    level = read_board(textwrap.dedent("\n".join(rows)))
    if sorted(level.boxes) == sorted(level.targets):
        raise InputError("the board is already solved")
    return level


def _walled_in(level: SokobanState, shape: np.ndarray) -> SokobanState:
    """Pads a level with walls, below and to the right, up to `shape`."""

    def moved(cells: ArrayLike) -> np.ndarray:
        row, column = np.divmod(np.asarray(cells), level.walls.shape[1])
        return np.asarray(row * shape[1] + column, np.int32)

    walls = np.pad(level.walls, [(0, n) for n in shape - level.walls.shape], constant_values=True)
    return level.replace(
        walls=walls,
        targets=moved(level.targets),
        boxes=moved(level.boxes),
        player=moved(level.player),
    )

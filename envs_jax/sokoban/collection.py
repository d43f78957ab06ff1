"""The levels of a file, as one stack that compiled code can draw from."""

import hashlib
import re
from collections import Counter

import jax
import numpy as np

from vagen_jax.envs_jax.sokoban.level_files import boards_in
from vagen_jax.envs_jax.sokoban.rules import SokobanState
from vagen_jax.envs_jax.sokoban.xsb import read_board
from vagen_jax.errors import InputError


def digest_of(path: str) -> str:
    """Of the boards alone, so that a file which is saved again is still the same collection."""
    boards = "\n\n".join("\n".join(rows) for _, rows in boards_in(path))
    return hashlib.sha256(re.sub("[-_]", " ", boards).encode()).hexdigest()[:16]


def read_collection(path: str, boxes: int) -> tuple[SokobanState, int]:
    """Its distinct levels with so many boxes, stacked; and how many have another number.

    Compiled code needs one shape, so each is walled in to the size of the largest.
    """
    levels = []
    for line, rows in boards_in(path):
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
    stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *distinct.values())
    return stacked, len(levels) - len(kept)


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

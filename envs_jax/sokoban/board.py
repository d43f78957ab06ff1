"""A Sokoban board: its state, and its text in XSB, the usual notation."""

import textwrap
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int
from scipy import ndimage

from vagen_jax.envs_jax.game import GameState
from vagen_jax.envs_jax.grid import OFFSETS, read_rows
from vagen_jax.errors import InputError

ACTIONS = ("up", "down", "left", "right")


class SokobanState(GameState):
    """A board. Cells are numbered row by row, and walls enclose the player."""

    walls: Bool[Array, "rows columns"]
    targets: Int[Array, " box"]
    boxes: Int[Array, " box"]
    player: Int[Array, ""]


def cell_steps(columns: int) -> Int[Array, "4"]:
    """Returns what each action adds to a cell number."""
    return jnp.asarray([OFFSETS[name][0] * columns + OFFSETS[name][1] for name in ACTIONS])


def boxes_on_targets(
    boxes: Int[Array, "... box"], targets: Int[Array, " box"]
) -> Int[Array, "..."]:
    """Counts the boxes that stand on a target."""
    return (boxes[..., None] == targets).sum(axis=(-1, -2))


def read_board(board: str | Sequence[str]) -> SokobanState:
    """Parses any well-formed position, whether or not it can still be won."""
    rows = textwrap.dedent("\n".join(read_rows(board, "# .$*@+-_"))).split("\n")
    width = max(map(len, rows))
    grid = np.array([list(row.ljust(width)) for row in rows])
    players, boxes, targets = (
        np.flatnonzero(np.isin(grid, list(symbols))).astype(np.int32)
        for symbols in ("@+", "$*", ".*+")
    )
    if len(players) != 1:
        raise InputError(f"the board needs one player (@ or +), and has {len(players)}")
    if len(boxes) != len(targets) or not len(boxes):
        raise InputError(
            f"the board needs as many boxes as targets, at least one; it has {len(boxes)} boxes "
            f"and {len(targets)} targets"
        )
    rooms, _ = ndimage.label(grid != "#")
    border = np.concatenate([rooms[0], rooms[-1], rooms[:, 0], rooms[:, -1]])
    if np.isin(rooms.ravel()[np.concatenate([players, boxes, targets])], border).any():
        raise InputError("the board's walls do not enclose the player, boxes and targets")
    state = {"walls": grid == "#", "targets": targets, "boxes": boxes, "player": players[0]}
    return SokobanState(time=np.int32(0), **state)


def write_board(state: SokobanState) -> str:
    """Writes a position in XSB, with no trailing blanks."""
    walls, targets = np.asarray(state.walls), np.asarray(state.targets).tolist()
    cells = np.where(walls.ravel(), "#", " ")
    cells[targets] = "."
    for box in np.asarray(state.boxes).tolist():
        cells[box] = "*" if box in targets else "$"
    cells[int(state.player)] = "+" if int(state.player) in targets else "@"
    return "\n".join("".join(row).rstrip() for row in cells.reshape(walls.shape))

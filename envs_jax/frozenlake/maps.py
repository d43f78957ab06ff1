"""Maps as Gymnasium writes them, with S on the player."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from vagen_jax.envs_jax.frozenlake.rules import FrozenLakeState
from vagen_jax.envs_jax.levels.boards import read_rows
from vagen_jax.errors import InputError


def read_map(board: str | Sequence[str]) -> FrozenLakeState:
    lines = board.splitlines() if isinstance(board, str) else board
    rows = read_rows([line.strip().upper() for line in lines], "SFHG")
    if len(set(map(len, rows))) > 1:
        raise InputError(f"the map's rows differ in length: {[len(row) for row in rows]}")
    grid = np.array([list(row) for row in rows])
    players, goals = (np.flatnonzero(grid == symbol).astype(np.int32) for symbol in "SG")
    if len(players) != 1 or len(goals) != 1:
        raise InputError(f"the map needs one S and one G; it has {len(players)} and {len(goals)}")
    return FrozenLakeState(time=np.int32(0), holes=grid == "H", goal=goals[0], player=players[0])


def write_map(state: FrozenLakeState) -> str:
    holes = np.asarray(state.holes)
    cells = np.where(holes.ravel(), "H", "F")
    cells[int(state.goal)] = "G"
    cells[int(state.player)] = "S"
    return "\n".join("".join(row) for row in cells.reshape(holes.shape))


def check_solvable(state: FrozenLakeState) -> None:
    floes = ndimage.label(~state.holes)[0].ravel()
    if floes[state.player] != floes[state.goal]:
        raise InputError("the map is unsolvable: holes cut every path from S to G")

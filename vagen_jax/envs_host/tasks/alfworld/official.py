"""Reads ALFWorld's official games, as `alfworld-download` lays them out."""

import os
import random
from functools import cache
from pathlib import Path
from typing import Any

from vagen_jax.envs_host.tasks.loading import read_json
from vagen_jax.errors import InputError

MAX_GAME_BYTES = 16 * 2**20
_PARTS = ("pddl_domain", "grammar", "pddl_problem")


def folder() -> Path:
    return Path(os.environ.get("ALFWORLD_DATA", "~/.cache/alfworld"), "json_2.1.1").expanduser()


def games_at_hand() -> str:
    """Returns "official" if the official games have been downloaded, or else "generated"."""
    return "official" if folder().is_dir() else "generated"


@cache
def game_files(split: Path, kinds: tuple[str, ...]) -> list[Path]:
    """Returns a split's solvable games in a fixed, shuffled order. ALFWorld skips the same ones."""
    files = sorted(
        file
        for file in split.glob("*/*/game.tw-pddl")
        if file.parts[-3].partition("-")[0] in kinds
        and "Sliced" not in file.parts[-3]
        and read_game(file).get("solvable")
    )
    if not files:
        raise InputError(f"{split} holds no solvable game of these types")
    random.Random(0).shuffle(files)
    return files


def read_game(file: Path) -> dict[str, Any]:
    """Returns a game file's PDDL domain, grammar and problem, or raises `InputError`."""
    game = read_json(file, MAX_GAME_BYTES)
    if not isinstance(game, dict) or not all(isinstance(game.get(k), str) for k in _PARTS):
        raise InputError(f"{file} should be a JSON object with {', '.join(_PARTS)}")
    return game

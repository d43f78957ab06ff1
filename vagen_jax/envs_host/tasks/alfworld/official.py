"""ALFWorld's own games, as `alfworld-download` lays them out."""

import json
import os
import random
from functools import cache
from pathlib import Path
from typing import Any

from vagen_jax.errors import InputError, first_line

MAX_GAME_BYTES = 16 * 2**20
_PARTS = ("pddl_domain", "grammar", "pddl_problem")


def folder() -> Path:
    return Path(os.environ.get("ALFWORLD_DATA", "~/.cache/alfworld"), "json_2.1.1").expanduser()


def games_at_hand() -> str:
    return "official" if folder().is_dir() else "generated"


@cache
def game_files(split: Path, kinds: tuple[str, ...]) -> list[Path]:
    """The solvable ones, in a fixed, mixed order. ALFWorld's own loader leaves out the same."""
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
    try:
        if file.stat().st_size > MAX_GAME_BYTES:
            raise ValueError(f"it is larger than the limit of {MAX_GAME_BYTES >> 20} MiB")
        game = json.loads(file.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"cannot read {file}: {first_line(error)}") from None
    if not isinstance(game, dict) or not all(isinstance(game.get(k), str) for k in _PARTS):
        raise InputError(f"{file} should be a JSON object with {', '.join(_PARTS)}")
    return game

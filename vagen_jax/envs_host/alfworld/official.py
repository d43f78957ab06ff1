"""ALFWorld's own games, as `alfworld-download` lays them out."""

import json
import random
from functools import cache
from pathlib import Path
from typing import Any

from vagen_jax.errors import InputError, first_line

MAX_GAME_BYTES = 16 * 2**20
FOLDER = "json_2.1.1"
_PARTS = ("pddl_domain", "grammar", "pddl_problem")


@cache
def game_files(folder: Path, kinds: tuple[str, ...]) -> list[Path]:
    """In a fixed, mixed order. ALFWorld's own loader leaves out the same ones."""
    files = sorted(
        file
        for file in folder.glob("*/*/game.tw-pddl")
        if file.parts[-3].partition("-")[0] in kinds and "Sliced" not in file.parts[-3]
    )
    random.Random(0).shuffle(files)
    return files


def read_game(files: list[Path], seed: int) -> dict[str, Any]:
    """The seed's game, or the next that is marked as solvable."""
    for step in range(len(files)):
        file = files[(seed + step) % len(files)]
        try:
            if file.stat().st_size > MAX_GAME_BYTES:
                raise ValueError(f"it is larger than the limit of {MAX_GAME_BYTES >> 20} MiB")
            game = json.loads(file.read_bytes())
        except (OSError, ValueError, RecursionError) as error:
            raise InputError(f"cannot read {file}: {first_line(error)}") from None
        if not isinstance(game, dict) or not all(isinstance(game.get(k), str) for k in _PARTS):
            raise InputError(f"{file} should be a JSON object with {', '.join(_PARTS)}")
        if game.get("solvable"):
            return game
    raise InputError("no official game of this split and these types is solvable, or there is none")

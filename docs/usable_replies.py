"""Counts the usable first replies in Sokoban evaluations, for the table in `prompts.md`.

    python docs/usable_replies.py scores/short scores/full

The evaluations need `env.strict_format=false`, so that a malformed reply still runs its answer.
"""

import json
import sys
from pathlib import Path

from vagen_jax.envs_jax.sokoban.env import EXAMPLE_MOVES, EXAMPLE_THOUGHT

for folder in map(Path, sys.argv[1:]):
    episodes = list(map(json.loads, (folder / "episodes.jsonl").read_text().splitlines()))
    turns = [episode["turns"][0] for episode in episodes]
    counts = {
        "usable": sum(bool(turn["actions"]) for turn in turns),
        "valid": sum(turn["format_valid"] for turn in turns),
        "the example's moves": sum(tuple(turn["actions"]) == EXAMPLE_MOVES for turn in turns),
        "the example's thought": sum(EXAMPLE_THOUGHT in turn["reply"] for turn in turns),
        "won": sum(episode["success"] for episode in episodes),
    }
    print(f"{folder}, of {len(turns)}:", ", ".join(f"{name} {n}" for name, n in counts.items()))

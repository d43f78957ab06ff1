"""What an environment's keys leave to this machine's files. It must not change in a run."""

from collections.abc import Mapping
from typing import Any

from vagen_jax.envs_host.registry import plain_name
from vagen_jax.envs_host.tasks.alfworld.official import games_at_hand
from vagen_jax.envs_jax.sokoban.collection import digest_of


def pins(name: str, given: Mapping[str, Any], has_games: bool) -> dict[str, Any]:
    """Further keys for one that was `given` those. It `has_games` if they are chosen elsewhere."""
    if plain_name(name) == "alfworld" and not has_games:
        return {"games": given.get("games") or games_at_hand()}
    if plain_name(name) == "sokoban" and isinstance(levels := given.get("levels"), str):
        return {"levels_digest": given.get("levels_digest") or digest_of(levels)}
    return {}

"""Measures environment throughput by batch size, beside other people's environments."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from vagen_jax.benchmarks.results import Row
from vagen_jax.benchmarks.subprocesses import measure
from vagen_jax.errors import InputError

MAX_BATCH = 16_384


class _Peer(NamedTuple):
    name: str
    package: str
    function: str  # In `peers.py`.


_SMALL_SOKOBAN = {"name": "sokoban", "min_solution_steps": (1, 5)}
_LARGE_ROOM = {"dim_room": (10, 10), "num_boxes": 4, "box_reward": 1, "render_mode": "text"}
# By title: the arguments of our `make`, and the peer.
_GAMES = {
    "Sokoban 10x10, 4 boxes, 10x10x2 grid": (
        {"name": "sokoban", **_LARGE_ROOM},
        _Peer("Jumanji", "jumanji", "sokoban_grids"),
    ),
    "Sokoban 6x6, 96x96 frame": (
        _SMALL_SOKOBAN,
        _Peer("gym-sokoban", "gym_sokoban", "sokoban_frames"),
    ),
    "FrozenLake 4x4, 256x256 frame": (
        {"name": "frozenlake"},
        _Peer("Gymnasium", "pygame", "frozenlake_frames"),
    ),
    # The originals of these need Unity or SAPIEN, on a GPU.
    "Navigation, 128x128 frame": ({"name": "navigation", "resolution": 128}, None),
    "PrimitiveSkill, 128x128 frame": ({"name": "primitive_skill", "resolution": 128}, None),
}


def measure_envs(batch_sizes: Sequence[int], seconds: float) -> Iterator[Row]:
    """Yields each game's steps per second at each batch size, and then the rate of new levels."""
    if not all(1 <= batch <= MAX_BATCH for batch in batch_sizes) or not 0 < seconds <= 60:
        raise InputError(f"--batch-sizes must be 1 to {MAX_BATCH}, and --seconds above 0, up to 60")
    batches = sorted(set(batch_sizes))  # Smallest first, since a peak of memory never falls.
    for title, (game, peer) in _GAMES.items():
        ours, theirs = measure("envs.ours:steps", game=game, batches=batches, seconds=seconds), {}
        if peer is not None:
            side = f"envs.peers:{peer.function}"
            theirs = measure(side, [peer.package], batches=batches, seconds=seconds)
        for batch, timing in ours.items():
            name = f"{title}, batch {batch}"
            yield Row(name, timing, "steps/s", theirs.get(batch), peer.name if peer else None)
    ours = measure("envs.ours:levels", game=_SMALL_SOKOBAN, seconds=seconds)
    theirs = measure("envs.peers:sokoban_levels", ["gym_sokoban"], seconds=seconds)
    title = "Sokoban 6x6, new levels of 1 to 5 moves"
    yield Row(title, ours["levels"], "levels/s", theirs.get("levels"), "gym-sokoban")

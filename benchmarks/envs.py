"""Environment throughput by batch size, beside other people's environments."""

from collections.abc import Iterator, Sequence

from vagen_jax.benchmarks.results import Row
from vagen_jax.benchmarks.sides import measure
from vagen_jax.errors import InputError

MAX_BATCH = 16_384
# By the name of the function that measures it on each side: its title, the peer and its package.
_STEPPED = {
    "sokoban_grids": ("Sokoban 10x10, 4 boxes, 10x10x2 grid", "Jumanji", "jumanji"),
    "sokoban_frames": ("Sokoban 6x6, 96x96 frame", "gym-sokoban", "gym_sokoban"),
    "frozenlake_frames": ("FrozenLake 4x4, 256x256 frame", "Gymnasium", "pygame"),
}
# Their originals need Unity or SAPIEN, on a GPU.
_PEERLESS = {
    "navigation_frames": "Navigation, 128x128 frame",
    "primitive_skill_frames": "PrimitiveSkill, 128x128 frame",
}


def measure_envs(batch_sizes: Sequence[int], seconds: float) -> Iterator[Row]:
    if not all(1 <= batch <= MAX_BATCH for batch in batch_sizes) or not 0 < seconds <= 60:
        raise InputError(f"--batch-sizes must be 1 to {MAX_BATCH}, and --seconds above 0, up to 60")
    batches = sorted(set(batch_sizes))  # Smallest first, since a peak of memory never falls.
    for work, (title, peer_name, package) in _STEPPED.items():
        ours = measure(f"our_envs.{work}", batches=batches, seconds=seconds)
        theirs = measure(f"env_peers.{work}", [package], batches=batches, seconds=seconds)
        for batch, timing in ours.items():
            yield Row(f"{title}, batch {batch}", timing, "steps/s", theirs.get(batch), peer_name)
    for work, title in _PEERLESS.items():
        for batch, timing in measure(f"our_envs.{work}", batches=batches, seconds=seconds).items():
            yield Row(f"{title}, batch {batch}", timing, "steps/s")
    ours = measure("our_envs.sokoban_levels", seconds=seconds)
    theirs = measure("env_peers.sokoban_levels", ["gym_sokoban"], seconds=seconds)
    title = "Sokoban 6x6, new levels of 1 to 5 moves"
    yield Row(title, ours["levels"], "levels/s", theirs.get("levels"), "gym-sokoban")

"""Batches of levels. A level depends only on the config, the split and its seed."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial

import jax
import numpy as np
from jaxtyping import Array, Bool, Int, UInt32

from vagen_jax.envs_jax.game import MAX_TRIES, Game, GameParams, State
from vagen_jax.errors import InputError

SPLITS = ("train", "val")

_CHUNK = 64  # One batch size, and so one compilation, serves every caller.
_PROBE_TRIES = 32
_PROBE_SUCCESSES = 8  # A rate at which MAX_TRIES attempts all fail about once in 10^8 levels.


def generate_levels(env: Game, split: str, seeds: Int[np.ndarray, "level 2"]) -> State:
    """Generates one level for each pair of seed numbers, stacked in host memory."""
    # An outside world may be slow to make, and the host driver asks for one at a time.
    size = 1 if len(seeds) == 1 and not env.is_built_in else _CHUNK
    padded = np.resize(seeds, (-(-len(seeds) // size) * size, 2))
    draw = partial(_draw_chunk, env, split, max_tries=MAX_TRIES)
    first, *others = padded.reshape(-1, size, 2)
    # A chunk's operations are too small for XLA to share among cores. The first one compiles.
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        chunks = [draw(first), *pool.map(draw, others)]
    levels, found = jax.tree.map(lambda *parts: np.concatenate(parts)[: len(seeds)], *chunks)
    if not found.all():
        raise InputError(env.too_few_levels(split, f"none was found in {MAX_TRIES} attempts"))
    return levels


def distinct_levels(env: Game, split: str, count: int) -> State:
    """Returns the split's first `count` different levels, which are the same in every run."""
    return generate_levels(env, split, distinct_seeds(env, split, count))


def distinct_seeds(env: Game, split: str, count: int) -> Int[np.ndarray, "level 2"]:
    """Returns the seeds of the split's first `count` different levels."""
    if env.fixed_level is not None:
        return np.zeros((count, 2), int)
    if not env.is_built_in:  # It may have few starts, and leave the rest to chance.
        return np.concatenate([numbered_seeds(first) for first in range(0, count, _CHUNK)])[:count]
    boards: dict[bytes, np.ndarray] = {}
    drawn = fruitless = 0
    while len(boards) < count:
        seeds = numbered_seeds(drawn)
        leaves = jax.tree.leaves(generate_levels(env, split, seeds))
        drawn, known = drawn + _CHUNK, len(boards)
        for index, pair in enumerate(seeds):
            boards.setdefault(b"".join(leaf[index].tobytes() for leaf in leaves), pair)
        fruitless = fruitless + 1 if len(boards) == known else 0
        if fruitless == 20 + len(boards) // 8:  # The last few of many are slow to turn up.
            raise InputError(
                f"{count} distinct {split} levels are wanted, but this config gives only about "
                f"{len(boards)}; lower val.episodes, or allow more levels"
            )
    return np.stack(list(boards.values())[:count])


@lru_cache(maxsize=128)
def check_levels_exist(env: Game, split: str) -> None:
    """Raises if hardly any level meets the config's filter, since compiled code cannot raise."""
    if env.fixed_level is not None:
        return
    _, found = _draw_chunk(env, split, numbered_seeds(0), _PROBE_TRIES)
    if found.sum() < _PROBE_SUCCESSES:
        evidence = f"{found.sum()} found in about {_CHUNK * _PROBE_TRIES} attempts"
        raise InputError(env.too_few_levels(split, evidence))


def numbered_seeds(first: int) -> Int[np.ndarray, "level 2"]:
    """Returns a chunk of consecutive seeds, from (0, `first`) on."""
    return np.stack([np.zeros(_CHUNK, int), first + np.arange(_CHUNK)], axis=1)


def _draw_chunk(
    env: Game, split: str, seeds: Int[np.ndarray, "level 2"], max_tries: int
) -> tuple[State, Bool[np.ndarray, " level"]]:
    params = env.params_for(split).replace(max_tries=max_tries)
    return jax.device_get(_generate(env, seeds.astype(np.uint32), params))


@partial(jax.jit, static_argnums=0)
def _generate(
    env: Game, seeds: UInt32[Array, "level 2"], params: GameParams
) -> tuple[State, Bool[Array, " level"]]:
    def generate(seed: UInt32[Array, "2"]) -> tuple[State, Bool[Array, ""]]:
        return env.generate(jax.random.fold_in(jax.random.key(seed[0]), seed[1]), params)

    return jax.vmap(generate)(seeds)

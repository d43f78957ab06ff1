"""Derives random keys from seed, phase, step, episode, turn and token, never from a batch slot."""

from enum import IntEnum

import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Int, PRNGKeyArray, UInt32


class Phase(IntEnum):
    """The part of a run that episodes are played for. Each has levels and keys of its own."""

    COLD_START = 0
    TRAINING = 1
    EVALUATION = 2
    JUDGE = 3


class Stream(IntEnum):
    """What a random key is used for within a turn."""

    SAMPLING = 0
    ENVIRONMENT = 1
    SCRIPT = 2


def episode_seeds(seed: int, phase: Phase, step: int, count: int) -> UInt32[np.ndarray, "count 2"]:
    """Returns a pair of numbers for each episode, which decides both its level and its key."""
    batch = np.random.SeedSequence([seed, phase, step]).generate_state(1)[0]
    return np.stack([np.full(count, batch), np.arange(count)], axis=1).astype(np.uint32)


def as_seed(pair: UInt32[np.ndarray, "2"]) -> int:
    """Joins a pair of seeds into one number, which is what a host environment's `reset` takes."""
    return int(pair[0]) << 32 | int(pair[1])


def as_pair(seed: int) -> UInt32[np.ndarray, "2"]:
    """Splits a seed into the pair that `as_seed` would join."""
    return np.array(divmod(seed % 2**64, 2**32), np.uint32)


def episode_key(seeds: UInt32[Array, "2"]) -> PRNGKeyArray:
    """Returns the key from which all of an episode's random numbers derive."""
    # The level's key folds the same two numbers into another root, so the two are independent.
    return jax.random.fold_in(jax.random.fold_in(jax.random.key(0), seeds[0]), seeds[1])


def stream_key(
    key: PRNGKeyArray, stream: Stream, turn: Int[ArrayLike, ""], place: Int[ArrayLike, ""]
) -> PRNGKeyArray:
    """Returns the key of one token or action, given its turn and its place within that."""
    return jax.random.fold_in(jax.random.fold_in(key, turn * len(Stream) + int(stream)), place)

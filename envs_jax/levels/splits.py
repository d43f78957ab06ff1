"""Assigns every layout to the training or the validation split, by its hash.

A layout is a pytree of integer arrays, with the parts of a level that no move can change. So an
episode never leaves its split.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Int, PRNGKeyArray, UInt32

from vagen_jax.envs_jax.levels.sampling import rejection_sample

_VALIDATION_ONE_IN = 5
_LAYOUT_TRIES = 16


def hash_vectors(values: Int[Array, "... n"]) -> UInt32[Array, "..."]:
    """Hashes each vector in plain integer arithmetic, alike on every device and JAX version."""
    places = jnp.arange(1, values.shape[-1] + 1, dtype=jnp.uint32) * jnp.uint32(0x9E3779B1)
    return _scramble(_scramble(values.astype(jnp.uint32) + places).sum(-1, dtype=jnp.uint32))


def flatten(tree: Any) -> Int[Array, " n"]:
    """Returns all the numbers of a pytree as one int32 vector."""
    return jnp.concatenate([jnp.ravel(leaf).astype(jnp.int32) for leaf in jax.tree.leaves(tree)])


def is_validation(layout: Any) -> Bool[Array, ""]:
    """Returns whether a layout belongs to the validation split, as a fifth of them do."""
    return hash_vectors(flatten(layout)) % _VALIDATION_ONE_IN == 0


def unless_validation(layout: Any, new: Any, old: Any) -> Any:
    """Returns the pytree `new`, or `old` if the new one's layout is in the validation split."""
    return jax.tree.map(partial(jnp.where, is_validation(layout)), old, new)


def sample_layout(
    sample: Callable[[PRNGKeyArray], Any], key: PRNGKeyArray, validation: Bool[ArrayLike, ""]
) -> tuple[Any, Bool[Array, ""]]:
    """Samples layouts until one is in the wanted split. Returns it, and whether one was found.

    Rejecting a layout here is far cheaper than solving it first.
    """

    def attempt(key: PRNGKeyArray) -> tuple[Any, Bool[Array, ""]]:
        layout = sample(key)
        return layout, is_validation(layout) == validation

    return rejection_sample(attempt, key, _LAYOUT_TRIES)


def _scramble(bits: UInt32[Array, "..."]) -> UInt32[Array, "..."]:
    bits = (bits ^ (bits >> 16)) * jnp.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * jnp.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)

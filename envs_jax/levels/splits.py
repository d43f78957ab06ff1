"""Assigns every layout to training or to validation, for good."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Int, PRNGKeyArray, UInt32

_VALIDATION_ONE_IN = 5
_LAYOUT_TRIES = 16

Layout = TypeVar("Layout")
"""Any tree of integer arrays."""


def hash_vectors(values: Int[Array, "... n"]) -> UInt32[Array, "..."]:
    """Plain integer arithmetic, so that it is the same on every device and JAX version."""
    places = jnp.arange(1, values.shape[-1] + 1, dtype=jnp.uint32) * jnp.uint32(0x9E3779B1)
    return _scramble(_scramble(values.astype(jnp.uint32) + places).sum(-1, dtype=jnp.uint32))


def joined(tree: Any) -> Int[Array, " n"]:
    return jnp.concatenate([jnp.ravel(leaf).astype(jnp.int32) for leaf in jax.tree.leaves(tree)])


def is_validation(layout: Any) -> Bool[Array, ""]:
    """A layout holds only what no move can change, so an episode never leaves its split."""
    return hash_vectors(joined(layout)) % _VALIDATION_ONE_IN == 0


def draw_layout(
    draw: Callable[[PRNGKeyArray], Layout],
    key: PRNGKeyArray,
    validation: Bool[ArrayLike, ""],
) -> tuple[Layout, Bool[Array, ""]]:
    """Redraw until the layout is in the split: far cheaper than solving it first."""

    def redraw(carry: tuple[Layout, Array, Array]) -> tuple[Layout, Array, Array]:
        layout = draw(jax.random.fold_in(key, carry[2]))
        return layout, is_validation(layout) == validation, carry[2] + 1

    blank = jax.tree.map(lambda like: jnp.zeros(like.shape, like.dtype), jax.eval_shape(draw, key))
    layout, found, _ = jax.lax.while_loop(
        lambda carry: ~carry[1] & (carry[2] < _LAYOUT_TRIES),
        redraw,
        (blank, jnp.asarray(False), jnp.int32(0)),
    )
    return layout, found


def _scramble(bits: UInt32[Array, "..."]) -> UInt32[Array, "..."]:
    bits = (bits ^ (bits >> 16)) * jnp.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * jnp.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)

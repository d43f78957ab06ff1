"""Maps a function over the used part of padded rows, a chunk at a time, with its gradient."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Int


def chunks_of(items: int, most: int, used: Any) -> tuple[Any, int]:
    """Returns how many chunks `map_used` computes, and their size."""
    if items <= most:
        return 1, items
    size = math.ceil(items / math.ceil(items / most))
    return -(-used // size), size


def map_used(
    function: Callable[[Any, Any, Any], Any],
    weights: Any,
    inputs: Any,
    fixed: Any,
    used: Int[ArrayLike, ""],
    most: int,
) -> Any:
    """Returns `function(weights, inputs, fixed)`, whose arrays all lead with [row, item].

    It takes up to `most` items at a time, and stops after the first `used`. Only one chunk's
    activations are ever in memory, since the backward pass computes each again.

    Gradients reach `weights` and `inputs`. Nothing else that `function` reads may need one.
    """
    items = jax.tree.leaves((inputs, fixed))[0].shape[1]
    if items <= most:
        return function(weights, inputs, fixed)
    count, size = chunks_of(items, most, items)
    function = jax.jit(function)  # So that it is traced once for all its uses.

    def padded(leaf: Array) -> Array:
        return jnp.pad(leaf, [(0, 0), (0, count * size - items)] + [(0, 0)] * (leaf.ndim - 2))

    def chunk(tree: Any, number: Array | int) -> Any:
        return jax.tree.map(lambda a: jax.lax.dynamic_slice_in_dim(a, number * size, size, 1), tree)

    def with_chunk(tree: Any, part: Any, number: Array) -> Any:
        def put(whole: Array, new: Array) -> Array:
            return jax.lax.dynamic_update_slice_in_dim(whole, new, number * size, 1)

        return jax.tree.map(put, tree, part)

    def forward(weights: Any, inputs: Any, fixed: Any, chunks: Array) -> tuple[Any, Any]:
        def step(number: Array, outputs: Any) -> Any:
            return with_chunk(outputs, function(weights, *chunk((inputs, fixed), number)), number)

        like = jax.eval_shape(lambda: function(weights, *chunk((inputs, fixed), 0)))
        blank = jax.tree.map(
            lambda a: jnp.zeros((a.shape[0], count * size, *a.shape[2:]), a.dtype), like
        )
        return jax.lax.fori_loop(0, chunks, step, blank), (weights, inputs, fixed, chunks)

    def backward(saved: Any, d_outputs: Any) -> tuple[Any, Any, None, None]:
        weights, inputs, fixed, chunks = saved

        def step(number: Array, so_far: tuple[Any, Any]) -> tuple[Any, Any]:
            own, given, d_own = chunk((inputs, fixed, d_outputs), number)
            d_weights, d_inputs = jax.vjp(lambda *a: function(*a, given), weights, own)[1](d_own)
            return optax.tree.add(so_far[0], d_weights), with_chunk(so_far[1], d_inputs, number)

        start = optax.tree.zeros_like((weights, inputs))
        d_weights, d_inputs = jax.lax.fori_loop(0, chunks, step, start)
        return d_weights, d_inputs, None, None

    # JAX cannot differentiate a loop whose length depends on the data.
    mapped = jax.custom_vjp(lambda *arguments: forward(*arguments)[0])
    mapped.defvjp(forward, backward)
    outputs = mapped(
        weights, *jax.tree.map(padded, (inputs, fixed)), chunks_of(items, most, used)[0]
    )
    return jax.tree.map(lambda leaf: leaf[:, :items], outputs)

"""Runs a stack of layers: one after another, or as a loop that is compiled once."""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from vagen_jax.models.config import ModelConfig, is_matrix
from vagen_jax.models.layers.attention import KEPT
from vagen_jax.models.parallel.axes import by_batch
from vagen_jax.models.parameters import map_named

Activations = Float[Array, "batch time width"]
_SAVE_MATMULS = jax.checkpoint_policies.save_from_both_policies(
    jax.checkpoint_policies.dots_with_no_batch_dims_saveable,
    jax.checkpoint_policies.save_only_these_names(KEPT),
)
_CUDNN_ATTENTION = "dot_product_attention_fwd_wrapper"  # JAX gives no way to name its outputs.


def _is_kept(primitive: Any, *inputs: Any, **params: Any) -> bool:
    """Tells whether `light_remat` keeps an operation's results for the backward pass."""
    return primitive.name == _CUDNN_ATTENTION or _SAVE_MATMULS(primitive, *inputs, **params)


def run_layers(
    call: Callable[[Any, Activations, Any], tuple[Activations, Any]],
    layers: Sequence[nnx.Module],
    x: Activations,
    inputs: Sequence[Any],
    config: ModelConfig,
    may_scan: bool = True,
    period: int = 1,
) -> tuple[Activations, list[Any]]:
    """Runs layers in order, with the config's gradient checkpointing and `scan_layers`.

    `call(layer, x, its_input)` returns the next `x` and an output, and the outputs are returned
    with the last `x`. Layers that are `period` apart are alike, so a scan takes that many at a
    time.
    """

    def step(x: Activations, given: tuple[Any, Any]) -> tuple[Activations, Any]:
        return call(given[0], by_batch(x, config.mesh), given[1])

    def narrowed(name: str, weight: Array) -> Array:
        return weight.astype(config.dtype) if is_matrix(name) and weight.itemsize > 1 else weight

    kept = None if config.remat else _is_kept
    run = jax.checkpoint(step, policy=kept) if config.remat or config.light_remat else step

    def in_turn(x: Activations, group: Sequence[tuple[Any, Any]]) -> tuple[Activations, list[Any]]:
        outputs = []
        for given in group:
            x, output = run(x, given)
            outputs.append(output)
        return x, outputs

    pairs, trips = list(zip(layers, inputs, strict=True)), len(layers) // period
    if not config.loops_over_layers or not may_scan or trips < 2:
        return in_turn(x, pairs)
    # Narrowed first, as the layer would: the copy is smaller, and so is what FSDP gathers.
    looped = [(map_named(narrowed, layer), given) for layer, given in pairs[: trips * period]]
    groups = (looped[first : first + period] for first in range(0, len(looped), period))
    x, stacked = jax.lax.scan(in_turn, x, jax.tree.map(lambda *leaves: jnp.stack(leaves), *groups))
    leaves, structure = jax.tree.flatten(stacked)
    parts = [jnp.unstack(leaf) for leaf in leaves]
    by_trip = (jax.tree.unflatten(structure, [part[n] for part in parts]) for n in range(trips))
    x, left_over = in_turn(x, pairs[len(looped) :])
    return x, [*chain.from_iterable(by_trip), *left_over]


def run_blocks(
    blocks: Sequence[nnx.Module], x: Activations, config: ModelConfig, *shared: Any
) -> Activations:
    """Runs layers that all take the same further arguments and return only the next `x`."""

    def call(block: Any, x: Activations, _: None) -> tuple[Activations, None]:
        return block(x, *shared), None

    return run_layers(call, blocks, x, [None] * len(blocks), config)[0]

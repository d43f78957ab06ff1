"""Grouped-query attention, and the keys and values that it keeps."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Array, ArrayLike, Bool, Float

from vagen_jax.models.layers.precision import matmul_precision

MASKED_SCORE = -1e30  # The score of a key that a query may not see.
KEPT = "kept"  # Names the results that `light_remat` keeps, besides those of plain products.


class KeyValues(NamedTuple):
    """One attention layer's keys and values for some tokens, with no spare room.

    Slots come last, so that the backward pass never transposes a matrix of scores.
    """

    keys: Float[Array, "batch kv_head size slot"]
    values: Float[Array, "batch kv_head size slot"]

    @classmethod
    def of(
        cls,
        keys: Float[Array, "batch time kv_head size"],
        values: Float[Array, "batch time kv_head size"],
    ) -> "KeyValues":
        """Makes one from keys and values in the layout that the projections give."""
        return cls(jnp.moveaxis(keys, 1, -1), jnp.moveaxis(values, 1, -1))

    @property
    def slots(self) -> int:
        return self.keys.shape[-1]


def attend(
    queries: Float[Array, "batch time head size"],
    memory: KeyValues,
    visible: Bool[ArrayLike, "#batch time slot"] | None,
) -> Float[Array, "batch time head*size"]:
    """Computes grouped-query attention with XLA. Without `visible`, every key is seen."""
    batch, time, heads, size = queries.shape
    kv_heads = memory.keys.shape[1]
    grouped = (queries * size**-0.5).reshape(batch, time, kv_heads, -1, size)
    mixed = _mix(grouped.transpose(0, 2, 3, 1, 4), memory, visible)
    return mixed.transpose(0, 3, 1, 2, 4).reshape(batch, time, heads * size)


@jax.custom_vjp
def _mix(
    queries: Float[Array, "batch kv_head group time size"],
    memory: KeyValues,
    visible: Bool[ArrayLike, "#batch time slot"] | None,
) -> Float[Array, "batch kv_head group time size"]:
    """Computes softmax attention, with a gradient that never transposes the large scores."""
    return _mix_forward(queries, memory, visible)[0]


_Saved = tuple[Array, KeyValues, Array, Array, Array]


def wide_einsum(axes: str, left: Array, right: Array) -> Array:
    """Multiplies two arrays with all their bits, and sums in float32."""
    with matmul_precision(left.dtype):
        return jnp.einsum(axes, left, right, preferred_element_type=jnp.float32)


def _mix_forward(
    queries: Array, memory: KeyValues, visible: ArrayLike | None
) -> tuple[Array, _Saved]:
    scores = wide_einsum("bkgtd,bkds->bkgts", queries, memory.keys)
    if visible is not None:
        scores = jnp.where(jnp.asarray(visible)[:, None, None], scores, MASKED_SCORE)
    weights = jnp.exp(scores - checkpoint_name(scores.max(-1, keepdims=True), KEPT))
    total, weights = weights.sum(-1, keepdims=True), weights.astype(queries.dtype)
    mixed = wide_einsum("bkgts,bkds->bkgtd", weights, memory.values) / total
    total, mixed = checkpoint_name((total, mixed), KEPT)
    return mixed.astype(queries.dtype), (queries, memory, weights, total, mixed)


def _mix_backward(saved: _Saved, d_mixed: Array) -> tuple[Array, KeyValues, None]:
    queries, memory, weights, total, mixed = saved
    dtype, scaled = queries.dtype, (d_mixed / total).astype(queries.dtype)
    d_weights = wide_einsum("bkgtd,bkds->bkgts", scaled, memory.values)
    d_scores = (weights * (d_weights - (scaled * mixed).sum(-1, keepdims=True))).astype(dtype)
    d_queries = wide_einsum("bkgts,bkds->bkgtd", d_scores, memory.keys)

    def over_queries(small: Array, large: Array) -> Array:
        small, large = jax.lax.collapse(small, 2, 4), jax.lax.collapse(large, 2, 4)
        with matmul_precision(dtype):
            return jnp.matmul(jax.lax.optimization_barrier(small.swapaxes(2, 3)), large)

    d_memory = KeyValues(over_queries(queries, d_scores), over_queries(scaled, weights))
    return d_queries.astype(dtype), d_memory, None


_mix.defvjp(_mix_forward, _mix_backward)

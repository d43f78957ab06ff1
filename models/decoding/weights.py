"""The copy of the weights that a rollout prepares once, so that no token has to rearrange them.

Adapters are merged, matrices are narrowed and gathered, and those that read the same input are
joined, so that one product gives queries, keys and values, and another gives gate and up.
Matrices in int8 are only gathered.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Float

from vagen_jax.models.config import is_matrix, is_of_experts
from vagen_jax.models.decoder import DecoderLayer
from vagen_jax.models.layers.basic import GatedMLP
from vagen_jax.models.layers.int8 import Int8Linear
from vagen_jax.models.layers.lora import AdaptedLinear
from vagen_jax.models.parameters import map_named
from vagen_jax.models.policy import Policy
from vagen_jax.models.sharding import cached_heads, gathered


class Dense(nnx.Module):
    """A linear layer whose arrays already have the compute dtype."""

    def __init__(
        self, kernel: Float[Array, "inputs outputs"], bias: Float[Array, " outputs"] | None
    ) -> None:
        self.kernel, self.bias = nnx.data(kernel), nnx.data(bias)

    def __call__(self, x: Float[Array, "... inputs"]) -> Float[Array, "... outputs"]:
        return x @ self.kernel if self.bias is None else x @ self.kernel + self.bias


class FusedLinear(nnx.Module):
    """Several linear layers as one product, which returns each layer's output.

    The columns are ordered by tensor-parallel shard, so that splitting the result sends nothing.
    """

    def __init__(self, parts: Sequence[Dense], mesh: Mesh) -> None:
        self.shards = shards = mesh.shape["tp"]
        self.ends = tuple(accumulate(part.kernel.shape[1] // shards for part in parts))

        def join(*arrays: Array) -> Array:
            leading = arrays[0].shape[:-1]
            joined = jnp.concatenate([a.reshape(*leading, shards, -1) for a in arrays], axis=-1)
            where = NamedSharding(mesh, PartitionSpec(*[None] * len(leading), "tp"))
            return jax.lax.with_sharding_constraint(joined.reshape(*leading, -1), where)

        self.linear = jax.tree.map(join, *parts)

    def __call__(self, x: Float[Array, "... inputs"]) -> list[Float[Array, "... _"]]:
        by_shard = self.linear(x).reshape(*x.shape[:-1], self.shards, -1)
        parts = jnp.split(by_shard, self.ends[:-1], axis=-1)
        return [part.reshape(*x.shape[:-1], -1) for part in parts]


class _FusedMLP(nnx.Module):
    """A gated MLP whose gate and up projections are one `FusedLinear`."""

    def __init__(
        self, gate_up_proj: FusedLinear, down_proj: Dense, activation: Callable[[Array], Array]
    ) -> None:
        self.gate_up_proj, self.down_proj, self.activation = gate_up_proj, down_proj, activation

    def __call__(self, x: Float[Array, "... width"]) -> Float[Array, "... width"]:
        gate, up = self.gate_up_proj(x)
        return self.down_proj(self.activation(gate) * up)


def for_decoding(policy: Policy, mesh: Mesh) -> Policy:
    """Returns a policy that computes the same and cannot be trained. It shares the vision tower."""
    config = policy.config

    def prepared(name: str, node: Any) -> Any:
        if isinstance(node, Int8Linear):
            return map_named(lambda own, leaf: prepared(f"{name}.{own}", leaf), node)
        if not isinstance(node, nnx.Linear):
            if not is_decoded_with(name):
                return node
            return gathered(
                name, node if node.itemsize == 1 else node.astype(config.dtype), config, mesh
            )
        kernel = node.merged() if isinstance(node, AdaptedLinear) else node.kernel[...]
        bias = None if node.bias is None else node.bias[...].astype(config.dtype)
        return Dense(gathered(f"{name}.kernel", kernel.astype(config.dtype), config, mesh), bias)

    copy = map_named(lambda name, leaf: leaf, policy)
    copy.decoder = map_named(prepared, policy.decoder, lambda node: isinstance(node, nnx.Linear))
    if not config.decoder.tied_head:
        copy.lm_head = map_named(lambda name, leaf: prepared(f"lm_head.{name}", leaf), copy.lm_head)
    for layer in () if config.int8 else copy.decoder.layers:
        _fuse(layer, mesh)
    copy.config = replace(config, gathered=True)
    return copy


def is_decoded_with(name: str) -> bool:
    """Returns whether decoding's copy holds this parameter in a form of its own."""
    return (is_matrix(name) or is_of_experts(name)) and not name.startswith("visual.")


def _fuse(layer: DecoderLayer, mesh: Mesh) -> None:
    """Joins a layer's gate and up projections, and its query, key and value ones, in place."""
    if isinstance(layer.mlp, GatedMLP):
        layer.mlp = _fused_mlp(layer.mlp, mesh)  # type: ignore[assignment]
    if layer.is_recurrent:
        return
    attention: Any = layer.self_attn
    text = attention.model.decoder

    def for_every_shard(array: Array) -> Array:
        heads = array.reshape(*array.shape[:-1], text.kv_heads, -1)
        copies = cached_heads(attention.model, mesh) // text.kv_heads
        return jnp.repeat(heads, copies, axis=-2).reshape(*array.shape[:-1], -1)

    keys, values = jax.tree.map(for_every_shard, (attention.k_proj, attention.v_proj))
    attention.qkv_proj = nnx.data(FusedLinear([attention.q_proj, keys, values], mesh))
    del attention.q_proj, attention.k_proj, attention.v_proj


def _fused_mlp(mlp: Any, mesh: Mesh) -> _FusedMLP:
    if mlp.fused:
        gate = jax.tree.map(lambda array: jnp.split(array, 2, -1)[0], mlp.gate_up_proj)
        up = jax.tree.map(lambda array: jnp.split(array, 2, -1)[1], mlp.gate_up_proj)
    else:
        gate, up = mlp.gate_proj, mlp.up_proj
    return _FusedMLP(FusedLinear([gate, up], mesh), mlp.down_proj, mlp.activation)

"""The one table that says how each array is spread over the mesh."""

import math
import re
from dataclasses import replace
from typing import Any

import jax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from vagen_jax.errors import InputError
from vagen_jax.models.attention import LayerCache
from vagen_jax.models.axes import BATCH
from vagen_jax.models.config import ModelConfig, is_matrix
from vagen_jax.models.decoder import Cache, DecodingCache
from vagen_jax.models.decoding_cache import GrowingCache
from vagen_jax.models.delta_net import GrowingRecurrence, Recurrence
from vagen_jax.models.parameters import map_named, named_leaves
from vagen_jax.models.policy import Policy, abstract_policy

# The first match wins, and what matches nothing is replicated. "kv" stands for `tp` unless there
# are too few KV heads to go round. Optimiser moments carry their parameter's name, so they follow.
_TABLE: tuple[tuple[str, tuple[str | None, ...]], ...] = (
    (r"embed_tokens\.embedding", ("tp", "fsdp")),
    (r"(k|v)_proj\.kernel", ("fsdp", "kv")),
    (r"(k|v)_proj\.bias", ("kv",)),
    (r"(q_proj|gate_proj|up_proj|fc1|lm_head|merger\.expand)\.kernel", ("fsdp", "tp")),
    (r"in_proj_(qkv|z)\.kernel", ("fsdp", "tp")),
    (r"(q_proj|gate_proj|up_proj|fc1|merger\.expand)\.bias", ("tp",)),
    (r"(o_proj|out_proj|down_proj|fc2|attn\.proj|merger(\.project)?)\.kernel", ("tp", "fsdp")),
    (r"attn\.qkv\.kernel|lora_a", ("fsdp", None)),
    (r"lora_b", (None, "fsdp")),
    (r"merger\.downsample", (None, None, None, "fsdp")),
)


def batch_sharding(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec(BATCH))


def replicated(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec())


def empty_cache(
    prefix: Cache, batch: int, slots: int, config: ModelConfig, mesh: Mesh
) -> DecodingCache:
    def with_room(layer: LayerCache | Recurrence) -> GrowingCache | GrowingRecurrence:
        if isinstance(layer, Recurrence):
            return GrowingRecurrence(layer, layer.for_rows(batch))
        return GrowingCache.after(layer, batch, slots)

    return spread_cache(tuple(map(with_room, prefix)), config, mesh)


def spread_cache(cache: DecodingCache, config: ModelConfig, mesh: Mesh) -> DecodingCache:
    batch = max(map(len, jax.tree.leaves(cache)))
    second_axis = {"recent": None, "state": "tp"}

    def spread(name: str, array: jax.Array) -> jax.Array:
        heads = second_axis.get(name.rpartition(".")[2], _kv_axis(config, mesh.shape["tp"]))
        spec = PartitionSpec(BATCH if len(array) == batch else None, heads)
        return jax.lax.with_sharding_constraint(array, NamedSharding(mesh, spec))

    return map_named(spread, cache)


def weight_shardings(tree: Any, config: ModelConfig, mesh: Mesh) -> Any:
    """Shardings for a policy, or for anything that holds trees shaped like one."""
    tp = mesh.shape["tp"]
    return map_named(lambda name, _: NamedSharding(mesh, _spec(name, config, tp)), tree)


def placed(tree: Any, config: ModelConfig, mesh: Mesh) -> Any:
    """The same tree's shapes, each with its sharding."""
    return jax.tree.map(
        lambda array, where: jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=where),
        tree,
        weight_shardings(tree, config, mesh),
    )


def for_decoding(policy: Policy, mesh: Mesh) -> Policy:
    """Narrowed and gathered once, since otherwise every token would do both. Not the tower."""
    config = policy.config

    def whole(name: str, weight: jax.Array) -> jax.Array:
        if not is_decoded_with(name):
            return weight
        narrow = weight.astype(config.dtype)
        # Pinned on both sides, so that it is the narrow copy which travels.
        for spec in (_spec(name, config, mesh.shape["tp"]), decoding_spec(name, config, mesh)):
            narrow = jax.lax.with_sharding_constraint(narrow, NamedSharding(mesh, spec))
        return narrow

    if mesh.shape["fsdp"] == 1 and config.dtype == "float32":
        return policy
    copy = map_named(whole, policy)
    copy.config = replace(config, gathered=True)
    return copy


def is_decoded_with(name: str) -> bool:
    return is_matrix(name) and not name.startswith("visual.")


def decoding_spec(name: str, config: ModelConfig, mesh: Mesh) -> PartitionSpec:
    return PartitionSpec(
        *(None if a == "fsdp" else a for a in _spec(name, config, mesh.shape["tp"]))
    )


def check_mesh_divides(config: ModelConfig, fsdp: int, tp: int, keys: str = "mesh") -> None:
    """`keys` is the group of config keys that an error names."""
    heads, kv_heads, sizes = config.decoder.heads, config.decoder.kv_heads, {"fsdp": fsdp, "tp": tp}
    if heads % tp or (kv_heads % tp and tp < kv_heads):
        raise InputError(
            f"{keys}.tp={tp} does not divide the model's {heads} attention heads and "
            f"{kv_heads} KV heads"
        )
    if (recurrent := config.decoder.delta_net) and recurrent.value_heads % tp:
        raise InputError(
            f"{keys}.tp={tp} does not divide the model's {recurrent.value_heads} DeltaNet heads"
        )
    for name, array in named_leaves(abstract_policy(config)).items():
        for size, axis in zip(array.shape, _spec(name, config, tp), strict=False):
            if axis is not None and size % sizes[axis]:
                raise InputError(
                    f"{keys}.{axis}={sizes[axis]} does not divide the model: {name} has shape "
                    f"{array.shape}"
                )


def widest_fsdp(config: ModelConfig, devices: int) -> int:
    """The most shards, among the divisors of `devices`, that the model's shapes allow."""
    sizes = (
        size
        for name, array in named_leaves(abstract_policy(config)).items()
        for size, axis in zip(array.shape, _spec(name, config, 1), strict=False)
        if axis == "fsdp"
    )
    return math.gcd(devices, *sizes)


def _kv_axis(config: ModelConfig, tp: int) -> str | None:
    return None if tp > config.decoder.kv_heads else "tp"


def _spec(name: str, config: ModelConfig, tp: int) -> PartitionSpec:
    for pattern, axes in _TABLE:
        if re.search(f"({pattern})$", name):
            return PartitionSpec(*(_kv_axis(config, tp) if a == "kv" else a for a in axes))
    return PartitionSpec()

"""The rules for sharding parameters and decoding caches over the mesh."""

import math
import re
from itertools import starmap
from typing import Any

import jax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from vagen_jax.errors import InputError
from vagen_jax.models.config import ModelConfig
from vagen_jax.models.decoder import Cache, DecodingCache
from vagen_jax.models.decoding import kernel_cache
from vagen_jax.models.decoding.cache import KVCache
from vagen_jax.models.decoding.window_cache import WindowCache
from vagen_jax.models.delta_net import RecurrentCache, RecurrentState
from vagen_jax.models.layers.attention import KeyValues
from vagen_jax.models.parallel.axes import BATCH, EXPERT_CHANNELS
from vagen_jax.models.parameters import map_named, named_leaves
from vagen_jax.models.policy import abstract_policy

# The first match wins, and what matches nothing is replicated. "kv" stands for `tp` unless there
# are too few KV heads to go round, and "tower" unless it does not divide the tower's MLP, as 8 does
# not divide Qwen2.5-VL's 3,420. Optimiser moments carry their parameter's name, so they follow.
_PARTITION_RULES: tuple[tuple[str, tuple[Any, ...]], ...] = (
    (r"experts\.gate_up_proj", (None, None, None, EXPERT_CHANNELS)),
    (r"experts\.down_proj", (None, EXPERT_CHANNELS, None)),
    (r"embed_tokens\.embedding", ("tp", "fsdp")),
    (r"visual\..*mlp\.(gate_proj|up_proj|fc1)\.kernel", ("fsdp", "tower")),
    (r"visual\..*mlp\.(gate_proj|up_proj|fc1)\.bias", ("tower",)),
    (r"visual\..*mlp\.(down_proj|fc2)\.kernel", ("tower", "fsdp")),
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
    """Returns the sharding that splits an array's first axis over the data and FSDP axes."""
    return NamedSharding(mesh, PartitionSpec(BATCH))


def replicated(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec())


def empty_cache(
    prefix: Cache, batch: int, slots: int, config: ModelConfig, mesh: Mesh, has_owners: bool = False
) -> DecodingCache:
    """Makes a cache in which each row can add `slots` tokens to the prefix.

    If a row `has_owners`, and so several conversations, even a sliding layer keeps all its tokens.
    """
    copies = cached_heads(config, mesh) // config.decoder.kv_heads

    window = None if has_owners else config.decoder.window

    def with_room(index: int, layer: KeyValues | RecurrentState) -> KVCache | RecurrentCache:
        if isinstance(layer, RecurrentState):
            return RecurrentCache(layer, layer.for_rows(batch))
        repeated = jax.tree.map(lambda part: part.repeat(copies, axis=1), layer)
        if window is not None and index in window.layers:
            return WindowCache.of_window(repeated, batch, slots, window.size)
        if kernel_cache.is_used_by(config):
            return kernel_cache.KernelKVCache.after(repeated, batch, slots, config=config)
        return KVCache.after(repeated, batch, slots)

    return shard_cache(tuple(starmap(with_room, enumerate(prefix))), mesh)


def cached_heads(config: ModelConfig, mesh: Mesh) -> int:
    """Counts a decoding cache's KV heads. They are repeated if there are too few to go round."""
    return math.lcm(config.decoder.kv_heads, mesh.shape["tp"])


def shard_cache(cache: DecodingCache, mesh: Mesh) -> DecodingCache:
    """Constrains a decoding cache to be sharded by row, and by head over the `tp` axis."""
    batch = max(map(len, jax.tree.leaves(cache)))

    def spread(layer: KVCache | RecurrentCache) -> Any:
        heads = (None, "tp") if isinstance(layer, kernel_cache.KernelKVCache) else ("tp",)

        def constrain(name: str, array: jax.Array) -> jax.Array:
            rows = BATCH if len(array) == batch else None
            spec = PartitionSpec(rows) if name.endswith("recent") else PartitionSpec(rows, *heads)
            return jax.lax.with_sharding_constraint(array, NamedSharding(mesh, spec))

        return map_named(constrain, layer)

    return tuple(map(spread, cache))


def weight_shardings(tree: Any, config: ModelConfig, mesh: Mesh) -> Any:
    """Returns the shardings of a policy, or of anything that holds trees shaped like one."""
    tp = mesh.shape["tp"]
    return map_named(lambda name, _: NamedSharding(mesh, _spec(name, config, tp)), tree)


def placed(tree: Any, config: ModelConfig, mesh: Mesh) -> Any:
    """Returns the tree's shapes and dtypes, each with its sharding."""
    return jax.tree.map(
        lambda array, where: jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=where),
        tree,
        weight_shardings(tree, config, mesh),
    )


def gathered(name: str, weight: jax.Array, config: ModelConfig, mesh: Mesh) -> jax.Array:
    """Undoes FSDP for one weight. It is pinned on both sides, so that it travels as it is."""
    for spec in (_spec(name, config, mesh.shape["tp"]), decoding_spec(name, config, mesh)):
        weight = jax.lax.with_sharding_constraint(weight, NamedSharding(mesh, spec))
    return weight


def decoding_spec(name: str, config: ModelConfig, mesh: Mesh) -> PartitionSpec:
    """Returns a weight's partition spec in decoding's copy, which FSDP does not divide."""
    return PartitionSpec(
        *(None if a == "fsdp" else a for a in _spec(name, config, mesh.shape["tp"]))
    )


def check_mesh_divides(config: ModelConfig, fsdp: int, tp: int, keys: str = "mesh") -> None:
    """Raises an `InputError` unless `fsdp` and `tp` divide the model's heads and matrices.

    `keys` is the group of config keys that the error names.
    """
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
            if size % math.prod(sizes[each] for each in _names(axis)):
                asked = " x ".join(f"{keys}.{each}={sizes[each]}" for each in _names(axis))
                raise InputError(
                    f"{asked} does not divide the model: {name} has shape {array.shape}"
                )


def max_fsdp_shards(config: ModelConfig, devices: int) -> int:
    """Returns the most FSDP shards, among the divisors of `devices`, that the shapes allow."""
    sizes = (
        size
        for name, array in named_leaves(abstract_policy(config)).items()
        for size, axis in zip(array.shape, _spec(name, config, 1), strict=False)
        if "fsdp" in _names(axis)
    )
    return math.gcd(devices, *sizes)


def _names(axis: str | tuple[str, ...] | None) -> tuple[str, ...]:
    return (axis,) if isinstance(axis, str) else axis or ()


def _spec(name: str, config: ModelConfig, tp: int) -> PartitionSpec:
    shared_out = {
        "kv": tp <= config.decoder.kv_heads,
        "tower": config.vision is not None and config.vision.mlp_width % tp == 0,
    }
    meaning = {axis: "tp" if is_shared else None for axis, is_shared in shared_out.items()}
    for pattern, axes in _PARTITION_RULES:
        if re.search(f"({pattern})$", name):
            return PartitionSpec(*(meaning.get(axis, axis) if axis else None for axis in axes))
    return PartitionSpec()

"""The mesh, and the one table that says how each array is spread over it."""

import math
import re
from collections.abc import Sequence
from typing import Any

import jax
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from vagen_jax.errors import InputError
from vagen_jax.models.attention import Cache
from vagen_jax.models.config import ModelConfig
from vagen_jax.models.parameters import map_named, named_leaves
from vagen_jax.models.policy import abstract_policy

AXES = ("data", "fsdp", "tp")
BATCH = ("data", "fsdp")

# The first match wins, and what matches nothing is replicated. "kv" stands for `tp` unless there
# are too few KV heads to go round. Optimiser moments carry their parameter's name, so they follow.
_TABLE: tuple[tuple[str, tuple[str | None, ...]], ...] = (
    (r"embed_tokens\.embedding", ("tp", "fsdp")),
    (r"(k|v)_proj\.kernel", ("fsdp", "kv")),
    (r"(k|v)_proj\.bias", ("kv",)),
    (r"(q_proj|gate_proj|up_proj|fc1|lm_head|merger\.expand)\.kernel", ("fsdp", "tp")),
    (r"(q_proj|gate_proj|up_proj|fc1|merger\.expand)\.bias", ("tp",)),
    (r"(o_proj|out_proj|down_proj|fc2|attn\.proj|merger(\.project)?)\.kernel", ("tp", "fsdp")),
    (r"attn\.qkv\.kernel|lora_a", ("fsdp", None)),
    (r"lora_b", (None, "fsdp")),
)


def make_mesh(
    data: int = 1, fsdp: int = 1, tp: int = 1, devices: Sequence[jax.Device] | None = None
) -> Mesh:
    """A mesh over the first of `devices`, or of all."""
    devices, shape = devices or jax.devices(), (data, fsdp, tp)
    if math.prod(shape) > len(devices):
        raise InputError(
            f"mesh.data x mesh.fsdp x mesh.tp = {' x '.join(map(str, shape))} needs "
            f"{math.prod(shape)} devices, but JAX sees {len(devices)} "
            "(on a CPU, JAX_NUM_CPU_DEVICES=8 simulates eight)"
        )
    auto = (AxisType.Auto,) * len(AXES)
    return jax.make_mesh(shape, AXES, auto, devices=devices[: math.prod(shape)])


def batch_shards(mesh: Mesh) -> int:
    return math.prod(mesh.shape[axis] for axis in BATCH)


def batch_sharding(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec(BATCH))


def replicated(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec())


def constrain_cache(cache: Cache, config: ModelConfig, mesh: Mesh) -> Cache:
    spec = PartitionSpec(BATCH, _kv_axis(config, mesh.shape["tp"]))
    return jax.lax.with_sharding_constraint(cache, NamedSharding(mesh, spec))


def weight_shardings(tree: Any, config: ModelConfig, mesh: Mesh) -> Any:
    """Shardings for a policy, or for anything that holds trees shaped like one."""
    tp = mesh.shape["tp"]
    return map_named(lambda name, _: NamedSharding(mesh, _spec(name, config, tp)), tree)


def check_mesh_divides(config: ModelConfig, fsdp: int, tp: int, keys: str = "mesh") -> None:
    """`keys` is the group of config keys that an error names."""
    heads, kv_heads, sizes = config.decoder.heads, config.decoder.kv_heads, {"fsdp": fsdp, "tp": tp}
    if heads % tp or (kv_heads % tp and tp < kv_heads):
        raise InputError(
            f"{keys}.tp={tp} does not divide the model's {heads} attention heads and "
            f"{kv_heads} KV heads"
        )
    for name, array in named_leaves(abstract_policy(config)).items():
        for size, axis in zip(array.shape, _spec(name, config, tp), strict=False):
            if axis is not None and size % sizes[axis]:
                raise InputError(
                    f"{keys}.{axis}={sizes[axis]} does not divide the model: {name} has shape "
                    f"{array.shape}"
                )


def _kv_axis(config: ModelConfig, tp: int) -> str | None:
    return None if tp > config.decoder.kv_heads else "tp"


def _spec(name: str, config: ModelConfig, tp: int) -> PartitionSpec:
    for pattern, axes in _TABLE:
        if re.search(f"({pattern})$", name):
            return PartitionSpec(*(_kv_axis(config, tp) if a == "kv" else a for a in axes))
    return PartitionSpec()

"""The names of the mesh's axes, and sharding constraints for activations."""

import math
from typing import Any

import jax
from jax.sharding import AbstractMesh, Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Float

AXES = ("data", "fsdp", "tp")
BATCH = ("data", "fsdp")
EXPERT_CHANNELS = ("fsdp", "tp")


def batch_shards(mesh: Mesh | AbstractMesh) -> int:
    """Returns the number of parts that the mesh splits a batch into."""
    return math.prod(mesh.shape[axis] for axis in BATCH)


def describe_mesh(mesh: Mesh) -> str:
    """Describes a mesh for the log, as in "data 1, fsdp 4, tp 2"."""
    return ", ".join(f"{axis} {size}" for axis, size in mesh.shape.items())


def shard_embeddings(x: Float[Array, "batch time width"], mesh: AbstractMesh | None) -> Array:
    """Shards freshly looked-up embeddings by batch. Done in one step, XLA would replicate them."""
    if mesh is None or mesh.shape["fsdp"] == 1 or len(x) % batch_shards(mesh):
        return x
    spec = PartitionSpec("data", None, "fsdp")
    return by_batch(jax.lax.with_sharding_constraint(x, NamedSharding(mesh, spec)), mesh)


def by_batch(x: Float[Array, "batch ..."], mesh: AbstractMesh | None) -> Float[Array, "batch ..."]:
    """Shards activations by batch. Left alone, XLA may shard them as the weights are."""
    if mesh is None or mesh.size == 1 or len(x) % batch_shards(mesh):
        return x
    return jax.lax.with_sharding_constraint(x, NamedSharding(mesh, PartitionSpec(BATCH)))


def by_head(tree: Any, mesh: AbstractMesh | None) -> Any:
    """Shards arrays by their first two axes, batch and head. A shared prefix has a single row."""
    if mesh is None or mesh.size == 1:
        return tree

    def spread(array: Array) -> Array:
        spec = PartitionSpec(None if len(array) % batch_shards(mesh) else BATCH, "tp")
        return jax.lax.with_sharding_constraint(array, NamedSharding(mesh, spec))

    return jax.tree.map(spread, tree)

"""A policy's first weights, put on the mesh one array at a time."""

import math
import zlib
from collections.abc import Callable

import jax
import numpy as np
from jax.sharding import Mesh, Sharding

from vagen_jax.models.config import ModelConfig, is_added
from vagen_jax.models.loading.weight_files import WeightFiles
from vagen_jax.models.parameters import map_named, named_leaves
from vagen_jax.models.policy import Policy, abstract_policy
from vagen_jax.models.sharding import weight_shardings
from vagen_jax.runtime import hosts

_EMBEDDING_STD = 0.3
_KERNEL_GAIN = 0.7


def random_policy(config: ModelConfig, mesh: Mesh, seed: int) -> Policy:
    """Drawn on the host, so that they need no compilation and no mesh changes them."""
    return assemble(config, mesh, lambda name, like: _draw(name, like, seed))


def pretrained_policy(config: ModelConfig, mesh: Mesh, seed: int, files: WeightFiles) -> Policy:
    """With new adapters and a new value head, which leave its outputs as they were."""
    return assemble(
        config,
        mesh,
        lambda name, like: _draw(name, like, seed) if is_added(name) else files.read(name, like),
    )


def assemble(
    config: ModelConfig,
    mesh: Mesh,
    supply: Callable[[str, jax.ShapeDtypeStruct], np.ndarray | jax.Array],
) -> Policy:
    shapes = abstract_policy(config)
    shardings = named_leaves(weight_shardings(shapes, config, mesh))
    return map_named(lambda name, like: _place(supply(name, like), shardings[name]), shapes)


def _place(array: np.ndarray | jax.Array, sharding: Sharding) -> jax.Array:
    # Waiting keeps transfers from piling up in host memory.
    return hosts.put(array, sharding).block_until_ready()


def _draw(name: str, like: jax.ShapeDtypeStruct, seed: int) -> np.ndarray:
    if name.endswith(".scale"):
        return np.ones(like.shape, like.dtype)
    # A value head of zeros keeps a new critic's first gradients out of the shared layers.
    if name.endswith(("bias", ".excess", ".lora_b")) or name.startswith("value_head"):
        return np.zeros(like.shape, like.dtype)
    inputs = math.prod(like.shape[:-1])
    std = _EMBEDDING_STD if name.endswith(".embedding") else _KERNEL_GAIN / math.sqrt(inputs)
    generator = np.random.default_rng([seed, zlib.crc32(name.encode())])
    return (std * generator.standard_normal(like.shape, np.float32)).astype(like.dtype, copy=False)

"""A policy's first weights, put on the mesh one array at a time."""

import math
import zlib
from collections.abc import Callable

import jax
import numpy as np
from jax.sharding import Mesh

from vagen_jax.models.config import ModelConfig
from vagen_jax.models.parameters import map_named, named_leaves
from vagen_jax.models.policy import Policy, abstract_policy
from vagen_jax.models.sharding import weight_shardings
from vagen_jax.runtime import hosts

_EMBEDDING_STD = 0.3
_KERNEL_GAIN = 0.7


def assemble(
    config: ModelConfig,
    mesh: Mesh,
    supply: Callable[[str, jax.ShapeDtypeStruct], np.ndarray | jax.Array],
) -> Policy:
    """Builds a policy on the mesh, taking each array in turn from `supply(name, like)`."""
    shapes = abstract_policy(config)
    shardings = named_leaves(weight_shardings(shapes, config, mesh))

    def place(name: str, like: jax.ShapeDtypeStruct) -> jax.Array:
        # Waiting keeps transfers from piling up in host memory.
        return hosts.put(supply(name, like), shardings[name]).block_until_ready()

    return map_named(place, shapes)


def random_weight(name: str, like: jax.ShapeDtypeStruct, seed: int) -> np.ndarray:
    """Draws a parameter's initial value, which depends only on its name, shape and the seed."""
    if name.endswith(".scale"):
        return np.ones(like.shape, like.dtype)
    # A value head of zeros keeps a new critic's first gradients out of the shared layers.
    if name.endswith(("bias", ".excess", ".lora_b")) or name.startswith("value_head"):
        return np.zeros(like.shape, like.dtype)
    inputs = math.prod(like.shape[:-1])
    std = _EMBEDDING_STD if name.endswith(".embedding") else _KERNEL_GAIN / math.sqrt(inputs)
    generator = np.random.default_rng([seed, zlib.crc32(name.encode())])
    return (std * generator.standard_normal(like.shape, np.float32)).astype(like.dtype, copy=False)

"""A policy's first weights, put on the mesh one array at a time."""

import math
import zlib
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from vagen_jax.models.config import ModelConfig, is_of_experts
from vagen_jax.models.layers.int8 import SCALE, quantized
from vagen_jax.models.parameters import Weights, map_named, named_leaves
from vagen_jax.models.policy import Policy, abstract_policy, policy_of
from vagen_jax.models.sharding import weight_shardings
from vagen_jax.runtime import hosts

_EMBEDDING_STD = 0.3
_KERNEL_GAIN = 0.7


def assemble(
    config: ModelConfig,
    mesh: Mesh,
    supply: Callable[[str, jax.ShapeDtypeStruct], np.ndarray | jax.Array],
) -> Policy:
    """Builds a policy on the mesh, taking each array in turn from `supply(name, like)`.

    An int8 matrix is asked for in float32 and quantised, unless it comes as integers.
    """
    shapes, scales = abstract_policy(config), dict[str, Any]()
    shardings = named_leaves(weight_shardings(shapes, config, mesh))

    def place(name: str, like: jax.ShapeDtypeStruct) -> jax.Array:
        asked = like.update(dtype=np.float32) if like.dtype == np.int8 else like
        array = scales.pop(name) if name in scales else supply(name, asked)
        if like.dtype == np.int8 and array.dtype != np.int8:
            array, scales[name + SCALE] = quantized(array)
        # Waiting keeps transfers from piling up in host memory.
        return hosts.put(array, shardings[name]).block_until_ready()

    return map_named(place, shapes)


def in_int8(policy: Policy, mesh: Mesh) -> Policy:
    """Returns a policy with its decoder's layers in int8. It shares all other arrays."""
    config, weights = replace(policy.config, int8=True), named_leaves(policy)
    names = named_leaves(abstract_policy(config)).keys() - weights.keys()
    matrices = {name: weights[name] for name in (each.removesuffix(SCALE) for each in names)}
    return policy_of(config, weights | _quantized_on(mesh, config, matrices))


@partial(jax.jit, static_argnums=(0, 1))
def _quantized_on(mesh: Mesh, config: ModelConfig, matrices: Weights) -> Weights:
    arrays = Weights()
    for name, matrix in matrices.items():
        arrays[name], arrays[name + SCALE] = quantized(matrix)
    return jax.lax.with_sharding_constraint(arrays, weight_shardings(arrays, config, mesh))


def random_weight(name: str, like: jax.ShapeDtypeStruct, seed: int) -> np.ndarray:
    """Draws a parameter's initial value, which depends only on its name, shape and the seed."""
    if name.endswith(".scale"):
        return np.ones(like.shape, like.dtype)
    # A value head of zeros keeps a new critic's first gradients out of the shared layers.
    if name.endswith(("bias", ".excess", ".lora_b")) or name.startswith("value_head"):
        return np.zeros(like.shape, like.dtype)
    inputs = like.shape[1] if is_of_experts(name) else math.prod(like.shape[:-1])
    std = _EMBEDDING_STD if name.endswith(".embedding") else _KERNEL_GAIN / math.sqrt(inputs)
    generator = np.random.default_rng([seed, zlib.crc32(name.encode())])
    return (std * generator.standard_normal(like.shape, np.float32)).astype(like.dtype, copy=False)

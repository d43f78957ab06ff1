"""Random weights, drawn on the host so that they need no compilation and no mesh changes them."""

import math
import zlib

import jax
import numpy as np
from jax.sharding import Mesh

from vagen_jax.models.config import ModelConfig
from vagen_jax.models.parameters import map_named
from vagen_jax.models.policy import Policy
from vagen_jax.models.sharding import abstract_policy, weight_shardings

_EMBEDDING_STD = 0.3
_KERNEL_GAIN = 0.7


def random_policy(config: ModelConfig, mesh: Mesh, seed: int) -> Policy:
    def draw(name: str, array: jax.ShapeDtypeStruct) -> np.ndarray:
        if name.endswith(".scale"):
            return np.ones(array.shape, np.float32)
        # A value head of zeros keeps a new critic's first gradients out of the shared layers.
        if name.endswith(".bias") or name.startswith("value_head"):
            return np.zeros(array.shape, np.float32)
        inputs = math.prod(array.shape[:-1])
        std = _EMBEDDING_STD if name.endswith(".embedding") else _KERNEL_GAIN / math.sqrt(inputs)
        generator = np.random.default_rng([seed, zlib.crc32(name.encode())])
        return std * generator.standard_normal(array.shape, np.float32)

    policy = map_named(draw, abstract_policy(config))
    return jax.device_put(policy, weight_shardings(policy, config, mesh))

"""Hashes of what a player can see, so that equal observations can be found on the device."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, UInt32

from vagen_jax.envs_jax.grid import GridEnv, State


def fingerprint(env: GridEnv, state: State) -> UInt32[Array, "2"]:
    """A sum of one random number for each cell and tile, in 64 bits."""
    tiles = jnp.ravel(env.tiles(state))
    shape = len(tiles), len(env.legend), 2
    table = np.random.default_rng(0).integers(2**32, size=shape, dtype=np.uint32)
    return jnp.asarray(table)[jnp.arange(len(tiles)), tiles].sum(axis=0, dtype=jnp.uint32)

"""Encodes a turn's frames, and skips those that another episode shows too or that none does."""

import jax
import jax.numpy as jnp
from jax.sharding import Mesh
from jaxtyping import Array, Bool, Float, UInt8

from vagen_jax.models.layers.padded_map import map_used
from vagen_jax.models.parallel.axes import batch_shards, by_batch
from vagen_jax.models.policy import Policy


def encode_distinct(
    policy: Policy,
    frames: UInt8[Array, "episode height width 3"],
    is_shown: Bool[Array, " episode"],
    mesh: Mesh,
) -> Float[Array, "episode token feature"]:
    """Returns `policy.encode(frames)` where `is_shown`. No frame leaves its device."""
    vision, shards = policy.config.vision, batch_shards(mesh)
    assert vision is not None
    rows, columns = vision.token_grid(*frames.shape[1:3])
    most = vision.frames_per_chunk(rows * columns, mesh.devices.flat[0].platform)
    # A tower that is sharded would be gathered again for each chunk.
    if len(frames) <= shards * most or mesh.shape["data"] < mesh.size:
        return policy.encode(frames)

    def distinct_first(own: Array, is_shown: Array) -> tuple[Array, Array, Array]:
        first = jax.lax.map(lambda frame: (is_shown & (own == frame).all((1, 2, 3))).argmax(), own)
        is_new = is_shown & (first == jnp.arange(len(own)))
        return own[jnp.argsort(~is_new, stable=True)], (is_new.cumsum() - 1)[first], is_new.sum()

    def encode(_: None, __: None, chunk: Array) -> Array:
        images = policy.encode(by_batch(jax.lax.collapse(chunk, 0, 2), mesh.abstract_mesh))
        return images.reshape(shards, -1, *images.shape[1:])

    by_device = frames.reshape(shards, -1, *frames.shape[1:]), is_shown.reshape(shards, -1)
    ordered, places, counts = jax.vmap(distinct_first)(*by_device)
    images = map_used(encode, None, None, ordered, counts.max(), most)
    return jax.lax.collapse(jax.vmap(lambda own, at: own[at])(images, places), 0, 2)

"""Encodes a turn's frames, and skips those that another episode shows too or that none does."""

import math
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import Mesh
from jaxtyping import Array, Bool, Float, UInt8

from vagen_jax.models.layers.padded_map import map_used
from vagen_jax.models.layers.vision.packs import PackedImages
from vagen_jax.models.parallel.axes import batch_shards, by_batch
from vagen_jax.models.policy import Policy


def encode_distinct(
    policy: Policy,
    frames: UInt8[Array, "episode height width 3"] | PackedImages,
    is_shown: Bool[Array, " episode"],
    mesh: Mesh,
) -> Float[Array, "episode token feature"]:
    """Returns `policy.encode(frames)` where `is_shown`. No frame leaves its device."""
    vision, shards = policy.config.vision, batch_shards(mesh)
    assert vision is not None
    if isinstance(frames, PackedImages):
        tokens = frames.places.shape[1]
    else:
        tokens = math.prod(vision.token_grid(*frames.shape[1:3]))
    most = vision.frames_per_chunk(tokens, mesh.devices.flat[0].platform)
    # A tower that is sharded would be gathered again for each chunk.
    if len(is_shown) <= shards * most or mesh.shape["data"] < mesh.size:
        return policy.encode(frames)

    def distinct_first(own: Any, is_shown: Array) -> tuple[Any, Array, Array]:
        def first_like(frame: Any) -> Array:
            equal = jax.tree.map(lambda a, b: (a == b).all(tuple(range(1, a.ndim))), own, frame)
            return jax.tree.reduce(jnp.logical_and, equal, is_shown).argmax()

        first = jax.lax.map(first_like, own)
        is_new = is_shown & (first == jnp.arange(len(is_shown)))
        ordered = jax.tree.map(itemgetter(jnp.argsort(~is_new, stable=True)), own)
        return ordered, (is_new.cumsum() - 1)[first], is_new.sum()

    def encode(_: None, __: None, chunk: Any) -> Array:
        flat = jax.tree.map(
            lambda a: by_batch(jax.lax.collapse(a, 0, 2), mesh.abstract_mesh), chunk
        )
        images = policy.encode(flat)
        return images.reshape(shards, -1, *images.shape[1:])

    by_device = jax.tree.map(lambda a: a.reshape(shards, -1, *a.shape[1:]), (frames, is_shown))
    ordered, places, counts = jax.vmap(distinct_first)(*by_device)
    images = map_used(encode, None, None, ordered, counts.max(), most)
    return jax.lax.collapse(jax.vmap(lambda own, at: own[at])(images, places), 0, 2)

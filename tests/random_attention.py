"""An attention kernel on random rows and caches, against JAX's own on each conversation alone.

As a program, it runs Mosaic's kernels in Pallas's interpreter, which also looks for races.
"""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from vagen_jax.models.layers.attention import KeyValues
from vagen_jax.models.layers.kernels import attend_packed
from vagen_jax.models.loading.dimensions import shipped_spec
from vagen_jax.models.parallel.mesh import make_mesh
from vagen_jax.models.sharding import empty_cache


def worst_error(config, scale=1):
    """The largest error of any output or gradient, as a share of that array's norm."""
    generator, errors = np.random.default_rng(0), []
    # Query heads, KV heads and channels. Groups of seven do not fill a copy's eight rows.
    for number, sizes in enumerate([(4, 2, 128), (7, 1, 64)]):
        errors += packed_errors(config, generator, sizes, scale, every_slot=number == 0)
        errors += decoding_errors(config, generator, sizes, scale, shares_prefix=number == 0)
    return float(np.max(errors))


def random_tree(generator, scale):
    """Each conversation's slots in a packed row. Some share nothing, and some are padding."""
    paths, filled = [[]], 0
    for length in scale * generator.permutation([2, 9, 33, 64, 70, 101]) + 1:
        shared = paths[-1][: generator.choice([0, 20, len(paths[-1]) - 1, len(paths[-1]) // 2])]
        paths.append([*shared, *range(filled, filled := filled + length)])
    return [*paths[1:], [filled], [filled + 1]]


def packed_errors(config, generator, sizes, scale, every_slot):
    paths, (heads, kv_heads, size) = random_tree(generator, scale), sizes
    until = np.zeros(paths[-1][-1] + 1, np.int32)
    visible = np.zeros((len(until),) * 2, bool)
    for path in paths:
        until[path], visible[np.ix_(path, path)] = path[-1] + 1, np.tri(len(path))
    # No query then sees the last tiles of keys.
    chosen = np.arange(len(until)) if every_slot else generator.integers(len(until) // 2, size=90)
    shapes = (len(chosen), heads), (len(until), kv_heads), (len(until), kv_heads)
    *inputs, cotangent = (draw(generator, config, 1, *each, size) for each in (*shapes, shapes[0]))

    def with_gradients(attend, *inputs):
        mixed, pull_back = jax.vjp(attend, *inputs)
        return mixed, *pull_back(cotangent.reshape(mixed.shape).astype(mixed.dtype))

    slots = None if every_slot else chosen[None]
    ours = partial(attend_packed, wanted=slots, until=until[None], config=config)
    theirs = partial(jax.nn.dot_product_attention, mask=visible[chosen])
    found = jax.jit(partial(with_gradients, ours))(*inputs)
    return [*map(error, found, on_cpu(partial(with_gradients, theirs), *inputs))]


def decoding_errors(config, generator, sizes, scale, shares_prefix):
    (heads, kv_heads, size), slots, mesh = sizes, 131 * scale, make_mesh(devices=jax.devices()[:1])
    filled, length = np.array([1, 64, 65, slots]), 37 * scale + 1
    queries = draw(generator, config, 4, 1, heads, size)
    prefix = draw(generator, config, 2, 1 if shares_prefix else 4, length, kv_heads, size)
    own = draw(generator, config, 2, 4, slots, kv_heads, size)

    def ours(queries, prefix, own, filled):
        [cache] = empty_cache((KeyValues.of(*prefix),), 4, slots, config, mesh)
        return cache.write(*own, 0 * filled).attend_to_filled(queries, filled)

    memory = np.concatenate([prefix.repeat(4 // prefix.shape[1], axis=1), own], axis=2)
    theirs = partial(jax.nn.dot_product_attention, key_value_seq_lengths=length + filled)
    found, expected = jax.jit(ours)(queries, prefix, own, filled), on_cpu(theirs, queries, *memory)
    return [*map(error, found, expected)]


def draw(generator, config, *shape):
    return generator.standard_normal(shape).astype(jnp.dtype(config.dtype))


def on_cpu(function, *arrays):
    with jax.default_device(jax.devices("cpu")[0]):
        return jax.jit(function)(*map(np.float32, arrays))


def error(found, expected):
    found, expected = (np.asarray(each, np.float32).ravel() for each in (found, expected))
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


if __name__ == "__main__":
    from vagen_jax.models.layers.mosaic import tiles

    # The interpreter has no product of registers, and no accumulator that starts from a value.
    tiles.plus_product = lambda total, left, right: total + left @ right[...]
    with tiles.plgpu.force_gpu_interpret_mode(tiles.plgpu.InterpretGPUParams(detect_races=True)):
        qwen = shipped_spec("Qwen/Qwen2.5-VL-3B-Instruct").config
        print(worst_error(replace(qwen, attention="mosaic", dtype="float32")))

"""The gated delta rule (Yang, Kautz and Hatamizadeh, 2024), by the token and by the chunk.

A head's state is a matrix that maps keys to values. At each token it fades, and then what it
recalls for the token's key is moved towards the token's value. A token whose `log_decay` and
`strength` are both zero leaves it as it was.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

CHUNK = 64
State = Float[Array, "batch head key value"]

# An accelerator's usual rounding would set the two forms apart, and so sampler and learner.
_matmul = partial(jnp.matmul, precision=jax.lax.Precision.HIGHEST)


class Writes(NamedTuple):
    """The delta rule's inputs for some tokens, in float32."""

    queries: Float[Array, "batch head *time key"]
    keys: Float[Array, "batch head *time key"]
    values: Float[Array, "batch head *time value"]
    log_decay: Float[Array, "batch head *time"]
    strength: Float[Array, "batch head *time"]


def step(state: State, token: Writes) -> tuple[State, Float[Array, "batch head value"]]:
    """Returns the state after one token, which has no time axis, and that token's output."""
    state *= jnp.exp(token.log_decay)[..., None, None]
    recalled = (state * token.keys[..., None]).sum(-2)
    correction = token.strength[..., None] * (token.values - recalled)
    state += token.keys[..., None] * correction[..., None, :]
    return state, (state * token.queries[..., None]).sum(-2)


def in_chunks(
    state: State, tokens: Writes, chunk: int = CHUNK
) -> tuple[State, Float[Array, "batch head time value"]]:
    """Computes a `step` for each token, in chunks. A backward pass keeps one state a chunk."""
    time = tokens.strength.shape[2]
    count = -(-time // chunk)
    size = -(-time // count)

    def cut(array: Array) -> Array:
        padding = [(0, 0), (0, 0), (0, count * size - time)] + [(0, 0)] * (array.ndim - 3)
        shape = *array.shape[:2], count, size, *array.shape[3:]
        return jnp.moveaxis(jnp.pad(array, padding).reshape(shape), 2, 0)

    state, outputs = jax.lax.scan(jax.checkpoint(_chunk), state, jax.tree.map(cut, tokens))
    return state, jax.lax.collapse(jnp.moveaxis(outputs, 0, 2), 2, 4)[:, :, :time]


def _chunk(state: State, tokens: Writes) -> tuple[State, Float[Array, "batch head time value"]]:
    queries, keys, values, log_decay, strength = tokens
    so_far = np.tri(log_decay.shape[-1], dtype=np.float32)
    earlier = np.tril(so_far, -1)
    # Each span is summed on its own: the difference of two long sums would lose the short ones.
    between = jnp.exp(_matmul(so_far, log_decay[..., None] * earlier)) * so_far
    from_start = jnp.exp(jnp.cumsum(log_decay, axis=-1))[..., None]

    # A token's correction depends on those before it, which makes a triangular system.
    overlap = strength[..., None] * _matmul(keys, keys.mT) * between * earlier
    unaided = strength[..., None] * (values - _matmul(from_start * keys, state))
    corrections = _matmul(_inverse_of_one_plus(overlap), unaided)

    outputs = _matmul(from_start * queries, state)
    outputs += _matmul(_matmul(queries, keys.mT) * between, corrections)
    written = _matmul((between[..., -1, :, None] * keys).mT, corrections)
    return from_start[..., -1:, :] * state + written, outputs


@jax.custom_jvp
def _inverse_of_one_plus(lower: Float[Array, "... time time"]) -> Float[Array, "... time time"]:
    """Inverts the identity plus a strictly lower triangle, by blocks that double in size.

    Products can be sharded where a solver cannot, and a power series overflows on repeated keys.
    """
    rows, columns = np.indices(lower.shape[-2:])
    inverse = np.eye(len(rows), dtype=np.float32) - lower * (rows // 2 == columns // 2)
    for level in range(1, (len(rows) - 1).bit_length()):
        joins_two_blocks = (rows ^ columns) >> level == 1
        inverse -= _matmul(_matmul(inverse, lower * joins_two_blocks), inverse)
    return inverse


@_inverse_of_one_plus.defjvp
def _inverse_and_tangent(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    inverse = _inverse_of_one_plus(*primals)
    return inverse, -_matmul(_matmul(inverse, tangents[0]), inverse)

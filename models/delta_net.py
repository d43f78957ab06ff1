"""Gated DeltaNet: a layer that mixes tokens through a state of fixed size, and that state."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from vagen_jax.models.config import DeltaNetConfig, ModelConfig
from vagen_jax.models.layers import delta_rule
from vagen_jax.models.layers.basic import linear, rms_norm
from vagen_jax.models.parallel.axes import by_head

_LENGTH_EPSILON = 1e-6
_FORGET = -1e4  # A log-decay after which exactly nothing of the state is left.


class RecurrentState(NamedTuple):
    """All that a DeltaNet layer keeps of the past. One of a single row is a shared prefix."""

    recent: Float[Array, "#batch tap channel"]  # The convolution's latest inputs.
    state: Float[Array, "#batch head key value"]  # Always float32.

    def for_rows(self, batch: int) -> "RecurrentState":
        """Broadcasts the state to `batch` rows."""
        return jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (batch, *leaf.shape[1:])), self)


class RecurrentCache(NamedTuple):
    """A DeltaNet layer's state during decoding. It can be rewound only to the prefix."""

    prefix: RecurrentState
    latest: RecurrentState

    def widened(self, slots: int) -> "RecurrentCache":
        """Returns the same cache, since its size does not depend on the number of tokens."""
        return self

    def before(self, offset: Int[Array, " batch"]) -> RecurrentState:
        """Returns the state to go on from. A row that writes at offset 0 starts from the prefix."""
        return jax.tree.map(
            lambda old, new: jnp.where((offset == 0).reshape(-1, *[1] * (new.ndim - 1)), old, new),
            *self,
        )


class GatedDeltaNet(nnx.Module):
    """Qwen3.5's linear attention: a short causal convolution, then the gated delta rule."""

    def __init__(self, config: DeltaNetConfig, model: ModelConfig, rngs: nnx.Rngs) -> None:
        self.config, self.model = config, model
        width, dtype, heads = model.decoder.width, model.dtype, config.value_heads
        layer = partial(
            linear, lora=model.lora, int8=model.int8, bias=False, dtype=dtype, rngs=rngs
        )
        self.in_proj_qkv = layer(width, config.channels, "in_proj_qkv")
        self.in_proj_z = layer(width, heads * config.value_size, "in_proj_z")
        self.out_proj = layer(heads * config.value_size, width, "out_proj")
        self.in_proj_a = layer(width, heads, int8=False)
        self.in_proj_b = layer(width, heads, int8=False)
        self.taps = nnx.Param(jnp.zeros((config.channels, 1, config.conv_size)))
        self.log_rate = nnx.Param(jnp.zeros(heads))
        self.dt_bias = nnx.Param(jnp.zeros(heads))
        epsilon = model.decoder.norm_epsilon
        self.norm = rms_norm(config.value_size, epsilon, dtype="float32", rngs=rngs)

    def __call__(
        self,
        x: Float[Array, "batch time width"],
        before: RecurrentState | None,
        length: Int[Array, " batch"] | None,
        until: Int[Array, "batch time"] | None = None,
    ) -> tuple[Float[Array, "batch time width"], RecurrentState]:
        """Returns the outputs, and the state after each row's first `length` tokens.

        In packed rows, `until` gives the end of each token's conversation.
        """
        batch, time, _ = x.shape
        length = jnp.full(batch, time) if length is None else length
        recent, state = (before or self._blank()).for_rows(batch)
        inputs = jnp.concatenate([recent, self.in_proj_qkv(x)], axis=1)
        latest = length[:, None, None] + jnp.arange(recent.shape[1])[:, None]

        writes = self._writes(x, self._convolved(inputs, until), length)
        if until is not None:
            is_first = ~_sees_back(until, 1)[:, None]
            writes = writes._replace(log_decay=jnp.where(is_first, _FORGET, writes.log_decay))
        state, writes = by_head((state, writes), self.model.mesh)
        if time == 1:
            state, read = delta_rule.step(state, jax.tree.map(lambda leaf: leaf[:, :, 0], writes))
            read = read[:, :, None]
        else:
            state, read = delta_rule.in_chunks(state, writes)
        gate = jax.nn.silu(self.in_proj_z(x).astype(jnp.float32))
        gated = self.norm(read.swapaxes(1, 2)).reshape(gate.shape) * gate
        after = RecurrentState(jnp.take_along_axis(inputs, latest, axis=1, mode="clip"), state)
        return self.out_proj(gated.astype(x.dtype)), after

    def _blank(self) -> RecurrentState:
        config = self.config
        return RecurrentState(
            jnp.zeros((1, config.conv_size - 1, config.channels), self.model.dtype),
            jnp.zeros((1, config.value_heads, config.key_size, config.value_size), jnp.float32),
        )

    def _convolved(
        self, inputs: Float[Array, "batch tap+time channel"], until: Int[Array, "batch time"] | None
    ) -> Float[Array, "batch time channel"]:
        taps = self.taps[...][:, 0].astype(jnp.float32).T
        inputs, time = inputs.astype(jnp.float32), inputs.shape[1] - len(taps) + 1
        terms = [inputs[:, n : n + time] * tap for n, tap in enumerate(taps)]
        if until is not None:
            seen = (_sees_back(until, len(taps) - 1 - n)[..., None] for n in range(len(taps)))
            terms = [jnp.where(mask, term, 0.0) for mask, term in zip(seen, terms, strict=True)]
        return jax.nn.silu(sum(terms))

    def _writes(
        self,
        x: Float[Array, "batch time width"],
        convolved: Float[Array, "batch time channel"],
        length: Int[Array, " batch"],
    ) -> delta_rule.Writes:
        config, keys = self.config, self.config.key_heads * self.config.key_size

        def unit_heads(flat: Array) -> Array:
            heads = flat.reshape(*x.shape[:2], -1, config.key_size)
            heads *= jax.lax.rsqrt((heads**2).sum(-1, keepdims=True) + _LENGTH_EPSILON)
            return jnp.repeat(heads, config.value_heads // config.key_heads, axis=2)

        is_real = (jnp.arange(x.shape[1]) < length[:, None])[..., None]
        interval = jax.nn.softplus(self.in_proj_a(x).astype(jnp.float32) + self.dt_bias[...])
        writes = delta_rule.Writes(
            queries=unit_heads(convolved[..., :keys]) * config.key_size**-0.5,
            keys=unit_heads(convolved[..., keys : 2 * keys]),
            values=convolved[..., 2 * keys :].reshape(*x.shape[:2], -1, config.value_size),
            log_decay=-jnp.exp(self.log_rate[...]) * interval * is_real,
            strength=jax.nn.sigmoid(self.in_proj_b(x).astype(jnp.float32)) * is_real,
        )
        return jax.tree.map(lambda leaf: leaf.swapaxes(1, 2), writes)


def _sees_back(until: Int[Array, "batch time"], distance: int) -> Bool[Array, "batch time"]:
    """Tells whether the token so far before each one is of the same conversation."""
    time = until.shape[1]
    return jnp.arange(time) < jnp.pad(until, ((0, 0), (distance, 0)))[:, :time]

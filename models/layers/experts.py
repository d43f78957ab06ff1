"""A mixture of experts that drops no token.

The devices of `fsdp` and `tp` each hold a slice of every expert's inner channels. So tokens travel
and weights never do, and no device has more to do than another, whichever experts are chosen.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax.sharding import PartitionSpec
from jaxtyping import Array, Float, Int

from vagen_jax.models.config import ModelConfig
from vagen_jax.models.layers.attention import wide_einsum
from vagen_jax.models.parallel.axes import BATCH, EXPERT_CHANNELS, batch_shards

UNKNOWN = -1  # In the place of a token's experts, it lets the router choose.
# Copying an expert's weights takes about as long as multiplying so many tokens by them.
_TOKENS_FOR_A_COPY = {"float32": 32, "bfloat16": 256}

_Matrix = tuple[Array, Array | None]  # With its scales, if it is of integers.


class Router(nnx.Module):
    """Gives each token a probability for each expert."""

    def __init__(self, width: int, experts: int) -> None:
        self.kernel = nnx.Param(jnp.zeros((width, experts)))

    def __call__(self, x: Float[Array, "... width"]) -> Float[Array, "... expert"]:
        return jax.nn.softmax(wide_einsum("...w,we->...e", x, self.kernel[...].astype(x.dtype)))


class Experts(nnx.Module):
    """The matrices of SwiGLU MLPs, stacked. Gate and up have an axis, so that both are sliced."""

    def __init__(self, count: int, width: int, inner: int, int8: bool) -> None:
        self.gate_up_proj = nnx.Param(jnp.zeros((count, width, 2, inner)))
        self.down_proj = nnx.Param(jnp.zeros((count, inner, width)))
        self.gate_up_proj_scale = nnx.Param(jnp.ones((count, 2, inner))) if int8 else None
        self.down_proj_scale = nnx.Param(jnp.ones((count, width))) if int8 else None

    def matrices(self) -> tuple[_Matrix, _Matrix]:
        scales = self.gate_up_proj_scale, self.down_proj_scale
        first, second = (None if each is None else each[...] for each in scales)
        return (self.gate_up_proj[...], first), (self.down_proj[...], second)


class MixtureOfExperts(nnx.Module):
    """An MLP in which each token takes a weighted sum of a few experts."""

    def __init__(self, model: ModelConfig) -> None:
        assert (config := model.decoder.experts) is not None
        self.config, self.mesh = config, model.mesh
        self.gate = Router(model.decoder.width, config.count)
        self.experts = Experts(config.count, model.decoder.width, config.width, model.int8)

    def __call__(
        self, x: Float[Array, "batch time width"], given: Int[Array, "batch time active"] | None
    ) -> tuple[Float[Array, "batch time width"], Int[Array, "batch time active"]]:
        """Returns the outputs, and each token's experts in rising order: any that are `given`."""
        shares = self.gate(x)
        chosen = jnp.sort(jax.lax.top_k(shares, self.config.active)[1])
        chosen = chosen if given is None else jnp.where(given == UNKNOWN, chosen, given)
        shares = jnp.take_along_axis(shares, chosen, axis=-1)
        if self.config.renormalises:
            shares /= shares.sum(-1, keepdims=True)
        mixed = self._on_mesh(len(x))(*self.experts.matrices(), x, chosen, shares)
        return mixed.astype(x.dtype), chosen.astype(self.config.index_dtype)

    def _on_mesh(self, batch: int) -> Any:
        if (mesh := self.mesh) is None or mesh.size == 1:
            return _mix
        is_split = batch % batch_shards(mesh) == 0  # A shared prefix has a single row.

        def on_device(first: _Matrix, second: _Matrix, *tokens: Array) -> Array:
            if not is_split:
                return jax.lax.psum(_mix(first, second, *tokens), EXPERT_CHANNELS)
            part = _mix(first, second, *jax.lax.all_gather(tokens, "fsdp", tiled=True))
            return jax.lax.psum(jax.lax.psum_scatter(part, "fsdp", tiled=True), "tp")

        spec, rows = PartitionSpec, PartitionSpec(BATCH if is_split else None)
        first = spec(None, None, None, EXPERT_CHANNELS), spec(None, None, EXPERT_CHANNELS)
        specs = first, (spec(None, EXPERT_CHANNELS), spec()), rows, rows, rows
        return jax.shard_map(on_device, mesh=mesh, in_specs=specs, out_specs=rows, check_vma=False)


def _mix(
    first: _Matrix,
    second: _Matrix,
    x: Float[Array, "batch time width"],
    chosen: Int[Array, "batch time active"],
    shares: Float[Array, "batch time active"],
) -> Float[Array, "batch time width"]:
    """Sorts the tokens into blocks of one expert each, and multiplies all blocks at once.

    `jax.lax.ragged_dot` is not used, since on a GPU or a CPU it computes every expert.
    """
    tokens, count = jax.lax.collapse(x, 0, 2), len(first[0])
    size = _block_size(len(tokens), chosen.shape[-1], count, x.dtype.name)
    if size is None:
        every = _mlps(first, second, jnp.broadcast_to(tokens, (count, *tokens.shape)))
        outputs = every[chosen, jnp.arange(len(tokens)).reshape(*x.shape[:2], 1)]
    else:
        places, owners = _blocks(chosen.ravel(), count, size)
        rows = jnp.zeros((len(owners) * size, x.shape[-1]), x.dtype)
        rows = rows.at[places].set(tokens.repeat(chosen.shape[-1], axis=0), unique_indices=True)
        first, second = jax.tree.map(
            partial(jnp.take, indices=owners, axis=0, mode="clip"), (first, second)
        )
        outputs = _mlps(first, second, rows.reshape(len(owners), size, -1)).reshape(rows.shape)
        outputs = outputs.at[places].get(unique_indices=True).reshape(*chosen.shape, -1)
    return (outputs * shares[..., None]).sum(-2)


def _mlps(
    first: _Matrix, second: _Matrix, x: Float[Array, "block token width"]
) -> Float[Array, "block token width"]:
    def product(inputs: Array, matrix: Array, scale: Array | None) -> Array:
        total = wide_einsum("bti,bio->bto", inputs, jax.lax.collapse(matrix, 2).astype(x.dtype))
        return total if scale is None else total * scale.reshape(len(scale), 1, -1)

    gate, up = jnp.split(product(x, *first).astype(x.dtype), 2, axis=-1)
    return product(jax.nn.silu(gate) * up, *second).astype(x.dtype)


def _most_blocks(pairs: int, experts: int, size: int) -> int:
    """Counts the blocks that hold any choice of experts. Each may leave its last nearly empty."""
    return (pairs + min(experts, pairs) * (size - 1)) // size


def _block_size(tokens: int, active: int, experts: int, dtype: str) -> int | None:
    """Returns the quickest size, or None if there are so few tokens that each may take all experts.

    Their time then goes on reading the weights, which blocks would have to copy.
    """
    copy = _TOKENS_FOR_A_COPY[dtype]
    costs: dict[int | None, float] = {None: experts * max(tokens, copy / 2)}
    for size in (2**power for power in range(13)):
        costs[size] = _most_blocks(tokens * active, experts, size) * (size + copy)
    return min(costs, key=costs.__getitem__)


def _blocks(
    chosen: Int[Array, " pair"], experts: int, size: int
) -> tuple[Int[Array, " pair"], Int[Array, " block"]]:
    """Returns each pair's row among all the blocks, and each block's expert."""
    loads = jnp.bincount(chosen, length=experts)
    ends, spare = jnp.cumsum(-(-loads // size)), -loads % size
    places = jnp.argsort(jnp.argsort(chosen)) + (jnp.cumsum(spare) - spare)[chosen]
    blocks = jnp.arange(_most_blocks(len(chosen), experts, size))
    return places, jnp.minimum((blocks[:, None] >= ends).sum(-1), experts - 1)

"""What the kernels share: products of tiles, the online softmax, and the loop over tiles."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.experimental import pallas
from jax.experimental.pallas import mosaic_gpu
from jaxtyping import Array, Bool, Float

from vagen_jax.models.layers.attention import MASKED_SCORE

# Untyped, since the signatures that are used here are newer than those of the pinned JAX.
pl: Any = pallas
plgpu: Any = mosaic_gpu

TILE = 64  # The rows of one tensor-core product.
_STAGES = 2  # With a third, an SM would have shared memory for one thread block and not two.

Ref = Any  # An array in the GPU's global or shared memory.
Square = Float[Array, "tile tile"]
Rows = Float[Array, "tile size"]


class Softmax(NamedTuple):
    """A tile of queries' attention over the keys so far, before the softmax's division."""

    mixed: Rows
    total: Float[Array, " tile"]
    peak: Float[Array, " tile"]

    @classmethod
    def empty(cls, size: int) -> "Softmax":
        # The first peak is far above a masked score, so that those weigh nothing.
        peak = jnp.full(TILE, MASKED_SCORE / 2, jnp.float32)
        return cls(jnp.zeros((TILE, size), jnp.float32), jnp.zeros(TILE, jnp.float32), peak)

    def extended(
        self, queries: Ref, keys: Ref, values: Ref, visible: Bool[Array, "tile tile"]
    ) -> "Softmax":
        """Reads one more tile of keys and values."""
        masked = jnp.where(visible, scores(queries, keys), MASKED_SCORE)
        peak = jnp.maximum(self.peak, masked.max(1))
        weights, fade = jnp.exp2(masked - by_row(peak)), jnp.exp2(self.peak - peak)
        mixed = plus_product(self.mixed * by_row(fade, values.shape[1]), weights, values)
        return Softmax(mixed, fade * self.total + weights.sum(1), peak)

    def result(self) -> Rows:
        return self.mixed * by_row(1 / self.total, self.mixed.shape[1])


def kernel(
    body: Callable[..., None], name: str, results: Sequence[Any], scratch: Any, **grid: int
) -> Callable[..., Sequence[Array]]:
    """Returns a function that runs `body` in one thread block for each point of the grid."""
    run: Callable[..., Sequence[Array]] = plgpu.kernel(
        body,
        out_type=[jax.ShapeDtypeStruct(each.shape, each.dtype) for each in results],
        scratch_types=scratch,
        grid=tuple(grid.values()),
        grid_names=tuple(grid),
        kernel_name=name,
        compiler_params=plgpu.CompilerParams(approx_math=True),
    )
    return run


def fold(step: Callable[..., Any], start: Any, count: Any, specs: list[Any], *arrays: Ref) -> Any:
    """Calls `step(number, *tiles, so_far)` on `count` tiles, and copies the next in meanwhile."""
    return plgpu.emit_pipeline(
        lambda index, *others: step(*index, *others),
        grid=(count,),
        in_specs=specs,
        max_concurrent_steps=_STAGES,
        init_carry=start,
    )(*arrays)


def scores(left: Ref, right: Ref) -> Square:
    """Returns the scaled scores in base 2, in which a GPU takes exponentials."""
    scaled: Square = dots(left, right) * (left.shape[1] ** -0.5 / math.log(2))
    return scaled


def dots(left: Ref, right: Ref) -> Square:
    """Returns `left @ right.T`, for two tiles in shared memory."""

    def multiply(total: Ref) -> Any:
        plgpu.wgmma(total, left, right.transpose((1, 0)))
        return total[...]

    product: Square = pl.run_scoped(multiply, plgpu.ACC((TILE, TILE), jnp.float32))
    return product


def plus_product(total: Rows, left: Square, right: Ref) -> Rows:
    """Returns `total + left @ right`, of which only `right` is in shared memory."""
    add = partial(plgpu.wgmma, a=left.astype(right.dtype), b=right)
    added: Rows = pl.run_state(add)(plgpu.ACC.init(total))
    return added


def by_row(vector: Array, columns: int = TILE) -> Array:
    """Fills each row of a tile with one entry of a vector."""
    return jax.lax.broadcast_in_dim(vector, (TILE, columns), [0])


def by_column(vector: Array) -> Array:
    """Fills each column of a tile with one entry of a vector."""
    return jax.lax.broadcast_in_dim(vector, (TILE, TILE), [1])

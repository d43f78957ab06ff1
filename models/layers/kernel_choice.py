"""Picks the attention kernel for a device, and checks it against XLA's before it is trusted."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from vagen_jax.errors import InputError, first_line
from vagen_jax.models.config import ModelConfig
from vagen_jax.models.decoding import kernel_cache
from vagen_jax.models.layers.attention import KeyValues, attend
from vagen_jax.models.layers.block_attention import sees
from vagen_jax.models.layers.kernels import attend_packed

_KERNEL_OF = {"gpu": "cudnn", "tpu": "splash"}
_FALL_BACK_OF = {"mosaic": "cudnn"}  # Any other kernel falls back to XLA.
# A kernel may round even float32 operands to bfloat16, so one bound serves both types.
TOLERANCE = 0.04
_PREFIX, _TIME = 37, 590  # Neither fills a tile, and a kernel can skip some blocks.
_FILLED = 29, 441  # The slots that each of two rows has written, when it decodes a token.


class Choice(NamedTuple):
    """An attention kernel's name, and the reason for it that the log gives."""

    name: str
    reason: str


def choose_kernel(wanted: str, config: ModelConfig, device: jax.Device) -> Choice:
    """Picks the kernel for `model.attention=wanted`. A CPU emulates one that is asked for."""
    native, asked = _KERNEL_OF.get(device.platform), "asked for with model.attention"
    if wanted == "xla":
        return Choice("xla", asked)
    if native is None:
        is_free = wanted == "auto"
        return Choice("xla", "on a CPU") if is_free else Choice(f"{wanted}, emulated", asked)
    if wanted not in ("auto", native):
        raise InputError(f"model.attention={wanted} cannot run on a {device.platform.upper()}")
    if obstacle := _obstacle(native, config, device):
        return _fall_back(wanted, f"{native} {obstacle}")
    if wanted == "auto" and native == "cudnn" and _suits_mosaic(config, device):
        return Choice("mosaic", "on a Hopper GPU")
    return Choice(native, asked if wanted == native else f"on a {device.platform.upper()}")


def checked(choice: Choice, wanted: str, config: ModelConfig) -> Choice:
    """Returns the choice if its kernel agrees with XLA on this host's first device.

    Otherwise Mosaic falls back to cuDNN, and any other kernel to XLA. One that was asked for by
    name raises an `InputError`.
    """
    if choice.name == "xla":
        return choice
    try:
        error = kernel_error(replace(config, attention=choice.name))
    except Exception as failure:  # Kernels refuse a device or a library under many classes.
        cause = f"{choice.name} failed ({first_line(failure)})"
    else:
        if error < TOLERANCE:
            return Choice(choice.name, f"{choice.reason}; within {error:.1g} of XLA, gradients too")
        cause = f"{choice.name} differs from XLA by {error:.2g}"
    plain = _fall_back(wanted, cause)
    return checked(plain._replace(name=_FALL_BACK_OF.get(choice.name, "xla")), wanted, config)


def plainest(choices: Iterable[Choice]) -> Choice:
    """Returns the choice that has fallen back furthest."""
    return max(choices, key=lambda each: (each.name == "xla", each.name in _FALL_BACK_OF.values()))


def kernel_error(config: ModelConfig) -> float:
    """Returns the largest error in an output or a gradient, over that array's largest entry.

    A kernel that also decodes is checked at that too.
    """
    text, generator = config.decoder, np.random.default_rng(0)

    def draw(*shape: int) -> Array:
        return jnp.asarray(generator.standard_normal((2, *shape)), config.dtype)

    memory = KeyValues(*(draw(text.kv_heads, text.head_size, _PREFIX + _TIME) for _ in range(2)))
    queries, cotangent = (draw(_PREFIX + _TIME, text.heads, text.head_size) for _ in range(2))
    config = replace(config, mesh=None)
    results = [_kernel_and_reference(config, queries, memory, cotangent)]
    if kernel_cache.is_used_by(config):
        results.append(_decode_and_reference(config, queries[:, :1], memory))
    found, expected = map(jax.tree.leaves, zip(*jax.device_get(results), strict=True))
    pairs = zip(found, expected, strict=True)
    return float(np.max([abs(a.astype(np.float32) - b).max() / abs(b).max() for a, b in pairs]))


@partial(jax.jit, static_argnums=0)
def _kernel_and_reference(
    config: ModelConfig, queries: Array, memory: KeyValues, cotangent: Array
) -> tuple[object, object]:
    """Returns the kernel's outputs and gradients, and XLA's in float32.

    Each row has two conversations after its prefix. All its slots attend, and then every third.
    """
    slots, ends = jnp.arange(_PREFIX + _TIME), _PREFIX + jnp.array(_FILLED)[:, None]
    until = jnp.where((slots >= _PREFIX) & (slots < ends), ends, len(slots))
    every = jnp.tile(slots, (2, 1))

    def by_kernel(queries: Array, memory: KeyValues) -> tuple[Array, Array]:
        keys, values = (jnp.moveaxis(part, -1, 1) for part in memory)
        some = attend_packed(queries[:, ::3], keys, values, every[:, ::3], until, config)
        return attend_packed(queries, keys, values, None, until, config), some

    def by_xla(queries: Array, memory: KeyValues) -> tuple[Array, Array]:
        mixed = attend(queries, memory, sees(every, until))
        return mixed, mixed[:, ::3]

    cotangents = jax.lax.collapse(cotangent, 2), jax.lax.collapse(cotangent[:, ::3], 2)
    found, pull_back = jax.vjp(by_kernel, queries, memory)
    with jax.default_matmul_precision("highest"):
        *wide, wide_cotangents = jax.tree.map(jnp.float32, (queries, memory, cotangents))
        expected, expected_pull_back = jax.vjp(by_xla, *wide)
        reference = expected, expected_pull_back(wide_cotangents)
    return (found, pull_back(cotangents)), reference


@partial(jax.jit, static_argnums=0)
def _decode_and_reference(
    config: ModelConfig, queries: Float[Array, "2 1 head size"], memory: KeyValues
) -> tuple[object, object]:
    """Returns one decoded token's attention by the kernel, and by XLA in float32.

    The rows share the first one's prefix, and have stale keys beyond their filled slots.
    """
    prefix = jax.tree.map(lambda part: part[:1, ..., :_PREFIX], memory)
    own, filled = jax.tree.map(lambda part: part[..., _PREFIX:], memory), jnp.array(_FILLED)
    cache = kernel_cache.KernelKVCache.after(prefix, len(filled), _TIME, config=config)
    keys, values = (jnp.moveaxis(part, -1, 1) for part in own)
    found = cache.write(keys, values, 0 * filled).attend_to_filled(queries, filled)
    visible = jnp.arange(_PREFIX + _TIME) < _PREFIX + filled[:, None, None]
    whole = jax.tree.map(lambda part: part.at[1, ..., :_PREFIX].set(part[0, ..., :_PREFIX]), memory)
    with jax.default_matmul_precision("highest"):
        wide_queries, wide_memory = jax.tree.map(jnp.float32, (queries, whole))
        return found, attend(wide_queries, wide_memory, visible)


def _obstacle(kernel: str, config: ModelConfig, device: jax.Device) -> str | None:
    """Returns why the kernel cannot run this model on this device, or None if it can."""
    size = config.decoder.head_size
    if kernel == "splash":
        return "needs heads of 64 channels or more" if size < 64 else None
    capability = float(getattr(device, "compute_capability", 0))
    if capability < 8:
        return "needs an NVIDIA GPU from Ampere on"
    if config.dtype != "bfloat16":
        return "needs model.dtype=bfloat16"
    if size % 8 or size > (256 if capability >= 9 else 128):
        return f"cannot take heads of {size} channels"
    return None


def _suits_mosaic(config: ModelConfig, device: jax.Device) -> bool:
    """Its kernels use Hopper's instructions, and keep two tiles of a head in registers."""
    is_supported = float(device.compute_capability) == 9 and jax.__version_info__ >= (0, 11)
    return is_supported and config.decoder.head_size in (64, 128) and config.decoder.window is None


def _fall_back(wanted: str, cause: str) -> Choice:
    if wanted != "auto":
        raise InputError(f"model.attention={wanted}: {cause}")
    return Choice("xla", f"as a fall-back: {cause}")

"""Models with the dimensions of the presets' own, random weights, and nothing to download."""

import json
import math
import zlib
from dataclasses import replace
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
from jax.sharding import Mesh
from jaxtyping import Array, Float, PRNGKeyArray

from vagen_jax.benchmarks.gpu_check.parts import Size
from vagen_jax.collectors.device import DeviceCollector
from vagen_jax.config.resolve import resolve
from vagen_jax.config.schema import Config
from vagen_jax.export.folder import write_config_files
from vagen_jax.export.weights import LiveWeights, write_shards
from vagen_jax.models.config import ModelConfig
from vagen_jax.models.loading.dimensions import shipped_spec
from vagen_jax.models.loading.initialise import assemble
from vagen_jax.models.loading.spec import ModelSpec
from vagen_jax.models.parameters import named_leaves, with_weights
from vagen_jax.models.policy import Policy
from vagen_jax.runtime.planning.without_weights import fitted

POLICY_MODEL = "Qwen/Qwen2.5-VL-3B-Instruct"
_EMBEDDING, _FINAL_NORM = "decoder.embed_tokens.embedding", "decoder.norm.scale"
_LOGIT_STD = 2.0
_KERNEL_GAIN = 0.7
_OVERWHELMING = 1000.0


def gpu_small_config(size: Size, *overrides: str) -> Config:
    """Returns the paper's Sokoban run for one card, judged by rule unless `overrides` differ."""
    keys = f"model.name=random:{POLICY_MODEL}", "judge.kind=exact", *size.step_keys, *overrides
    return resolve("sokoban", "gpu-small", keys)[0]


def key_for_path(key: str, path: Path, prefix: str = "") -> str:
    """Returns an override that sets `key` to a path, whatever characters that has."""
    return f"{key}={json.dumps(f'{prefix}{path}', ensure_ascii=False)}"


def stand_in(name: str, size: Size, layers: int | None = None) -> ModelSpec:
    """Returns a model's shipped dimensions at this size. `layers` cuts decoder and tower short."""
    spec = shipped_spec(name)
    assert spec is not None
    config = spec.config_json | dict(size.decoder)
    config["num_hidden_layers"] = layers or config["num_hidden_layers"]
    if "vision_config" in config:
        tower = config["vision_config"] | dict(size.tower)
        depth = layers or tower["depth"]
        full = [*(n for n in tower["fullatt_block_indexes"] if n < depth - 1), depth - 1]
        sized = {"depth": depth, "fullatt_block_indexes": full}
        config["vision_config"] = tower | sized | {"out_hidden_size": config["hidden_size"]}
    return replace(spec, config_json=config)


def stand_in_collector(size: Size, *overrides: str, layers: int | None = None) -> DeviceCollector:
    """Returns the collector of `gpu_small_config`, with a stand-in for its policy."""
    config = gpu_small_config(size, *overrides)
    return DeviceCollector.prepare(config, fitted(stand_in(POLICY_MODEL, size, layers), config))


def drawn_on_device(config: ModelConfig, mesh: Mesh) -> Policy:
    """Draws random weights, adapters included. The host would take minutes to draw billions."""

    def draw(name: str, like: jax.ShapeDtypeStruct) -> Array:
        if name == _FINAL_NORM:  # With one sign, the tied output layer would repeat each token.
            return jnp.resize(jnp.array([1, -1], like.dtype), like.shape)
        if like.ndim == 1:
            return jnp.full(like.shape, name.endswith(".scale"), like.dtype)
        std = _KERNEL_GAIN / math.sqrt(math.prod(like.shape[:-1]))
        if name == _EMBEDDING:  # It is the output layer too.
            std = _LOGIT_STD / math.sqrt(like.shape[-1])
        std *= 0.1 if name.endswith(".lora_b") else 1
        return _normal(jax.random.key(zlib.crc32(name.encode())), std, like.shape, like.dtype)

    return assemble(config, mesh, draw)


def wordy_policy(collector: DeviceCollector) -> Policy:
    """Returns a random policy that hardly ever stops before its budget runs out."""
    policy = drawn_on_device(collector.model.config, collector.model.mesh)
    return with_logit_scaled(policy, collector.dialogue.vocabulary.stop_id, 0)


def with_logit_scaled(policy: Policy, token: int, factor: float) -> Policy:
    return _with_embedding(policy, named_leaves(policy)[_EMBEDDING].at[token].multiply(factor))


def stopping_at_once(policy: Policy, stop_id: int) -> Policy:
    """Returns the policy changed so that every reply is the stop token alone, in the same program.

    One channel drowns all others in every token's embedding, and most of all in the stop token's.
    """
    embedding = named_leaves(policy)[_EMBEDDING].at[:, 0].set(_OVERWHELMING)
    return _with_embedding(policy, embedding.at[stop_id, 0].set(2 * _OVERWHELMING))


def save_stand_in(size: Size, layers: int, folder: Path) -> None:
    """Writes a Hugging Face folder with random weights, in bfloat16 as published ones are."""
    model = stand_in_collector(size, layers=layers).model
    write_config_files(model.spec, folder, "bfloat16")
    write_shards(LiveWeights(drawn_on_device(model.config, model.mesh)), folder, "bfloat16")


def _with_embedding(policy: Policy, embedding: Float[Array, "vocab width"]) -> Policy:
    sharding = named_leaves(policy)[_EMBEDDING].sharding
    return with_weights(policy, {_EMBEDDING: jax.device_put(embedding, sharding)})


@partial(jax.jit, static_argnums=(2, 3))
def _normal(key: PRNGKeyArray, std: float, shape: tuple[int, ...], dtype: jnp.dtype) -> Array:
    return (std * jax.random.normal(key, shape)).astype(dtype)

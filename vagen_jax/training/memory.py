"""A rough estimate of a run's memory, by component, before anything is allocated."""

import math
import os

import jax.numpy as jnp
from jax.sharding import Mesh

from vagen_jax.models.config import ModelConfig
from vagen_jax.models.parameters import named_leaves
from vagen_jax.models.policy import abstract_policy
from vagen_jax.models.sharding import batch_shards, weight_shardings
from vagen_jax.rollout.scoring import LOGITS_PER_CHUNK
from vagen_jax.training.job import Job

_GIB = 2**30


def estimate_memory(job: Job) -> dict[str, int]:
    """Bytes on each device."""
    config, model = job.config, job.model_config
    sizes, judge = _weight_bytes(model, job.mesh), job.mesh_judge
    shared = judge and not job.judge.in_background and _weight_bytes(judge.model_config, judge.mesh)
    trained = sum(size for name, size in sizes.items() if model.trains(name))
    text, shards = model.decoder, batch_shards(job.mesh)
    per_token = 2 * text.layers * math.ceil(text.kv_heads / job.mesh.shape["tp"]) * text.head_size
    rows = math.ceil(min(config.train.microbatch_size, config.train.minibatch_size) / shards)
    value = jnp.dtype(model.dtype).itemsize
    return {
        "weights": sum(sizes.values()),
        "optimiser": 2 * trained,
        # The running sum, one microbatch's gradient, and new weights and moments beside the old.
        "update": 5 * trained,
        "critic": 3 * trained * (config.model.critic == "separate"),
        "reference": trained * (config.algorithm.kl_coef > 0),
        "judge": sum(shared.values()) if shared else 0,
        "cache": config.train.batch_size
        // shards
        * job.dialogue.context_tokens
        * per_token
        * value,
        "activations": rows * _activations(job) * value + 16 * _logits(job, rows),
    }


def memory_lines(job: Job) -> list[str]:
    parts = estimate_memory(job)
    total, device = sum(parts.values()), job.mesh.devices.flat[0]
    large = [f"{name} {size / _GIB:.1f}" for name, size in parts.items() if size >= _GIB / 20]
    detail = f" ({', '.join(large)})" if large else ""
    lines = [f"arrays per device, roughly: {total / _GIB:.1f} GiB{detail}"]
    room = (device.memory_stats() or {}).get("bytes_limit")
    if device.platform == "cpu":  # Its devices share the machine's memory.
        room = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / job.mesh.size
    if room and total > room:
        lines.append(
            f"warning: a device has {room / _GIB:.1f} GiB; try model.lora_rank, model.remat, "
            "model.freeze_tower, mesh.fsdp, or a smaller train.microbatch_size or train.batch_size"
        )
    return lines


def _weight_bytes(model: ModelConfig, mesh: Mesh) -> dict[str, int]:
    shapes = named_leaves(abstract_policy(model))
    return {
        name: math.prod(where.shard_shape(shapes[name].shape)) * shapes[name].dtype.itemsize
        for name, where in weight_shardings(shapes, model, mesh).items()
    }


def _activations(job: Job) -> int:
    """Values that one episode's backward pass keeps."""
    model, dialogue = job.model_config, job.dialogue

    def stack(tokens: int, layers: int, width: int, mlp_width: int, heads: int) -> int:
        layer = tokens * (10 * width + 4 * mlp_width + heads * tokens)
        return layer + layers * tokens * width if model.remat else layer * layers

    text, vision = model.decoder, model.vision
    total = stack(dialogue.context_tokens, text.layers, text.width, text.mlp_width, text.heads)
    if vision is not None and not model.frozen_tower:
        patches = dialogue.frame_tokens * vision.merge**2
        frame = stack(patches, vision.layers, vision.width, vision.mlp_width, vision.heads)
        total += dialogue.config.max_turns * frame
    return total


def _logits(job: Job, rows: int) -> int:
    rollout = job.config.rollout
    every = (
        rows * rollout.max_turns * rollout.max_reply_tokens * job.model_config.decoder.vocab_size
    )
    return min(every, LOGITS_PER_CHUNK)

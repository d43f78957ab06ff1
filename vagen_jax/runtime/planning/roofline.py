"""A projection of a step's time from published peaks. Nothing here is a measurement."""

import math
from collections.abc import Mapping

import jax.numpy as jnp

from vagen_jax.collectors.device import DeviceCollector
from vagen_jax.config.schema import Config
from vagen_jax.judge.model.mesh import MeshModel
from vagen_jax.models.config import ModelConfig
from vagen_jax.models.parallel.axes import batch_shards
from vagen_jax.models.parallel.mesh import count_nodes
from vagen_jax.rollout.device.dialogue import DeviceDialogue
from vagen_jax.runtime.accelerators import Accelerator
from vagen_jax.runtime.flops import Work, forward, matrix_values, step_flops
from vagen_jax.runtime.planning.hlo import Traffic
from vagen_jax.runtime.planning.programs import (
    calls_per_step,
    chunks_per_turn,
    judge_requests_per_host,
)
from vagen_jax.training import memory
from vagen_jax.training.learner.passes import Learner

# Pre-training reaches 40 to 46% of an H100's peak, which no RL trainer is known to beat.
COMPUTE_SHARE, BANDWIDTH_SHARE = 0.4, 0.7
SECONDS_PER_COLLECTIVE, SECONDS_PER_KERNEL = 1e-5, 3e-6
_TOKENS_PER_JUDGEMENT = 80
# As the compiler has them for Qwen2.5-VL on one H100.
_KERNELS_IN_A_LAYER, _KERNELS_AROUND_THE_LAYERS = 15, 30


def assumptions(platform: str) -> str:
    """Says in words what `project` takes for granted."""
    launches = f"{SECONDS_PER_KERNEL * 1e6:.0f} a kernel in decoding, " * (platform == "gpu")
    return (
        f"{COMPUTE_SHARE:.0%} of peak FLOPs, {BANDWIDTH_SHARE:.0%} of memory and link bandwidth, "
        f"{SECONDS_PER_COLLECTIVE * 1e6:.0f} microseconds a collective, {launches}"
        "nothing overlapped, every reply at its full budget, and no time on the host"
    )


def estimated_kernels(model: ModelConfig) -> int:
    """Estimates the kernels that a GPU launches for each token, where nothing has been compiled."""
    return _KERNELS_IN_A_LAYER * model.decoder.layers + _KERNELS_AROUND_THE_LAYERS


def project(
    collector: DeviceCollector,
    judge: MeshModel | None,
    accelerator: Accelerator,
    compiled: Mapping[str, Traffic],
    kernels_per_token: int,
) -> dict[str, float]:
    """Returns the seconds of each phase of a step, and of the "collectives" in all of them.

    `compiled` has the traffic of one call of a program. For the others it comes from a formula.
    """
    config, dialogue, devices = collector.config, collector.dialogue, collector.model.devices
    model, mesh = collector.model.config, collector.model.mesh
    learner = Learner.of(config, dialogue.distribution, mesh)
    rate = accelerator.flops * COMPUTE_SHARE
    flops = _computed_flops(config, model, dialogue, learner)
    seconds = {phase: amount / (rate * mesh.size) for phase, amount in flops.items()}

    # Each token of a rollout also waits for the weights, the caches and the kernels' launches.
    text, chunks = model.decoder, chunks_per_turn(config, mesh)
    episodes = config.train.batch_size // batch_shards(mesh)
    weights = matrix_values(model, "decoder.layers") + text.vocab_size * text.width
    moved = chunks * weights / mesh.shape["tp"] * jnp.dtype(model.dtype).itemsize
    moved += memory.kv_cache_bytes(model, mesh, memory.cached_tokens(dialogue, episodes))
    moved += 2 * memory.recurrent_state_bytes(model, mesh, episodes)
    launching = chunks * kernels_per_token * SECONDS_PER_KERNEL
    per_token = moved / (accelerator.bandwidth * BANDWIDTH_SHARE) + launching
    seconds["rollout"] += config.rollout.max_turns * config.rollout.max_reply_tokens * per_token

    if judge is not None:
        work = Work(judge_requests_per_host(config, devices) * _TOKENS_PER_JUDGEMENT, 0, 0, 0, 0)
        seconds["judge"] = forward(judge.model_config, work).decoder / (rate * judge.mesh.size)

    seconds["collectives"], nodes = 0.0, count_nodes(devices)
    for name, calls in calls_per_step(config, collector.model, None).items():
        sent, operations = compiled.get(name) or _estimated_traffic(config, model, learner, name)
        each = sent / (accelerator.links * BANDWIDTH_SHARE) + operations * SECONDS_PER_COLLECTIVE
        if name == "update" and nodes > 1:
            # Each device's shard of the gradient crosses the network, there and back.
            shard = matrix_values(model, "") * 4 * nodes / mesh.size
            each += 2 * shard / (accelerator.network * BANDWIDTH_SHARE)
        seconds["collectives"] += calls * each
    return seconds


def _computed_flops(
    config: Config, model: ModelConfig, dialogue: DeviceDialogue, learner: Learner
) -> dict[str, float]:
    """Counts the FLOPs of a step at full length, with padding, remat and supervised examples."""
    batch, turns, row = config.train.batch_size, config.rollout.max_turns, dialogue.row_tokens
    tokens = batch * dialogue.contexts.rows(turns) * row
    work = Work(
        tokens=tokens,
        attended=tokens * (len(dialogue.prefix) + row / 2),
        generated=batch * turns * config.rollout.max_reply_tokens,
        frames=batch * turns * len(dialogue.frame_grids),
        frame_tokens=dialogue.frame_tokens,
    )
    flops = step_flops(config, model, work)
    if model.remat:
        decoder, head, tower = forward(model, work)
        models = 1 + (config.model.critic == "separate")
        again = (decoder + tower * (not model.frozen_tower)) * models
        flops["update"] += config.train.epochs * (again + head)
    if config.envrl.enabled:
        examples = batch * turns * memory.envrl_tokens_per_turn(config, dialogue)
        flops["update"] *= 1 + examples / tokens
    one_turn = learner.buckets(turns)[0] / turns
    flops["update"] *= 1 + config.self_imitation.examples_per_episode * one_turn
    rows = learner.microbatch_shape(config.update_size)
    flops["update"] *= math.prod(rows) / config.update_size  # Some only fill the mesh.
    return flops


def _estimated_traffic(config: Config, model: ModelConfig, learner: Learner, name: str) -> Traffic:
    """Estimates a program's traffic: FSDP moves the weights for each pass and for its prefix."""
    train, mesh = config.train, learner.mesh
    if mesh.size == 1:
        return Traffic(0, 0)
    episodes = {"baselines": train.batch_size, "update": config.update_size}.get(name, 1)
    microbatches = learner.microbatch_shape(episodes)[0]
    passes = microbatches + (1 if config.rollout.share_prefix else microbatches)
    passes *= 4 if name == "update" else 1
    size = matrix_values(model, "") * jnp.dtype(model.dtype).itemsize / mesh.shape["tp"]
    return Traffic(passes * size, passes * 7 * model.decoder.layers)

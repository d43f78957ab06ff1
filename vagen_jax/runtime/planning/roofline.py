"""A projection of a step's time from published peaks. Nothing here is a measurement."""

from collections.abc import Mapping

import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from vagen_jax.collectors.collector import Collector
from vagen_jax.config.schema import Config
from vagen_jax.judge.model.mesh import MeshModel
from vagen_jax.models.config import ModelConfig
from vagen_jax.models.parallel.axes import batch_shards
from vagen_jax.models.parallel.mesh import count_nodes
from vagen_jax.rollout.dialogue import Dialogue
from vagen_jax.runtime.accelerators import Accelerator
from vagen_jax.runtime.flops import Work, forward, matrix_values, step_flops
from vagen_jax.runtime.planning.hlo import Traffic
from vagen_jax.runtime.planning.programs import (
    calls_per_step,
    chunks_per_turn,
    judge_requests_per_host,
)
from vagen_jax.runtime.planning.typical import Typical
from vagen_jax.training import memory
from vagen_jax.training.learner.shapes import encodes_at_once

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
        "nothing overlapped, every turn played, replies of a tenth of their budget to all of it, "
        "and no time on the host"
    )


def estimated_kernels(model: ModelConfig) -> int:
    """Estimates the kernels that a GPU launches for each token, where nothing has been compiled."""
    return _KERNELS_IN_A_LAYER * model.decoder.layers + _KERNELS_AROUND_THE_LAYERS


def project(
    collector: Collector,
    judge: MeshModel | None,
    accelerator: Accelerator,
    compiled: Mapping[str, Traffic],
    kernels_per_token: int,
    packed: Mapping[str, Typical],
) -> dict[str, float]:
    """Returns the seconds of each phase of a step, and of the "collectives" in all of them.

    `compiled` has the traffic of one call of a program. For the others it comes from a formula.
    `packed` has the learner's passes, for "baselines" and for "update".
    """
    config, dialogue, devices = collector.config, collector.dialogue, collector.model.devices
    model, mesh = collector.model.config, collector.model.mesh
    rate = accelerator.flops * COMPUTE_SHARE
    flops = _computed_flops(config, model, dialogue, packed)
    seconds = {phase: amount / (rate * mesh.size) for phase, amount in flops.items()}

    # Each token of a rollout also waits for the weights, the caches and the kernels' launches.
    text, chunks = model.decoder, chunks_per_turn(config, mesh)
    episodes = config.train.batch_size // batch_shards(mesh)
    itemsize, layers = jnp.dtype(model.dtype).itemsize, matrix_values(model, "decoder.layers")
    layers //= mesh.shape["fsdp"] if text.experts else 1  # Nearly all of them stay sharded.
    weights = layers * (1 if model.int8 else itemsize) + text.vocab_size * text.width * itemsize
    moved = chunks * weights / mesh.shape["tp"]
    moved += memory.rollout_cache_bytes(model, mesh, dialogue, episodes)
    moved += 2 * memory.recurrent_state_bytes(model, mesh, episodes)
    launching = chunks * kernels_per_token * SECONDS_PER_KERNEL
    per_token = moved / (accelerator.bandwidth * BANDWIDTH_SHARE) + launching
    seconds["rollout"] += config.rollout.max_turns * config.rollout.max_reply_tokens * per_token

    if judge is not None:
        work = Work(judge_requests_per_host(config, devices) * _TOKENS_PER_JUDGEMENT, 0, 0, 0, 0)
        seconds["judge"] = forward(judge.model_config, work).decoder / (rate * judge.mesh.size)

    seconds["collectives"], nodes = 0.0, count_nodes(devices)
    for name, calls in calls_per_step(config, collector.model, None).items():
        sent, operations = compiled.get(name) or _estimated_traffic(model, mesh, name)
        if name == "rollout" and "prefill" in compiled:  # The host driver calls both in each turn.
            sent, operations = config.rollout.max_turns * np.add(
                compiled[name], compiled["prefill"]
            )
        each = sent / (accelerator.links * BANDWIDTH_SHARE) + operations * SECONDS_PER_COLLECTIVE
        if name == "update" and nodes > 1:
            # Each device's shard of the gradient crosses the network, there and back.
            shard = matrix_values(model, "") * 4 * nodes / mesh.size
            each += 2 * shard / (accelerator.network * BANDWIDTH_SHARE)
        seconds["collectives"] += calls * each * (packed[name].passes_each if name in packed else 1)
    return seconds


def _computed_flops(
    config: Config, model: ModelConfig, dialogue: Dialogue, packed: Mapping[str, Typical]
) -> dict[str, float]:
    """Counts the FLOPs of a step, with padding, remat and supervised examples."""
    batch, turns = config.train.batch_size, config.rollout.max_turns
    # A rollout computes every episode for as long as its longest, which is nearly at full length.
    lengths = np.full(batch * dialogue.sizes.rows, dialogue.sizes.row_tokens)
    most = (
        batch * turns * config.rollout.max_reply_tokens,
        batch * turns * len(dialogue.frame_grids),
    )
    played = Work.of(len(dialogue.prefix), lengths, *most, dialogue.frame_tokens)
    read, learnt = (
        Work.total([p.computed for p in packed[n].passes]) for n in ("baselines", "update")
    )
    decoder, head, tower = forward(model, learnt)
    # Chunks of logits and of frames are computed again, and so is each layer under remat.
    again = decoder * model.remat + tower * (not model.frozen_tower and not encodes_at_once(model))
    again = config.train.epochs * (again * (1 + (config.model.critic == "separate")) + head)
    update = (step_flops(config, model, learnt)["update"] + again) * config.train.minibatches
    if config.envrl.enabled:
        update *= memory.episode_bounds(config, dialogue).slots * batch / lengths.sum()
    return {
        "rollout": step_flops(config, model, played)["rollout"],
        "baselines": step_flops(config, model, read)["baselines"] / packed["baselines"].minibatches,
        "update": update / packed["update"].minibatches,
    }


def _estimated_traffic(model: ModelConfig, mesh: Mesh, name: str) -> Traffic:
    """Estimates the traffic of one call of a program. FSDP moves the weights for each pass."""
    if mesh.size == 1:
        return Traffic(0, 0)
    passes = {"rollout": 2, "baselines": 1, "update": 4}[name]
    size = matrix_values(model, "") * jnp.dtype(model.dtype).itemsize / mesh.shape["tp"]
    return Traffic(passes * size, passes * 7 * model.decoder.layers)

"""A projection of a step's time from published peaks. Nothing here is a measurement."""

import math
from collections.abc import Mapping

import jax.numpy as jnp

from vagen_jax.collectors.device import DeviceCollector
from vagen_jax.judge.model.mesh import MeshModel
from vagen_jax.models.parallel.mesh import count_nodes
from vagen_jax.runtime.accelerators import Chip
from vagen_jax.runtime.planning.collectives import Traffic
from vagen_jax.runtime.planning.flops import Work, forward, matrix_values, step_flops
from vagen_jax.runtime.planning.memory import (
    cached_tokens,
    cached_values,
    envrl_tokens_per_turn,
    state_bytes,
)
from vagen_jax.runtime.planning.programs import (
    calls_per_step,
    chunks_per_turn,
    learner_of,
    requests_per_host,
)

# Pre-training reaches 40 to 46% of an H100's peak, which no RL trainer is known to beat.
COMPUTE_SHARE, BANDWIDTH_SHARE = 0.4, 0.7
SECONDS_PER_COLLECTIVE, SECONDS_PER_KERNEL = 1e-5, 3e-6
_TOKENS_PER_JUDGEMENT = 80


def assumptions(chip: Chip) -> str:
    launches = f"{SECONDS_PER_KERNEL * 1e6:.0f} a kernel in decoding, " * (chip.platform == "gpu")
    return (
        f"{COMPUTE_SHARE:.0%} of peak FLOPs, {BANDWIDTH_SHARE:.0%} of memory and link bandwidth, "
        f"{SECONDS_PER_COLLECTIVE * 1e6:.0f} microseconds a collective, {launches}"
        "nothing overlapped, every reply at its full budget, and no time on the host"
    )


def project(
    collector: DeviceCollector,
    judge: MeshModel | None,
    chip: Chip,
    compiled: Mapping[str, Traffic],
    kernels_per_token: int,
) -> dict[str, float]:
    """Seconds for each phase of a step, and for what all of them send.

    `compiled` has the traffic of one call of a program. For the others it comes from a formula.
    """
    config, model, dialogue, mesh = (
        collector.config,
        collector.model.config,
        collector.dialogue,
        collector.model.mesh,
    )
    batch, turns, row = config.train.batch_size, config.rollout.max_turns, dialogue.row_tokens
    budget, value = turns * config.rollout.max_reply_tokens, jnp.dtype(model.dtype).itemsize
    tokens = batch * dialogue.contexts.rows(turns) * row
    work = Work(
        tokens=tokens,
        attended=tokens * (len(dialogue.prefix) + row / 2),
        generated=batch * budget,
        frames=batch * turns * len(dialogue.frame_grids),
        frame_tokens=dialogue.frame_tokens,
    )
    flops, rate = step_flops(config, model, work), chip.flops * COMPUTE_SHARE
    if model.remat:
        decoder, head, tower = forward(model, work)
        again = (decoder + tower * (not model.frozen_tower)) * (
            1 + (config.model.critic == "separate")
        )
        flops["update"] += config.train.epochs * (again + head)
    if config.envrl.enabled:
        flops["update"] *= 1 + batch * turns * envrl_tokens_per_turn(collector) / tokens
    rows = learner_of(collector).microbatch_shape(config.train.minibatch_size)
    flops["update"] *= math.prod(rows) / config.train.minibatch_size  # Some only fill the mesh.
    seconds = {phase: amount / (rate * mesh.size) for phase, amount in flops.items()}

    text, tp = model.decoder, mesh.shape["tp"]
    weights = (matrix_values(model, "decoder.layers") + text.vocab_size * text.width) / tp
    read = chunks_per_turn(collector) * weights + cached_tokens(collector) * cached_values(
        model, mesh
    )
    moved = read * value + 2 * state_bytes(collector)
    launching = chunks_per_turn(collector) * kernels_per_token * SECONDS_PER_KERNEL
    seconds["rollout"] += budget * (moved / (chip.bandwidth * BANDWIDTH_SHARE) + launching)

    if judge is not None:
        tokens = requests_per_host(collector) * _TOKENS_PER_JUDGEMENT
        seconds["judge"] = forward(judge.model_config, Work(tokens, 0, 0, 0, 0)).decoder / (
            rate * judge.mesh.size
        )
    seconds["collectives"] = sum(
        calls * _sending(collector, chip, name, compiled.get(name))
        for name, calls in calls_per_step(collector, judge).items()
        if name != "judge"
    )
    return seconds


def _sending(
    collector: DeviceCollector, chip: Chip, program: str, compiled: Traffic | None
) -> float:
    sent, operations = compiled or _by_formula(collector, program)
    seconds = sent / (chip.links * BANDWIDTH_SHARE) + operations * SECONDS_PER_COLLECTIVE
    if program == "update" and count_nodes(collector.model.devices) > 1:
        # Each device's shard of the gradient crosses the network, there and back.
        shard = (
            matrix_values(collector.model.config, "")
            * 4
            * count_nodes(collector.model.devices)
            / collector.model.mesh.size
        )
        seconds += 2 * shard / (chip.network * BANDWIDTH_SHARE)
    return seconds


def _by_formula(collector: DeviceCollector, program: str) -> Traffic:
    """FSDP moves the weights for each pass, and again for the system prompt's."""
    model, train = collector.model.config, collector.config.train
    if collector.model.mesh.size == 1:
        return Traffic(0, 0)
    episodes = {"baselines": train.batch_size, "update": train.largest_minibatch}.get(program, 1)
    microbatches = learner_of(collector).microbatch_shape(episodes)[0]
    passes = microbatches + (1 if collector.config.rollout.share_prefix else microbatches)
    passes *= 4 if program == "update" else 1
    size = (
        matrix_values(model, "")
        * jnp.dtype(model.dtype).itemsize
        / collector.model.mesh.shape["tp"]
    )
    return Traffic(passes * size, passes * 7 * model.decoder.layers)

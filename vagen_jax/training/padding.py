"""How many of the tokens that a step computes belong to no episode."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Int

from vagen_jax.models.axes import batch_shards
from vagen_jax.rollout.shifts import shift_size
from vagen_jax.rollout.trajectory import Trajectory
from vagen_jax.training.job import Job


def padding_share(
    job: Job, trajectory: Trajectory, minibatches: Sequence[Int[np.ndarray, " chosen"]]
) -> float:
    """Over the rollout, the baselines and the updates. The system prompt is left out."""
    config, turns = job.config, np.asarray(trajectory.played).sum(axis=1)
    learners = 1 + (config.model.critic == "separate")
    computed = (
        _slots_in_rollout(job, np.asarray(trajectory.reply.length))
        + config.baseline_passes * job.passes.slots_computed(turns)
        + learners * sum(job.passes.slots_computed(turns[chosen]) for chosen in minibatches)
    )
    passes = 1 + config.baseline_passes + learners * config.train.epochs
    return float(1 - passes * (trajectory.turn >= 0).sum() / computed)


def _slots_in_rollout(job: Job, lengths: Int[np.ndarray, "episode turn"]) -> int:
    """A shift reads prompts at their full width, and decodes until its longest reply ends."""
    config, shards = job.config.rollout, batch_shards(job.mesh)
    by_device = lengths.T.reshape(config.max_turns, shards, -1)
    size = shift_size(by_device.shape[-1], config.episodes_at_once)
    in_order = np.take_along_axis(by_device, np.argsort(by_device == 0, kind="stable"), axis=-1)
    longest = in_order.reshape(config.max_turns, shards, -1, size).max(axis=(1, 3))
    is_run = (longest > 0) | (size == by_device.shape[-1])
    prompt = job.dialogue.turn_tokens - config.max_reply_tokens
    return int(shards * size * (prompt + longest)[is_run].sum())

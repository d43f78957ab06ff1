"""How many of the tokens that a step computes belong to no episode."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Int

from vagen_jax.collectors.device import DeviceJob
from vagen_jax.models.parallel.axes import batch_shards
from vagen_jax.rollout.sampling.chunks import shift_size
from vagen_jax.rollout.trajectory import Trajectory


def padding_share(
    job: DeviceJob, trajectory: Trajectory, minibatches: Sequence[Int[np.ndarray, " chosen"]]
) -> float:
    """Over rollout, baselines and updates, less the system prompt and EnvRL's examples."""
    config, turns = job.config, np.asarray(trajectory.played).sum(axis=1)
    learners = 1 + (config.model.critic == "separate")
    harness, tokens = job.dialogue.harness, (trajectory.turn >= 0).sum(axis=1)
    computed = (
        _slots_in_rollout(job, harness.prompt_tokens, np.asarray(trajectory.reply.length))
        + config.baseline_passes * _slots_in_pass(job, turns)
        + learners * sum(_slots_in_pass(job, turns[chosen]) for chosen in minibatches)
    )
    if (summary := trajectory.summary) is not None:
        computed += _slots_in_rollout(job, harness.request_tokens, np.asarray(summary.length))
    learnt = sum(tokens[chosen].sum() for chosen in minibatches)
    return float(1 - ((1 + config.baseline_passes) * tokens.sum() + learners * learnt) / computed)


def _slots_in_rollout(job: DeviceJob, prompt: int, lengths: Int[np.ndarray, "episode turn"]) -> int:
    """A shift reads prompts at their full width, and decodes until its longest reply ends."""
    config, shards = job.config.rollout, batch_shards(job.mesh)
    by_device = lengths.T.reshape(config.max_turns, shards, -1)
    size = shift_size(by_device.shape[-1], config.episodes_at_once)
    in_order = np.take_along_axis(by_device, np.argsort(by_device == 0, kind="stable"), axis=-1)
    longest = in_order.reshape(config.max_turns, shards, -1, size).max(axis=(1, 3))
    is_run = (longest > 0) | (size == by_device.shape[-1])
    return int(shards * size * (prompt + longest)[is_run].sum())


def _slots_in_pass(job: DeviceJob, turns: Int[np.ndarray, " episode"]) -> int:
    """Over episodes of so many turns."""
    passes, dialogue = job.passes, job.dialogue
    rows = passes.layout(len(turns))[1]
    longest = np.sort(turns)[::-1][::rows]
    buckets = np.array(passes.buckets)[np.searchsorted(passes.buckets, longest)].tolist()
    return rows * sum(dialogue.harness.rows(each) * dialogue.most_tokens(each) for each in buckets)

"""Supervised lessons before RL: the reply format, true descriptions, and how to finish a game.

The demonstrator follows the solver only when a win is near, and moves at random otherwise. So
RL is left the real problem, which is getting there. The critic learns the demonstrations' returns,
so that RL starts with a baseline.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np
from jaxtyping import Array

from vagen_jax.collectors.collector import Job
from vagen_jax.collectors.host import failure_warning
from vagen_jax.collectors.spare_levels import with_spare_levels
from vagen_jax.errors import TrainingError
from vagen_jax.rewards.judging import judge
from vagen_jax.rollout.sampling.distribution import Distribution
from vagen_jax.rollout.sampling.keys import Phase, episode_seeds
from vagen_jax.rollout.trajectory import Stop, Trajectory
from vagen_jax.runtime import hosts
from vagen_jax.runtime.progress import say
from vagen_jax.training.advantages import Targets, observed_returns
from vagen_jax.training.learner.losses import LossWeights
from vagen_jax.training.learner.optimiser import Learner, StepSize, scheduled_rate
from vagen_jax.training.learner.passes import Passes
from vagen_jax.training.learner.update import updated

_STEPS_PER_DRAW = 8  # Demonstrations are cheaper in bulk.

Teach = Callable[[Learner, int, StepSize], tuple[Learner, Array]]
"""Takes one step, given its number, and also returns the loss."""


def cold_start(
    job: Job, learner: Learner, first: int = 1, teach: Teach | None = None
) -> Iterator[tuple[int, Learner, float]]:
    """Each step's number, learner and loss. A step uses up the learner before it."""
    config, teach = job.config.cold_start, teach or _from_the_script(job)
    for step in range(first, config.steps + 1):
        rate = scheduled_rate(config.learning_rate, step, config.steps // 20, config.steps)
        size = StepSize.of(job.config.train, rate)
        # A boost is meant for RL's far smaller rates.
        size = size._replace(value_head_scale=min(size.value_head_scale, 1.0))
        learner, loss = teach(learner, step, size)
        skipped, loss = hosts.fetch((learner.skipped, loss), job.mesh)
        if skipped >= job.config.train.max_skipped_updates:
            raise TrainingError(
                f"the cold start's gradients are not finite at step {step}; "
                "start a new run with a lower cold_start.learning_rate"
            )
        yield step, learner, float(loss)


def _from_the_script(job: Job) -> Teach:
    config, (passes, room) = job.config.cold_start, _passes_and_room(job)
    value = 0.0 if job.config.algorithm.uses_groups else config.value_coef
    # With no advantages and no clipping, this is what is left of PPO's loss.
    weights = LossWeights(1.0, math.inf, value, entropy=0.0, kl=0.0, imitation=1.0)

    @lru_cache(maxsize=1)
    def drawn(draw: int) -> tuple[Trajectory, Targets]:
        lessons = demonstrations(job, draw)
        return lessons, Targets.only(np.asarray(observed_returns(job.config, lessons)))

    def teach(learner: Learner, step: int, size: StepSize) -> tuple[Learner, Array]:
        draw, place = divmod(step - 1, _STEPS_PER_DRAW)
        lessons, targets = drawn(draw)
        episodes = place * config.batch_size + np.arange(config.batch_size)
        early = step <= config.first_turn_share * config.steps
        taught = _first_turn(lessons) if early else lessons
        batches, _ = passes.split(taught, targets, episodes, room)
        learner, metrics = updated(passes, learner, batches, weights, size)
        return learner, metrics["loss"]

    return teach


def demonstrations(job: Job, draw: int) -> Trajectory:
    config = job.config.cold_start
    count = _STEPS_PER_DRAW * config.batch_size
    trajectory, episodes, _ = with_spare_levels(
        lambda seeds: job.demonstrate(job.training_levels(seeds), seeds),
        partial(episode_seeds, job.config.seed, Phase.COLD_START, draw),
        count,
    )
    if warning := failure_warning(episodes):
        say(f"warning: in the cold start, {warning}")
    if (channel := job.dialogue.channel) is not None:
        trajectory = _with_thoughts_untaught(trajectory, channel.end_id)
    trajectory = judge(job.config, job.dialogue, trajectory, episodes=episodes).trajectory
    # What broke an environment is nothing to imitate.
    length = trajectory.reply.length * (trajectory.stop != Stop.BROKEN)[:, None]
    return replace(trajectory, reply=trajectory.reply._replace(length=length))


def _passes_and_room(job: Job) -> tuple[Passes, int]:
    """RL's own where they serve, so that one compiled update does for both."""
    passes, rollout = job.passes.without_transitions(), job.config.rollout
    size = job.config.cold_start.batch_size
    if rollout.has_grammar or rollout.temperature != 1:
        # Without the grammar, so that the format is learnt and not only enforced.
        return replace(passes, distribution=Distribution(job.dialogue.vocabulary.banned)), size
    in_rl = job.config.train.largest_minibatch
    return passes, max(size, in_rl) if passes.layout(size)[1] == passes.layout(in_rl)[1] else size


def _with_thoughts_untaught(lessons: Trajectory, end_id: int) -> Trajectory:
    """A script's thought is a word or nothing, which would teach the model to stop thinking."""
    closes = np.asarray(lessons.reply.ids) == end_id
    up_to_the_close = np.arange(closes.shape[-1]) <= closes.argmax(-1, keepdims=True)
    is_thought = up_to_the_close & closes.any(-1, keepdims=True)
    return replace(lessons, reply=lessons.reply._replace(forced=is_thought))


def _first_turn(lessons: Trajectory) -> Trajectory:
    """Much the cheapest, and with no older frame to mistake for the current one."""
    length = lessons.reply.length * (np.arange(lessons.reply.length.shape[1]) == 0)
    return replace(lessons, reply=lessons.reply._replace(length=length))

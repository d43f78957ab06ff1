"""One step of RL: levels, rollout, rewards, advantages, update."""

from typing import NamedTuple

import numpy as np

from vagen_jax.jobs.job import Job
from vagen_jax.rewards.control import shuffled
from vagen_jax.rewards.judged import Judged
from vagen_jax.rewards.judging import start_judging
from vagen_jax.rollout.keys import Phase, episode_seeds
from vagen_jax.training.advantages import make_targets, measure_baselines
from vagen_jax.training.optimiser import scheduled_rate
from vagen_jax.training.selection import draw_minibatches, filter_factors
from vagen_jax.training.state import TrainState
from vagen_jax.training.step_metrics import Clock, learning_metrics, speed_metrics
from vagen_jax.training.update import ppo_step


class Step(NamedTuple):
    state: TrainState
    metrics: dict[str, float]
    judged: Judged
    judge_failed: bool  # Too often, so nothing was learnt.


def train_step(job: Job, state: TrainState, step: int) -> Step:
    """All randomness follows from the seed and `step`, so there is no other state to save."""
    config, passes, group, clock = job.config, job.passes, job.config.group_size, Clock()
    policy, critic = state.actor.policy, None if state.critic is None else state.critic.policy
    seeds = episode_seeds(config.seed, Phase.TRAINING, step, config.train.batch_size)
    generator = np.random.default_rng([config.seed, step])

    with clock.timing("rollout"):
        # A group's episodes share their level, and each samples with its own seed.
        levels = job.training_levels(seeds[::group].repeat(group, axis=0))
        trajectory, episodes, clock.environments = job.roll_out(policy, levels, seeds)

    # The judge works while the policy's mesh computes values and reference log-probs.
    wait_for_judge = start_judging(config, job.dialogue, trajectory, job.judge, group, episodes)
    baselines = measure_baselines(config, passes, policy, state.reference, trajectory, critic)
    with clock.timing("judge_wait"):
        judged = wait_for_judge()
    trajectory = judged.trajectory
    if config.control.shuffle_rewards:
        trajectory = shuffled(trajectory, generator)

    targets = make_targets(config, job.dialogue, trajectory, baselines)
    factors = filter_factors(config, trajectory)
    targets = targets._replace(advantages=targets.advantages * factors[:, None, None])

    # Step 0 measures the policy as it is before any RL.
    judge_failed = judged.failure_rate > config.judge.max_failure_rate
    learns = step > 0 and not judge_failed and factors.any()
    pace = scheduled_rate(1.0, step, config.train.warmup_steps, config.train.decay_steps)
    minibatches = draw_minibatches(config.train, factors, generator)
    with clock.timing("update"):
        state, losses = ppo_step(
            config, passes, state, trajectory, targets, pace if learns else None, minibatches, step
        )

    metrics = learning_metrics(job, judged, targets, factors, losses, pace)
    metrics |= speed_metrics(job, judged, minibatches, clock)
    return Step(state, metrics, judged._replace(advantages=targets.advantages), judge_failed)

"""One step of RL: levels, rollout, rewards, advantages, update."""

from functools import partial
from typing import NamedTuple

import numpy as np

from vagen_jax.collectors.collector import Job, Played, Seeds
from vagen_jax.collectors.spare_levels import with_spare_levels
from vagen_jax.models.policy import Policy
from vagen_jax.rewards.control import shuffled
from vagen_jax.rewards.judged import Judged
from vagen_jax.rewards.judging import start_judging
from vagen_jax.rollout.sampling.keys import Phase, episode_seeds
from vagen_jax.training.advantages import make_targets, measure_baselines
from vagen_jax.training.learner.optimiser import scheduled_rate
from vagen_jax.training.learner.update import GapLimits, ppo_step
from vagen_jax.training.metrics import Clock, learning_metrics, speed_metrics
from vagen_jax.training.selection import draw_minibatches, filter_factors
from vagen_jax.training.state import TrainState


class Step(NamedTuple):
    state: TrainState
    metrics: dict[str, float]
    judged: Judged
    fault: str | None  # Why nothing was learnt, and the run must stop.


def train_step(job: Job, state: TrainState, step: int) -> Step:
    """All randomness follows from the seed and `step`, so there is no other state to save."""
    config, passes, group, clock = job.config, job.passes, job.config.group_size, Clock()
    policy, critic = state.actor.policy, None if state.critic is None else state.critic.policy
    generator = np.random.default_rng([config.seed, step])

    with clock.timing("rollout"):
        trajectory, episodes, clock.environments = _roll_out(job, policy, step)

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

    fault = None
    if judged.failure_rate > (most := config.judge.max_failure_rate):
        fault = f"{judged.failure_warning()}, which is above judge.max_failure_rate={most}"
    # Step 0 measures the policy as it is before any RL.
    learns = step > 0 and fault is None and factors.any()
    pace = scheduled_rate(1.0, step, config.train.warmup_steps, config.train.decay_steps)
    minibatches = draw_minibatches(config.train, factors, generator)
    limits = GapLimits.of(job.model_config, config.rollout.temperature)
    with clock.timing("update"):
        schedule = pace if learns else None, minibatches, step
        state, losses = ppo_step(config, passes, state, trajectory, targets, *schedule, limits)
    if limits.are_passed(losses):
        fault = (
            f"the sampler's log-probs are up to {losses['logprob_gap']:.3g} from the learner's, "
            f"and {losses['logprob_gap_mean']:.3g} on average, so the gradient would be wrong; "
            "`vagen-jax verify` may find the cause, and model.attention=xla may avoid it"
        )

    metrics = learning_metrics(job, judged, targets, factors, losses, pace)
    metrics |= speed_metrics(job, judged, minibatches, clock)
    return Step(state, metrics, judged._replace(advantages=targets.advantages), fault)


def _roll_out(job: Job, policy: Policy, step: int) -> Played:
    config, group = job.config, job.config.group_size

    def play(seeds: Seeds) -> Played:
        # A group's episodes share their level, and each samples with its own seed.
        levels = job.training_levels(seeds[::group].repeat(group, axis=0))
        return job.roll_out(policy, levels, seeds)

    draw = partial(episode_seeds, config.seed, Phase.TRAINING, step)
    return with_spare_levels(play, draw, config.train.batch_size, group)

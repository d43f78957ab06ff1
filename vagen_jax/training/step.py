"""One step of RL: levels, rollout, rewards, advantages, update."""

import time
from typing import NamedTuple

import numpy as np

from vagen_jax.jobs.device_job import DeviceJob
from vagen_jax.jobs.job import Job
from vagen_jax.reports.metrics import episode_metrics, users_metrics
from vagen_jax.rewards.control import shuffled
from vagen_jax.rewards.judged import Judged
from vagen_jax.rewards.judging import start_judging
from vagen_jax.rollout.keys import Phase, episode_seeds
from vagen_jax.training.advantages import make_targets, measure_baselines
from vagen_jax.training.optimiser import scheduled_rate
from vagen_jax.training.padding import padding_share
from vagen_jax.training.performance import performance
from vagen_jax.training.selection import draw_minibatches, filter_factors
from vagen_jax.training.state import TrainState
from vagen_jax.training.update import ppo_step


class Step(NamedTuple):
    state: TrainState
    metrics: dict[str, float]
    judged: Judged
    judge_failed: bool  # Too often, so nothing was learnt.


def train_step(job: Job, state: TrainState, step: int) -> Step:
    """All randomness follows from the seed and `step`, so there is no other state to save."""
    config, train, policy = job.config, job.config.train, state.actor.policy
    seeds = episode_seeds(config.seed, Phase.TRAINING, step, train.batch_size)
    generator = np.random.default_rng([config.seed, step])
    began = time.perf_counter()

    # A group's episodes share their level, and each samples with its own seed.
    group = config.group_size
    levels = job.training_levels(seeds[::group].repeat(group, axis=0))
    played, episodes, waited = job.roll_out(policy, levels, seeds)
    times = {"rollout": time.perf_counter() - began}
    times |= {} if waited is None else {"environments": waited}
    # The judge works while the policy's mesh computes values and reference log-probs.
    wait_for_judge = start_judging(config, job.dialogue, played, job.judge, group, episodes)
    critic = None if state.critic is None else state.critic.policy
    baselines = measure_baselines(config, job.passes, policy, state.reference, played, critic)
    idle_from = time.perf_counter()
    judged = wait_for_judge()
    times |= {"judge": judged.rulings.seconds, "judge_wait": time.perf_counter() - idle_from}

    trajectory = judged.trajectory
    if config.control.shuffle_rewards:
        trajectory = shuffled(trajectory, generator)
    targets = make_targets(config, job.dialogue, trajectory, baselines)
    factors = filter_factors(config, trajectory)
    targets = targets._replace(advantages=targets.advantages * factors[:, None, None])
    # If a filter keeps nothing, the batch is still measured.
    kept = np.flatnonzero(factors) if factors.any() else np.arange(len(factors))
    pace = scheduled_rate(1.0, step, train.warmup_steps, train.decay_steps)
    # Step 0 measures the policy as it is before any RL.
    judge_failed = judged.failure_rate > config.judge.max_failure_rate
    learns = step > 0 and not judge_failed and factors.any()
    minibatches, updating_from = draw_minibatches(train, kept, generator), time.perf_counter()
    state, losses = ppo_step(
        config, job.passes, state, trajectory, targets, pace if learns else None, minibatches, step
    )
    times["update"] = time.perf_counter() - updating_from

    if state.reference is None:
        del losses["kl"]
    if not targets.value_weights.any():
        del losses["value_loss"]
    figures = episode_metrics(judged) | losses | {"learning_rate": pace * train.learning_rate}
    figures |= users_metrics(config, job.dialogue, judged)
    if config.filter.name is not None:
        figures["kept_share"] = float((factors > 0)[played.counted].mean())
    if config.judge.uses_model:
        figures["judge_requests"] = judged.rulings.asked
    times["step"] = time.perf_counter() - began
    speeds = performance(job, played, times, len(kept) / len(factors))
    speeds |= {f"{n}_seconds": t for n, t in times.items()}
    if isinstance(job, DeviceJob):
        speeds["padding_share"] = padding_share(job, played, minibatches)
    metrics = {f"train/{name}": value for name, value in figures.items()}
    metrics |= {f"time/{name}": value for name, value in speeds.items()}
    return Step(state, metrics, judged._replace(advantages=targets.advantages), judge_failed)

"""The four stages of a step of RL: rollout, rewards, advantages and update.

Each takes only what it needs, and all its randomness follows from the seed and the step's number.
`Trainer` calls them in this order.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np

from vagen_jax.collectors.collector import Collector
from vagen_jax.config.schema import Config
from vagen_jax.judge.judges import Judge
from vagen_jax.models.policy import Policy
from vagen_jax.rewards.judging import judge_warning, start_judging
from vagen_jax.rewards.rules import with_shuffled_rewards
from vagen_jax.rollout.record.batch import Batch
from vagen_jax.rollout.sampling.keys import Phase
from vagen_jax.training.advantages import make_targets, measure_baselines, sampler_gaps
from vagen_jax.training.distillation.teacher import Teacher
from vagen_jax.training.dynamic_sampling import with_varied_groups
from vagen_jax.training.learner.data import TrainingData
from vagen_jax.training.learner.envrl import Transitions
from vagen_jax.training.learner.optimiser import scheduled_rate
from vagen_jax.training.learner.passes import Learner
from vagen_jax.training.metrics import step_metrics
from vagen_jax.training.ppo_update import ppo_update
from vagen_jax.training.selection import draw_minibatches, filter_factors
from vagen_jax.training.self_imitation import imitation_examples
from vagen_jax.training.state import ActorCritic


def rollout(config: Config, collector: Collector, policy: Policy, step: int) -> Batch:
    """Plays a step's levels with the policy."""
    with _timing({}, "step", "rollout") as seconds:
        player, size = partial(collector.rollout, policy), config.train.batch_size
        play = partial(collector.collect, player, Phase.TRAINING, step, size, config.group_size)
        resamples = config.filter.dynamic_sampling and step > 0
        batch = with_varied_groups(config, collector, play) if resamples else play()
    return replace(batch, step=step, seconds={**batch.seconds, **seconds})


def score(
    config: Config,
    judge: Judge | None,
    teacher: Teacher | None,
    learner: Learner,
    state: ActorCritic,
    batch: Batch,
) -> Batch:
    """Adds the rewards. While the judge works, the models compute their log-probs and values."""
    policy, critic = state.actor.policy, state.critic.policy if state.critic else None
    with _timing(dict(batch.seconds), "step") as seconds:
        wait_for_judge = start_judging(config, batch, judge, config.group_size)
        trajectory = batch.trajectory
        baselines = measure_baselines(config, learner, policy, state.reference, trajectory, critic)
        if state.lagging:
            gaps = sampler_gaps(learner, state.sampler, trajectory)
            baselines = baselines._replace(sampler_gaps=gaps)
        if teacher is not None:
            with _timing(seconds, "teacher"):
                logprobs, top = teacher.score(batch)
            baselines = baselines._replace(teacher_logprobs=logprobs, teacher_top=top)
        with _timing(seconds, "judge_wait"):
            batch = wait_for_judge()
    return replace(batch, baselines=baselines, targets=None, seconds={**batch.seconds, **seconds})


def advantages(config: Config, batch: Batch) -> Batch:
    """Estimates each token's advantage, filters the groups, and draws the minibatches."""
    assert batch.baselines is not None
    trajectory, generator = batch.trajectory, np.random.default_rng([config.seed, batch.step])
    with _timing(dict(batch.seconds), "step") as seconds:
        if config.control.shuffle_rewards:
            trajectory = with_shuffled_rewards(trajectory, generator)
        targets = make_targets(config, batch.dialogue, trajectory, batch.baselines)
        factors = filter_factors(config, trajectory)
        targets = targets._replace(advantages=targets.advantages * factors[:, None, None])
        minibatches = draw_minibatches(config.train, factors, generator)
    return replace(batch, targets=targets, minibatches=minibatches, seconds=seconds)


def update(
    config: Config, learner: Learner, state: ActorCritic, batch: Batch
) -> tuple[ActorCritic, Batch, dict[str, float], str | None]:
    """Learns from a batch, and uses up `state`. Step 0 only measures the policy before any RL.

    Returns:
        The new state, the batch with its timings, the losses, and any reason why it learnt nothing.
    """
    assert batch.baselines is not None
    train, fault = config.train, _judge_fault(config, batch)
    lr_scale = scheduled_rate(1.0, batch.step, train.warmup_steps, train.decay_steps)
    learns = batch.step > 0 and fault is None and len(batch.minibatches) > 0
    # If a filter kept nothing, the batch is still measured.
    minibatches = batch.minibatches or draw_minibatches(
        train, np.ones(len(batch)), np.random.default_rng([config.seed, batch.step])
    )
    with _timing(dict(batch.seconds), "step", "update") as seconds:
        data, scale = training_data(config, batch), lr_scale if learns else None
        state, losses, gap, slots = ppo_update(
            config,
            learner,
            state,
            data,
            minibatches,
            batch.step,
            scale,
            batch.baselines.sampler_gaps,
        )
        if batch.step > 0 and not (gap or fault):
            state = state.a_step_on()
    losses["learning_rate"] = lr_scale * train.learning_rate
    return (
        state,
        replace(batch, seconds=seconds, slots={**batch.slots, "update": slots}),
        losses,
        gap or fault,
    )


def train_step(
    collector: Collector, state: ActorCritic, step: int, judge: Judge | None = None
) -> tuple[ActorCritic, dict[str, float], Batch]:
    """Takes a whole step without a `Trainer`, for checks that bring their own weights.

    Without `judge`, the exact reader judges. A step that could learn nothing is not an error here,
    and nothing overlaps.
    """
    config, model = collector.config, collector.model
    learner = Learner.of(config, collector.dialogue.distribution, model)
    batch = rollout(config, collector, state.sampler, step)
    batch = advantages(config, score(config, judge, Teacher.open(collector), learner, state, batch))
    state, batch, losses, _ = update(config, learner, state, batch)
    return state, step_metrics(config, learner, model.config, batch, losses), batch


def training_data(config: Config, batch: Batch) -> TrainingData:
    """Returns a batch's conversations, with EnvRL's examples for as long as those have a weight.

    Any of self-imitation's examples follow the episodes, as further ones.
    """
    data = TrainingData.of_episodes(batch.trajectory, batch.targets)
    if any(config.envrl.coefs(batch.step)):
        data = Transitions.of(config, batch.dialogue).added_to(data, batch)
    if config.self_imitation.coef:
        data = data.joined(TrainingData.of_episodes(*imitation_examples(config, batch)))
    top = batch.baselines and batch.baselines.teacher_top
    return data.with_teacher(top) if top else data


def _judge_fault(config: Config, batch: Batch) -> str | None:
    verdicts, most = batch.verdicts, config.judge.max_failure_rate
    assert verdicts is not None
    if verdicts.missing.sum() / max(verdicts.asked.sum(), 1) <= most:
        return None
    return f"{judge_warning(verdicts)}, which is above judge.max_failure_rate={most}"


@contextmanager
def _timing(seconds: dict[str, float], *phases: str) -> Iterator[dict[str, float]]:
    """Adds the time that its body takes to each of these phases."""
    began = time.perf_counter()
    yield seconds
    for phase in phases:
        seconds[phase] = seconds.get(phase, 0.0) + time.perf_counter() - began

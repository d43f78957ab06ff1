"""One step of RL: levels, rollout, rewards, advantages, update."""

import numpy as np

from vagen_jax.envs_jax.levels import draw_levels
from vagen_jax.evaluation.metrics import episode_metrics
from vagen_jax.rollout.keys import Phase, episode_seeds
from vagen_jax.training.announce import format_warning
from vagen_jax.training.job import Job
from vagen_jax.training.optimiser import scheduled_rate
from vagen_jax.training.rewards import judge, shuffled
from vagen_jax.training.state import TrainState
from vagen_jax.training.update import make_targets, ppo_step


def train_step(
    job: Job, state: TrainState, step: int
) -> tuple[TrainState, dict[str, float], str | None]:
    """The new state, the step's metrics, and any warning.

    All randomness follows from the seed and `step`, so there is no other state to save.
    """
    config, train, policy = job.config, job.config.train, state.actor.policy
    seeds = episode_seeds(config.seed, Phase.TRAINING, step, train.batch_size)
    generator = np.random.default_rng([config.seed, step])

    levels = draw_levels(job.dialogue.env, "train", seeds)
    judged = judge(config, job.dialogue, job.play(policy, levels, seeds))
    trajectory = judged.trajectory
    if config.control.shuffle_rewards:
        trajectory = shuffled(trajectory, generator)
    critic = None if state.critic is None else state.critic.policy
    targets = make_targets(config, job.passes, policy, state.reference, trajectory, critic)
    pace = scheduled_rate(1.0, step, train.warmup_steps, train.decay_steps)
    state, losses = ppo_step(config, job.passes, state, trajectory, targets, pace, generator)

    if state.reference is None:
        del losses["kl"]
    metrics = episode_metrics(judged) | losses | {"learning_rate": pace * train.learning_rate}
    return state, metrics, format_warning(job.dialogue, trajectory)

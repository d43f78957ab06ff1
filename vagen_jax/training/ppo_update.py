"""A step's updates of the policy and of any critic, one for each minibatch."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from vagen_jax.config.groups import TrainConfig
from vagen_jax.config.schema import Config
from vagen_jax.models.config import ModelConfig
from vagen_jax.rollout.record.batch import Slots
from vagen_jax.training.learner.data import TrainingData
from vagen_jax.training.learner.envrl import TASKS
from vagen_jax.training.learner.losses import LossWeights
from vagen_jax.training.learner.optimiser import StepSize, new_train_state
from vagen_jax.training.learner.passes import Learner
from vagen_jax.training.learner.update import gap_is_too_large, update
from vagen_jax.training.state import ActorCritic


def ppo_update(
    config: Config,
    learner: Learner,
    state: ActorCritic,
    data: TrainingData,
    minibatches: Sequence[Int[np.ndarray, " chosen"]],
    step: int,
    lr_scale: float | None,
    sampler_gaps: Float[np.ndarray, " token"] | None = None,
) -> tuple[ActorCritic, dict[str, float], str | None, Slots]:
    """Learns from each minibatch in turn, and uses up `state`.

    Args:
        lr_scale: The schedule's share of the peak learning rates. With None, the losses are only
            measured.
        sampler_gaps: If older weights played the batch, the gaps under those. The gaps that an
            update finds are then no fault.

    Returns:
        The new state, the losses, any reason why nothing could be learnt, and the tokens computed.
    """
    train, weights, (actor, critic, *_) = config.train, LossWeights.of(config, step), state
    limited = partial(_with_gap_limit, model=actor.config, temperature=config.rollout.temperature)
    measured, fault = dict[str, float](), None
    if sampler_gaps is not None:
        measured["logprob_gap"] = float(abs(sampler_gaps).max())
        measured["logprob_gap_mean"] = float(abs(sampler_gaps).mean())
        if gap_is_too_large(measured, limited(StepSize.of(train, 0.0))):
            fault, lr_scale = _gap_warning(measured), None
    if critic is None and 0 < train.critic_warmup_steps == step - 1:
        # Adam has counted the steps for which the policy was held, and would misjudge its moments.
        actor = new_train_state(actor.policy, actor.optimiser, learner.mesh, beta2=actor.beta2)
    actor_size, critic_size = _step_sizes(train, step, lr_scale, critic is not None)
    actor_weights = weights if critic is None else weights._replace(value=0.0)
    # However few episodes a filter leaves, they take the same compiled shape.
    copies = 1 + config.self_imitation.examples_per_episode
    padded_size = copies * max(train.largest_minibatch, *map(len, minibatches))
    # After the first update the weights have moved, and a gap is no longer a fault.
    size = actor_size if measured else limited(actor_size)
    history, slots = list[dict[str, Any]](), list[Slots]()
    # Each episode brings its share of the examples that follow the episodes.
    by_copy = np.arange(data.episodes).reshape(copies, -1)
    parts = [data.select(by_copy[:, chosen].ravel()) for chosen in minibatches]
    if config.scores_each_minibatch:
        olds = (learner.forward(actor.policy, each, padded_size).logprobs for each in parts)
        parts = [each.with_old_logprobs(old) for each, old in zip(parts, olds, strict=True)]
    for chosen, own in zip(minibatches, parts, strict=True):
        batches = learner.microbatches(own, padded_size)
        slots += [batch.slots for batch in batches]
        actor, metrics = update(
            learner, actor, batches, actor_weights.for_episodes(len(chosen)), size
        )
        history.append(metrics)
        if gap_is_too_large(metrics, size):
            fault = _gap_warning(metrics)
            break
        if critic is not None:
            batches = learner.microbatches(own.for_critic(), padded_size)
            slots += [batch.slots for batch in batches]
            critic, theirs = update(learner, critic, batches, weights, critic_size)
            metrics["value_loss"] = theirs["value_loss"]
            metrics["loss"] = metrics["loss"] + weights.value * theirs["value_loss"]
            metrics["critic_grad_norm"] = theirs["grad_norm"]
        size = actor_size

    losses = {name: float(np.mean([past[name] for past in history])) for name in history[0]}
    losses |= {name: float(history[0][name]) for name in ("logprob_gap", "logprob_gap_mean")}
    if measured:
        losses |= {"staleness_gap": losses["logprob_gap_mean"]} | measured
    norms = (value for past in history for name, value in past.items() if "grad_norm" in name)
    losses["skipped_updates"] = sum(not np.isfinite(norm) for norm in norms)
    if not any(weights.transitions):
        losses = {name: losses[name] for name in losses if not name.startswith(TASKS)}
    return state._replace(actor=actor, critic=critic), losses, fault, Slots.total(slots)


def _step_sizes(
    train: TrainConfig, step: int, lr_scale: float | None, has_critic: bool
) -> tuple[StepSize, StepSize]:
    """Returns the actor's step size and the critic's. The policy is held while that warms up."""
    actor, critic = (
        StepSize.of(train, (lr_scale or 0.0) * peak)._replace(is_taken=lr_scale is not None)
        for peak in (train.learning_rate, train.critic_lr)
    )
    if step > train.critic_warmup_steps:
        return actor, critic
    if has_critic:
        return actor._replace(is_taken=False), critic
    return actor._replace(only_value_head=step > 0), critic


def _with_gap_limit(size: StepSize, model: ModelConfig, temperature: float) -> StepSize:
    """Limits the log-prob gap to several times its rounding, which a low temperature magnifies."""
    scale = 1 / min(temperature, 1.0)
    if model.dtype == "float32" and model.attention == "xla":
        return size._replace(max_gap=0.01 * scale)
    return size._replace(max_mean_gap=0.15 * scale)


def _gap_warning(metrics: dict[str, Any]) -> str:
    return (
        f"the sampler's log-probs are up to {metrics['logprob_gap']:.3g} from the learner's, "
        f"and {metrics['logprob_gap_mean']:.3g} on average, so the gradient would be wrong; "
        "`vagen-jax verify` may find the cause, and model.attention=xla may avoid it"
    )

"""A step's updates, one for each minibatch."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.stages import Traced
from jaxtyping import Int

from vagen_jax.config.schema import Config
from vagen_jax.models.config import ModelConfig
from vagen_jax.rollout.trajectory import Trajectory
from vagen_jax.runtime import hosts
from vagen_jax.training.advantages import Targets
from vagen_jax.training.learner.losses import LossWeights, critic_gradients, ppo_gradients
from vagen_jax.training.learner.optimiser import (
    Learner,
    StepSize,
    Update,
    apply_gradients,
    new_learner,
)
from vagen_jax.training.learner.passes import Metrics, Microbatches, Passes
from vagen_jax.training.state import TrainState


class GapLimits(NamedTuple):
    """How far the sampler's log-probs may be from the learner's before the model is broken."""

    largest: float = math.inf
    mean: float = math.inf

    @classmethod
    def of(cls, model: ModelConfig, temperature: float) -> "GapLimits":
        """Several times what rounding gives. A low temperature magnifies rounding."""
        scale = 1 / min(temperature, 1.0)
        is_exact = model.dtype == "float32" and model.attention == "xla"
        return cls(largest=0.01 * scale) if is_exact else cls(mean=0.15 * scale)

    def are_passed(self, metrics: Mapping[str, Any]) -> Any:
        """NaN passes neither, since a gradient that is not finite has a rule of its own."""
        return (metrics["logprob_gap"] > self.largest) | (metrics["logprob_gap_mean"] > self.mean)


_NO_LIMITS = GapLimits()


def ppo_step(
    config: Config,
    passes: Passes,
    state: TrainState,
    trajectory: Trajectory,
    targets: Targets,
    pace: float | None,
    minibatches: Sequence[Int[np.ndarray, " chosen"]],
    step: int = 1,
    limits: GapLimits = _NO_LIMITS,
) -> tuple[TrainState, dict[str, float]]:
    """Uses up `state`, whose memory the new one takes over.

    `pace` is the schedule's share of the peak learning rates. With None, nothing is learnt, and
    nor is anything if the first minibatch passes the `limits`.
    """
    if not any(config.envrl.coefs(step)):
        passes = passes.without_transitions()
    if state.critic is None and 0 < config.train.critic_warmup_steps == step - 1:
        # Adam has counted the steps for which the policy was held, and would misjudge its moments.
        actor = state.actor
        fresh = new_learner(actor.policy, actor.optimiser, passes.mesh, beta2=actor.beta2)
        state = state._replace(actor=fresh)
    # However few episodes a filter leaves, they take the same compiled shape.
    history, size = list[Metrics](), max(config.train.largest_minibatch, *map(len, minibatches))
    for chosen in minibatches:
        batches, _ = passes.split(trajectory, targets, chosen, size)
        # After the first update the weights have moved, and a gap is no longer a fault.
        own_limits = _NO_LIMITS if history else limits
        state, metrics = _learn_from(config, passes, state, batches, pace, step, own_limits)
        history.append(metrics)
        if own_limits.are_passed(metrics):
            break

    summary = {name: float(np.mean([past[name] for past in history])) for name in history[0]}
    summary |= {name: float(history[0][name]) for name in ("logprob_gap", "logprob_gap_mean")}
    norms = (value for past in history for name, value in past.items() if "grad_norm" in name)
    summary["skipped_updates"] = sum(not np.isfinite(norm) for norm in norms)
    return state, summary


def updated(
    passes: Passes, learner: Learner, batches: Microbatches, weights: LossWeights, size: StepSize
) -> tuple[Learner, Metrics]:
    """One optimiser step, which uses up `learner`. The metrics stay on the mesh."""
    update, metrics = _update(passes, *learner.parted(), batches, weights, size)
    return learner.after(update), metrics


def trace_update(passes: Passes, learner: Learner, *inputs: Any) -> Traced:
    """What `updated` compiles."""
    own, rest = learner.parted()
    return _update.trace(passes, own, rest, *inputs)


def _learn_from(
    config: Config,
    passes: Passes,
    state: TrainState,
    batches: Microbatches,
    pace: float | None,
    step: int,
    limits: GapLimits,
) -> tuple[TrainState, Metrics]:
    train, weights = config.train, LossWeights.of(config, step)

    def learn(learner: Learner, weights: LossWeights, peak: float) -> tuple[Learner, Metrics]:
        is_held = step <= train.critic_warmup_steps and not learner.is_critic
        size = StepSize.of(train, (pace or 0.0) * peak)._replace(
            is_taken=pace is not None and not (is_held and state.critic is not None),
            only_value_head=is_held and state.critic is None and step > 0,
            most_gap=limits.largest,
            most_mean_gap=limits.mean,
        )
        learner, metrics = updated(passes, learner, batches, weights, size)
        return learner, hosts.fetch(metrics, passes.mesh)

    actor, critic, reference = state
    own = weights if critic is None else weights._replace(value=0.0)
    actor, metrics = learn(actor, own, train.learning_rate)
    if critic is not None and not limits.are_passed(metrics):
        critic, theirs = learn(critic, weights, train.critic_rate)
        metrics |= {
            "value_loss": theirs["value_loss"],
            "loss": metrics["loss"] + weights.value * theirs["value_loss"],
            "critic_grad_norm": theirs["grad_norm"],
        }
    return TrainState(actor, critic, reference), metrics


@partial(jax.jit, static_argnums=0, donate_argnums=1)
def _update(
    passes: Passes,
    own: Update,
    rest: Learner,
    batches: Microbatches,
    weights: LossWeights,
    size: StepSize,
) -> tuple[Update, Metrics]:
    learner = rest.after(own)
    differentiate = critic_gradients if learner.is_critic else ppo_gradients
    gradients, metrics = differentiate(passes, learner.policy, batches, weights)
    if not learner.is_critic:
        is_broken = GapLimits(size.most_gap, size.most_mean_gap).are_passed(metrics)
        size = size._replace(is_taken=size.is_taken & ~is_broken)
    update, norm = apply_gradients(learner, gradients, size, passes.mesh)
    return update, metrics | {"grad_norm": norm}

"""One PPO step: advantages for a batch, then an update for each minibatch."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.stages import Traced
from jaxtyping import Array, Float, Int

from vagen_jax import hosts
from vagen_jax.algorithms import bi_level_gae, grpo, masked_gae, ppo
from vagen_jax.algorithms.gae import whiten
from vagen_jax.config.schema import AlgorithmConfig, Config, TrainConfig
from vagen_jax.models.parameters import Weights
from vagen_jax.models.policy import Policy, trained_weights
from vagen_jax.rollout.scoring import Scores
from vagen_jax.rollout.trajectory import Trajectory, join_turns
from vagen_jax.training.microbatches import Metrics, Microbatches, Passes
from vagen_jax.training.optimiser import Learner, StepSize, Update, apply_gradients
from vagen_jax.training.state import TrainState


class Baselines(NamedTuple):
    logprobs: Float[Array, "episode turn token"]
    values: Float[Array, "episode turn token"]
    reference_logprobs: Float[Array, "episode turn token"]


class Targets(NamedTuple):
    old_logprobs: Float[Array, "episode turn token"]
    old_values: Float[Array, "episode turn token"]
    reference_logprobs: Float[Array, "episode turn token"]
    advantages: Float[Array, "episode turn token"]
    returns: Float[Array, "episode turn token"]

    @classmethod
    def only(cls, returns: Any) -> "Targets":
        nothing: Any = np.zeros_like(returns)
        return cls(nothing, nothing, nothing, nothing, returns)


class LossWeights(NamedTuple):
    clip: float
    value_clip: float
    value: float
    entropy: float
    kl: float
    imitation: float = 0.0  # Of the log-likelihood, for a cold start.

    @classmethod
    def of(cls, config: AlgorithmConfig) -> "LossWeights":
        kl = config.kl_coef if config.kl_is_in_loss else 0.0
        value = 0.0 if config.uses_groups else config.value_coef
        return cls(config.clip, config.value_clip, value, config.entropy_coef, kl)


def measure_baselines(
    config: Config,
    passes: Passes,
    policy: Policy,
    reference: Policy | None,
    trajectory: Trajectory,
    critic: Policy | None = None,
) -> Baselines:
    """The forward passes of a step. They read no reward, so they need not wait for the judge."""
    logprobs, values = trajectory.reply.logprobs, trajectory.reply.values
    if config.recomputes_logprobs:
        logprobs, _, values = passes.scores(policy, trajectory)
    if critic is not None:
        values = passes.values(critic, trajectory)
    anchor = logprobs if reference is None else passes.scores(reference, trajectory).logprobs
    return Baselines(logprobs, values, anchor)


def make_targets(config: AlgorithmConfig, trajectory: Trajectory, baselines: Baselines) -> Targets:
    """Everything that stays fixed during a step's updates, in host memory."""
    logprobs, values, anchor = baselines
    advantages, returns = _estimate(config, trajectory, values, logprobs - anchor)
    return jax.device_get(Targets(logprobs, values, anchor, advantages, returns))


def observed_returns(
    config: AlgorithmConfig, trajectory: Trajectory
) -> Float[np.ndarray, "episode turn token"]:
    """What a critic should learn from episodes that no critic has seen."""
    monte_carlo = config.model_copy(update={"lam": 1.0, "lam_turn": 1.0})
    nothing = np.zeros_like(trajectory.reply.values)
    if config.uses_groups:
        return nothing
    return np.asarray(_estimate(monte_carlo, trajectory, nothing, nothing)[1])


def draw_minibatches(
    train: TrainConfig, generator: np.random.Generator
) -> list[Int[np.ndarray, " chosen"]]:
    """The episodes of each update of a step, over all its epochs."""
    orders = (generator.permutation(train.batch_size) for _ in range(train.epochs))
    return [chosen for order in orders for chosen in np.array_split(order, train.minibatches)]


def ppo_step(
    config: Config,
    passes: Passes,
    state: TrainState,
    trajectory: Trajectory,
    targets: Targets,
    pace: float | None,
    minibatches: Sequence[Int[np.ndarray, " chosen"]],
) -> tuple[TrainState, dict[str, float]]:
    """Uses up `state`, whose memory the new one takes over.

    `pace` is the schedule's share of the peak learning rates. With None, nothing is learnt.
    """
    history, size = [], max(map(len, minibatches))
    for chosen in minibatches:
        batches, _ = passes.split(trajectory, targets, chosen, size)
        state, metrics = _learn_from(config, passes, state, batches, pace)
        history.append(metrics)

    summary = {name: float(np.mean([past[name] for past in history])) for name in history[0]}
    # After the first update the weights have moved, and a gap is no longer a fault.
    summary |= {name: float(history[0][name]) for name in ("logprob_gap", "logprob_gap_mean")}
    norms = (value for past in history for name, value in past.items() if "grad_norm" in name)
    summary["skipped_updates"] = sum(not np.isfinite(norm) for norm in norms)
    return state, summary


def ppo_gradients(
    passes: Passes, policy: Policy, batches: Microbatches, weights: LossWeights
) -> tuple[Weights, Metrics]:
    """Every term is one mean over the minibatch's tokens, however they are split up."""
    chosen_tokens = jnp.maximum(batches.trajectory.loss_mask.sum(), 1)
    generated_tokens = jnp.maximum(batches.trajectory.advantage_mask.sum(), 1)

    def loss(new: Scores, trajectory: Trajectory, targets: Targets) -> tuple[Array, Metrics]:
        chosen, generated = trajectory.loss_mask, trajectory.advantage_mask
        old = _without_padding(trajectory, targets)

        def share(per_token: Array) -> Array:
            return jnp.where(chosen, per_token, 0.0).sum() / chosen_tokens

        policy_loss, clipped = ppo.clipped_policy_loss(
            new.logprobs, old.old_logprobs, old.advantages, weights.clip
        )
        gap = jnp.where(generated, abs(new.logprobs - trajectory.reply.logprobs), 0.0)
        terms = {
            "policy_loss": share(policy_loss),
            "value_loss": _value_errors(new, trajectory, old, weights) / generated_tokens,
            "entropy": share(new.entropy),
            "kl": share(ppo.kl_to_reference(new.logprobs, old.reference_logprobs)),
            "clip_fraction": share(clipped),
            "logprob_gap_mean": share(gap),
            "logprob_gap": gap.max(),
        }
        total = (
            terms["policy_loss"]
            + weights.value * terms["value_loss"]
            - weights.entropy * terms["entropy"]
            + weights.kl * terms["kl"]
            - weights.imitation * share(new.logprobs)
        )
        return total, terms | {"loss": total}

    gradients, parts = passes.gradients(policy, trained_weights(policy), batches, loss)
    metrics = {name: part.sum() for name, part in parts.items()}
    return gradients, metrics | {"logprob_gap": parts["logprob_gap"].max()}


def critic_gradients(
    passes: Passes, critic: Policy, batches: Microbatches, weights: LossWeights
) -> tuple[Weights, Metrics]:
    """The value term alone, for a separate critic."""
    tokens = jnp.maximum(batches.trajectory.advantage_mask.sum(), 1)

    def loss(new: Scores, trajectory: Trajectory, targets: Targets) -> tuple[Array, Metrics]:
        share = (
            _value_errors(new, trajectory, _without_padding(trajectory, targets), weights) / tokens
        )
        return weights.value * share, {"value_loss": share}

    trained = trained_weights(critic, as_critic=True)
    gradients, parts = passes.gradients(critic, trained, batches, loss)
    return gradients, {"value_loss": parts["value_loss"].sum()}


def _without_padding(trajectory: Trajectory, targets: Targets) -> Targets:
    """Masking only the loss would still let a NaN into the gradient."""
    return Targets(*(jnp.where(trajectory.advantage_mask, target, 0.0) for target in targets))


def _value_errors(
    new: Scores, trajectory: Trajectory, old: Targets, weights: LossWeights
) -> Float[Array, ""]:
    errors = ppo.clipped_value_loss(new.values, old.old_values, old.returns, weights.value_clip)
    return jnp.where(trajectory.advantage_mask, errors, 0.0).sum()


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
    config: Config, passes: Passes, state: TrainState, batches: Microbatches, pace: float | None
) -> tuple[TrainState, Metrics]:
    train, weights = config.train, LossWeights.of(config.algorithm)

    def learn(learner: Learner, weights: LossWeights, peak: float) -> tuple[Learner, Metrics]:
        size = StepSize.of(train, (pace or 0.0) * peak)._replace(is_taken=pace is not None)
        learner, metrics = updated(passes, learner, batches, weights, size)
        return learner, hosts.fetch(metrics, passes.mesh)

    actor, critic, reference = state
    own = weights if critic is None else weights._replace(value=0.0)
    actor, metrics = learn(actor, own, train.learning_rate)
    if critic is not None:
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
    update, norm = apply_gradients(learner, gradients, size, passes.mesh)
    return update, metrics | {"grad_norm": norm}


@partial(jax.jit, static_argnums=0)
def _estimate(
    config: AlgorithmConfig,
    trajectory: Trajectory,
    values: Float[Array, "episode turn token"],
    log_ratio_to_reference: Float[Array, "episode turn token"],
) -> tuple[Float[Array, "episode turn token"], Float[Array, "episode turn token"]]:
    """Advantages, whitened if they come from a critic, and returns."""
    rewards = trajectory.token_rewards
    if not config.kl_is_in_loss:
        rewards -= config.kl_coef * log_ratio_to_reference
    tokens = [join_turns(array) for array in (rewards, values, trajectory.advantage_mask)]
    if config.estimator == "grpo":
        advantages = grpo(tokens[0], tokens[2], config.group_size)
        return advantages.reshape(values.shape), jnp.zeros_like(values)
    if config.estimator == "masked_gae":
        estimate = masked_gae(*tokens, gamma=config.gamma, lam=config.lam)
    else:
        discounts = config.gamma, config.lam, config.gamma_turn, config.lam_turn
        estimate = bi_level_gae(*tokens, join_turns(trajectory.turn_end), *discounts)
    advantages, returns = (array.reshape(values.shape) for array in estimate)
    return whiten(advantages, trajectory.loss_mask), returns

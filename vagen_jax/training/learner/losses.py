"""The one loss of RL and of supervised training: weighted means over tokens, and its gradients.

Each mean is over a whole minibatch, so neither microbatches nor the mesh change the gradient. The
policy's surrogate is `algorithm.loss`, which may be a user's own.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from vagen_jax.algorithms import ppo
from vagen_jax.algorithms.losses import (
    SURROGATES,
    Surrogate,
    Tokens,
    WithClipping,
    forward_kl,
    importance_weights,
)
from vagen_jax.config.schema import Config
from vagen_jax.errors import InputError
from vagen_jax.inputs import plugins
from vagen_jax.models.parameters import Weights
from vagen_jax.rollout.record.batch import Targets
from vagen_jax.training.learner.data import Labels
from vagen_jax.training.learner.envrl import TASKS
from vagen_jax.training.learner.microbatch import Microbatch
from vagen_jax.training.learner.passes import Learner, Metrics
from vagen_jax.training.learner.scoring import Scores


@jax.tree_util.register_static
@dataclass(frozen=True)
class LossForm:
    """What of the loss is compiled in."""

    surrogate: Surrogate = SURROGATES["ppo"]
    mean: str = "token"
    corrects_sampler: bool = False


class LossWeights(NamedTuple):
    """The loss's coefficients. They are passed as data, so that a change compiles nothing."""

    clip: float = 1.0
    value_clip: float = math.inf
    value: float = 0.0
    entropy: float = 0.0
    kl: float = 0.0
    sft: float = 0.0  # Of the cross-entropy.
    dual_clip: float = math.inf
    transitions: tuple[float, float] = (0.0, 0.0)  # Of EnvRL's two cross-entropies.
    clip_high: float | None = None
    importance_cap: float = math.inf
    token_budget: float = 1.0  # What a constant mean divides by.
    distill: float = 0.0
    form: LossForm = LossForm()

    @classmethod
    def of(cls, config: Config, step: int = 0) -> "LossWeights":
        """Returns the coefficients for a step of RL."""
        algorithm = config.algorithm
        surrogate = SURROGATES.get(algorithm.loss) or plugins.load(algorithm.loss)
        # Otherwise the old log-probs are the sampler's own, and the ratio corrects any gap.
        corrects_sampler = config.recomputes_logprobs and algorithm.importance_cap is not None
        return cls(
            algorithm.clip,
            algorithm.value_clip,
            value=0.0 if algorithm.uses_groups else algorithm.value_coef,
            entropy=algorithm.entropy_coef,
            kl=algorithm.kl_coef if config.kl_is_in_loss else 0.0,
            sft=config.self_imitation.coef,
            dual_clip=algorithm.dual_clip or math.inf,
            transitions=config.envrl.coefs(step),
            clip_high=algorithm.clip_high,
            importance_cap=algorithm.importance_cap or math.inf,
            token_budget=float(config.rollout.max_turns * config.rollout.max_reply_tokens),
            distill=config.distill.coef,
            form=LossForm(surrogate, algorithm.loss_mean, corrects_sampler),
        )

    def for_episodes(self, count: int) -> "LossWeights":
        """Returns the coefficients for a minibatch, given those for one episode."""
        return self._replace(token_budget=count * self.token_budget)


class _Totals(NamedTuple):
    """The weights of a whole minibatch's tokens, by which each term's sum is divided."""

    policy: Any
    value: Any
    sft: Any
    sequences: Any
    answers: Any  # For each of EnvRL's tasks.


def loss_of(batches: Sequence[Microbatch], weights: LossWeights, is_critic: bool = False) -> Any:
    """Returns a minibatch's loss. A separate critic's is the value term alone."""
    sums = np.zeros(4 + len(TASKS))
    for batch in batches:
        labels, targets = batch.rows.labels, batch.rows.labels.targets
        answers = (labels.task == task for task in range(len(TASKS)))
        parts = targets.policy_weights, targets.value_weights, targets.sft_weights, *answers
        sequences = np.unique(labels.sequence[targets.policy_weights > 0])
        sums += np.array([len(sequences), *(part.sum() for part in parts)])
    count, policy, value, sft, *others = np.where(sums > 0, sums, 1).astype(np.float32)
    totals = _Totals(policy, value, sft, count, tuple(others))
    return jax.tree_util.Partial(_critic_loss if is_critic else _policy_loss, weights, totals)


def loss_gradients(
    learner: Learner,
    trained: Weights,
    frozen: Weights,
    batches: Sequence[Microbatch],
    weights: LossWeights,
) -> tuple[Weights, Metrics]:
    """Returns a minibatch's gradients, and the loss's terms. A learner of values is a critic's."""
    loss = loss_of(batches, weights, is_critic=learner.distribution is None)
    gradients, parts = learner.gradients(trained, frozen, batches, loss)
    combine = {"logprob_gap": np.max}
    return gradients, {n: combine.get(n, np.sum)([part[n] for part in parts]) for n in parts[0]}


def _policy_loss(
    weights: LossWeights, totals: _Totals, new: Scores, labels: Labels
) -> tuple[Array, Metrics]:
    old = labels.targets

    def mean(per_token: Array) -> Array:
        """Returns this microbatch's share of the minibatch's mean."""
        return _weighted_sum(per_token, old.policy_weights) / totals.policy

    def aggregated(per_token: Array) -> Array:
        """Does the same for the mean that `algorithm.loss_mean` names."""
        if weights.form.mean == "constant":
            return _weighted_sum(per_token, old.policy_weights) / weights.token_budget
        if weights.form.mean == "sequence":
            in_reply = jnp.where(tokens.mask, tokens.sequence_sum(old.policy_weights), 1.0)
            return _weighted_sum(per_token, old.policy_weights / in_reply) / totals.sequences
        return mean(per_token)

    tokens = _tokens(weights, new, labels)
    policy_loss, clipped = _surrogate(weights.form.surrogate, tokens)
    if weights.form.corrects_sampler:
        cap = weights.importance_cap
        policy_loss *= importance_weights(old.old_logprobs, old.sampled_logprobs, cap)
    kl = ppo.kl_to_reference(new.logprobs, old.reference_logprobs)
    gap = jnp.where(labels.is_sampled, abs(new.logprobs - old.sampled_logprobs), 0.0)
    terms = {
        "policy_loss": aggregated(policy_loss),
        "value_loss": _value_errors(new, old, weights) / totals.value,
        "entropy": mean(new.entropy),
        "kl": mean(kl),
        "sft_loss": _weighted_sum(-new.logprobs, old.sft_weights) / totals.sft,
        "clip_fraction": mean(clipped),
        "logprob_gap_mean": mean(gap),
        "logprob_gap": gap.max(),
    }
    total = (
        terms["policy_loss"]
        + weights.value * terms["value_loss"]
        - weights.entropy * terms["entropy"]
        + weights.kl * aggregated(kl)
        + weights.sft * terms["sft_loss"]
    )
    if labels.teacher is not None and new.top is not None:
        terms["distill_loss"] = aggregated(forward_kl(labels.teacher.logprobs, new.top.logprobs))
        total += weights.distill * terms["distill_loss"]
    for task, name in enumerate(TASKS):
        errors = _weighted_sum(-new.logprobs, labels.task == task)
        terms[f"{name}_loss"] = errors / totals.answers[task]
        total += weights.transitions[task] * terms[f"{name}_loss"]
    return total, terms | {"loss": total}


def _tokens(weights: LossWeights, new: Scores, labels: Labels) -> Tokens:
    old = labels.targets
    return Tokens(
        logprobs=new.logprobs,
        entropy=new.entropy,
        old_logprobs=old.old_logprobs,
        reference_logprobs=old.reference_logprobs,
        advantages=old.advantages,
        mask=old.policy_weights > 0,
        sequence=labels.sequence,
        clip=weights.clip,
        clip_high=weights.clip if weights.clip_high is None else weights.clip_high,
        dual_clip=weights.dual_clip,
    )


def _surrogate(function: Surrogate, tokens: Tokens) -> WithClipping:
    """Calls a loss, and refuses another shape, since broadcasting would hide the slip."""
    result = function(tokens)
    parts = result if isinstance(result, tuple) else (result, jnp.zeros_like(tokens.mask))
    if [getattr(part, "shape", None) for part in parts] != [tokens.mask.shape] * 2:
        raise InputError(
            "algorithm.loss should return a loss for each token, shaped as tokens.logprobs is, "
            "and no mean; it may also return where it clipped"
        )
    return parts


def _critic_loss(
    weights: LossWeights, totals: _Totals, new: Scores, labels: Labels
) -> tuple[Array, Metrics]:
    share = _value_errors(new, labels.targets, weights) / totals.value
    return weights.value * share, {"value_loss": share}


def _value_errors(new: Scores, old: Targets, weights: LossWeights) -> Float[Array, ""]:
    errors = ppo.clipped_value_loss(new.values, old.old_values, old.returns, weights.value_clip)
    return _weighted_sum(errors, old.value_weights)


def _weighted_sum(terms: Array, weights: Array) -> Float[Array, ""]:
    return (weights * jnp.where(weights > 0, terms, 0.0)).sum()

"""The policy's surrogate losses. Each gives every token's loss, which the learner averages."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from vagen_jax.algorithms.ppo import bounded_ratio, clipped_policy_loss

_LEAST_REST = 1e-6  # One less a sum of probabilities is rounding below this.

PerToken = Float[Array, "row token"]
WithClipping = tuple[PerToken, Bool[Array, "row token"]]
"""Each token's loss, and whether its ratio was clipped."""


class Tokens(NamedTuple):
    """What a loss is given: some generated tokens. A row holds whole replies, one after another.

    A loss of your own returns an array of the same shape:

        def reinforce(tokens):
            return -tokens.advantages * tokens.logprobs
    """

    logprobs: PerToken  # Under the weights that are being trained, as is the entropy.
    entropy: PerToken
    old_logprobs: PerToken  # Before this step's updates.
    reference_logprobs: PerToken  # The old ones, unless `algorithm.kl_coef` is above 0.
    advantages: PerToken
    mask: Bool[Array, "row token"]  # The tokens whose loss counts.
    sequence: Int[Array, "row token"]  # Equal for the tokens of one reply.
    clip: float
    clip_high: float
    dual_clip: float = jnp.inf

    @property
    def ratio(self) -> PerToken:
        """Each token's probability, over its old one."""
        return bounded_ratio(self.logprobs - self.old_logprobs)

    def sequence_sum(self, values: PerToken) -> PerToken:
        """Gives each token the sum of `values` over those of its reply that count."""
        places = jnp.cumsum(jnp.diff(self.sequence, prepend=self.sequence[:, :1]) != 0, axis=1)

        def in_row(own: Array, places: Array) -> Array:
            return jax.ops.segment_sum(own, places, len(own), indices_are_sorted=True)[places]

        return jax.vmap(in_row)(jnp.where(self.mask, values, 0.0), places)

    def sequence_mean(self, values: PerToken) -> PerToken:
        """Does the same for the mean."""
        return self.sequence_sum(values) / jnp.maximum(self.sequence_sum(jnp.ones_like(values)), 1)


Surrogate = Callable[[Tokens], PerToken | WithClipping]


def ppo_loss(tokens: Tokens) -> WithClipping:
    """Returns PPO's loss, with DAPO's separate upper bound."""
    return _clipped(tokens, tokens.logprobs - tokens.old_logprobs)


def gspo_loss(tokens: Tokens) -> WithClipping:
    """Returns GSPO's loss (Zheng et al., 2025), whose ratio is a reply's geometric mean.

    This is the paper's GSPO-token. It has GSPO's value and gradient if a reply has one advantage,
    and otherwise lets each token follow its own.
    """
    shared = tokens.sequence_mean(tokens.logprobs - tokens.old_logprobs)
    own = tokens.logprobs - jax.lax.stop_gradient(tokens.logprobs)
    return _clipped(tokens, jax.lax.stop_gradient(shared) + own)


def cispo_loss(tokens: Tokens) -> WithClipping:
    """Returns CISPO's loss (MiniMax, 2025). It caps a token's weight, and keeps its gradient."""
    ratio, most = jax.lax.stop_gradient(tokens.ratio), 1 + tokens.clip_high
    return -jnp.minimum(ratio, most) * tokens.advantages * tokens.logprobs, ratio > most


def importance_weights(old_logprobs: PerToken, sampled_logprobs: PerToken, cap: float) -> PerToken:
    """Returns truncated importance weights, for tokens that another distribution has sampled."""
    return jnp.minimum(bounded_ratio(old_logprobs - sampled_logprobs), cap)


def forward_kl(
    teacher: Float[Array, "... rank"], student: Float[Array, "... rank"]
) -> Float[Array, "..."]:
    """Returns KL(teacher, student), given their log-probs of the teacher's likeliest tokens.

    All other tokens count as one, so it is 0 for equal models, and otherwise a lower bound.
    """

    def with_rest(logprobs: Array) -> Array:
        rest = 1 - jnp.exp(logprobs).sum(-1, keepdims=True)
        return jnp.concatenate([logprobs, jnp.log(jnp.maximum(rest, _LEAST_REST))], axis=-1)

    teacher, student = with_rest(teacher), with_rest(student)
    return (jnp.exp(teacher) * (teacher - student)).sum(-1)


def _clipped(tokens: Tokens, log_ratio: PerToken) -> WithClipping:
    bounds = tokens.clip, tokens.clip_high, tokens.dual_clip
    return clipped_policy_loss(log_ratio, tokens.advantages, *bounds)


SURROGATES: dict[str, Surrogate] = {"ppo": ppo_loss, "gspo": gspo_loss, "cispo": cispo_loss}

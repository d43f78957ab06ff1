"""The one definition of the policy's distribution, for sampler, learner and reference alike."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from vagen_jax.rollout.grammar import TokenGrammar

_EXCLUDED = -1e30  # Finite, so that p * log p and its gradient are exactly zero there.


@dataclass(frozen=True, eq=False)
class Distribution:
    banned: Bool[np.ndarray, " vocab"]
    temperature: float = 1.0
    grammar: TokenGrammar | None = None

    def allowed(
        self, grammar_state: Int[Array, "..."], tokens_left: Int[Array, "..."]
    ) -> Bool[Array, "... vocab"]:
        if self.grammar is None:
            return jnp.asarray(~self.banned)
        return self.grammar.allowed(grammar_state, tokens_left)

    def log_probs(
        self, logits: Float[Array, "... vocab"], allowed: Bool[Array, "... vocab"]
    ) -> Float[Array, "... vocab"]:
        return jax.nn.log_softmax(jnp.where(allowed, logits / self.temperature, _EXCLUDED))

    def advance(
        self, grammar_state: Int[Array, "..."], token: Int[Array, "..."]
    ) -> Int[Array, "..."]:
        return grammar_state if self.grammar is None else self.grammar.advance(grammar_state, token)


def pick_token(
    log_probs: Float[Array, "... vocab"], draw: Float[Array, "..."], greedy: Bool[ArrayLike, ""]
) -> Int[Array, "..."]:
    """Inverts the distribution at a uniform `draw`: one random number, not one per token."""
    vocab = log_probs.shape[-1]

    def first(condition: Array, otherwise: ArrayLike) -> Array:
        found = jnp.where(condition, jnp.arange(vocab), vocab).min(-1)
        return jnp.where(found < vocab, found, otherwise)

    likeliest = first(log_probs == log_probs.max(-1, keepdims=True), 0)
    probabilities = jnp.exp(log_probs)
    mass = jnp.cumsum(probabilities, axis=-1)
    # Rounding in the running sum must never land on an excluded token.
    reached = (mass > draw[..., None] * mass[..., -1:]) & (probabilities > 0)
    return jnp.where(greedy, likeliest, first(reached, likeliest))


def keep_nucleus(log_probs: Float[Array, "... vocab"], top_p: float) -> Float[Array, "... vocab"]:
    """Exclude all but the likeliest tokens that together reach `top_p`. For evaluation only."""
    descending = -jnp.sort(-log_probs)
    needed = jnp.cumsum(jnp.exp(descending), axis=-1) - jnp.exp(descending) < top_p
    least = jnp.where(needed, descending, 0.0).min(-1, keepdims=True)
    return jnp.where(log_probs >= least, log_probs, _EXCLUDED)

"""The one definition of the policy's distribution, for sampler, learner and reference alike."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AbstractMesh
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from vagen_jax.models.parallel.axes import by_batch
from vagen_jax.rollout.replies.grammar import TokenGrammar

LOGITS_PER_CHUNK = 2**24  # The most that one device holds at a time, when many tokens are scored.
FREE_TEXT = -1  # The grammar state of text that has no format, as a summary has none.
THOUGHT = -2  # That within a thinking channel, up to and with the token that closes it.
_EXCLUDED = -1e30  # Finite, so that p * log p and its gradient are exactly zero there.


class Thought(NamedTuple):
    """The rules of the thought with which a reply opens. The last two bind only under a grammar."""

    end_id: int
    allowed: Bool[np.ndarray, " vocab"]
    left_at_close: int  # With so many of the reply's tokens left, it must end.


@dataclass(frozen=True)
class Distribution:
    """Turns logits into the policy's log-probs, by a temperature and masks of allowed tokens.

    Equal distributions share their compiled programs.
    """

    banned: Bool[np.ndarray, " vocab"] = field(compare=False)
    temperature: float = 1.0
    grammar: TokenGrammar | None = field(default=None, compare=False)
    thought: Thought | None = field(default=None, compare=False)
    # Stands for the grammar and the thought in comparisons. Without it, they go by identity.
    built_from: Hashable = field(default=None, compare=False)
    _masks: Hashable = field(init=False)

    def __post_init__(self) -> None:
        rules = self.built_from or (id(self.grammar), id(self.thought))
        masks = self.banned.tobytes(), self.grammar is None, self.thought is None, rules
        object.__setattr__(self, "_masks", masks)

    def first_state(self, is_summary: bool) -> int:
        """Returns the grammar state in which a reply, or a summary, begins."""
        return FREE_TEXT if is_summary else 0 if self.thought is None else THOUGHT

    def allowed(
        self, grammar_state: Int[Array, "..."], tokens_left: Int[Array, "..."]
    ) -> Bool[Array, "... vocab"]:
        """Marks the tokens that may come next, so that the reply can still end in time."""
        if self.grammar is None:
            return jnp.asarray(~self.banned)
        allowed = self.grammar.allowed(grammar_state, tokens_left)
        if (thought := self.thought) is not None:
            is_end = jnp.arange(len(self.banned)) == thought.end_id
            inside = thought.allowed & (is_end | (tokens_left[..., None] > thought.left_at_close))
            allowed = jnp.where(grammar_state[..., None] == THOUGHT, inside, allowed)
        return jnp.where(grammar_state[..., None] == FREE_TEXT, ~self.banned, allowed)

    def is_forced(self, allowed: Bool[Array, "... vocab"]) -> Bool[Array, "..."]:
        """Tells whether only one token is allowed."""
        if self.grammar is None:  # XLA would count while it compiles, and warn that this is slow.
            return jnp.asarray((~self.banned).sum() == 1)
        return allowed.sum(-1) == 1

    def log_probs(
        self, logits: Float[Array, "... vocab"], allowed: Bool[Array, "... vocab"]
    ) -> Float[Array, "... vocab"]:
        """Returns the log-probs of the next token, among those that are allowed."""
        return jax.nn.log_softmax(self.scaled(logits, allowed))

    def scaled(
        self, logits: Float[Array, "... vocab"], allowed: Bool[Array, "... vocab"]
    ) -> Float[Array, "... vocab"]:
        """Returns the logits whose softmax is the distribution of the next token."""
        return jnp.where(allowed, logits / self.temperature, _EXCLUDED)

    def advance(
        self, grammar_state: Int[Array, "..."], token: Int[Array, "..."]
    ) -> Int[Array, "..."]:
        """Returns the grammar state after a token."""
        following = grammar_state
        if self.grammar is not None:
            is_outside = (grammar_state == FREE_TEXT) | (grammar_state == THOUGHT)
            following = jnp.where(is_outside, following, self.grammar.advance(following, token))
        if self.thought is None:
            return following
        return jnp.where((grammar_state == THOUGHT) & (token == self.thought.end_id), 0, following)


def pick_token(
    log_probs: Float[Array, "... vocab"],
    draw: Float[Array, "..."],
    greedy: Bool[ArrayLike, ""],
    mesh: AbstractMesh | None = None,
) -> Int[Array, "..."]:
    """Samples by inverting the distribution at a uniform `draw`, which takes one random number."""
    *rows, vocab = log_probs.shape
    # First a block of ids and then one of them, since a long running sum is slow everywhere.
    side = math.isqrt(vocab - 1) + 1
    padding = [(0, 0)] * len(rows) + [(0, side**2 - vocab)]
    blocks = jnp.pad(jnp.exp(log_probs), padding).reshape(*rows, side, side)
    masses = jnp.where(greedy, blocks.max(-1), blocks.sum(-1))
    # A running sum along an axis that `tp` divides would take a kernel for each term.
    gathered = partial(by_batch, mesh=mesh if mesh is not None and mesh.shape["tp"] > 1 else None)
    block, draw = _invert(gathered(masses), draw, greedy)
    masses = jnp.take_along_axis(blocks, block[..., None, None], axis=-2)[..., 0, :]
    return block * side + _invert(gathered(masses), draw, greedy)[0]


def _invert(
    masses: Float[Array, "... part"], draw: Float[Array, "..."], greedy: Bool[ArrayLike, ""]
) -> tuple[Int[Array, "..."], Float[Array, "..."]]:
    """Returns the part in which `draw` lands, and its place within that part."""
    ends = jnp.cumsum(masses, axis=-1)
    point = draw * ends[..., -1]
    # Rounding in the running sum must never land on an excluded token.
    reached = (ends > point[..., None]) & (masses > 0)
    part = jnp.where(greedy | ~reached.any(-1), masses.argmax(-1), reached.argmax(-1))
    end, mass = (jnp.take_along_axis(a, part[..., None], -1)[..., 0] for a in (ends, masses))
    return part, 1 - (end - point) / mass


def keep_nucleus(log_probs: Float[Array, "... vocab"], top_p: float) -> Float[Array, "... vocab"]:
    """Excludes all but the likeliest tokens that together reach `top_p`, in evaluation."""
    descending = -jnp.sort(-log_probs)
    needed = jnp.cumsum(jnp.exp(descending), axis=-1) - jnp.exp(descending) < top_p
    least = jnp.where(needed, descending, 0.0).min(-1, keepdims=True)
    return jnp.where(log_probs >= least, log_probs, _EXCLUDED)

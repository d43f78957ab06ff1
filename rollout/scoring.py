"""The learner's forward pass over recorded episodes."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from vagen_jax.models.attention import Cache
from vagen_jax.models.config import ModelConfig
from vagen_jax.models.policy import Policy
from vagen_jax.models.positions import rope_positions
from vagen_jax.rollout.dialogue import Dialogue
from vagen_jax.rollout.distribution import Distribution
from vagen_jax.rollout.trajectory import Trajectory, join_turns

LOGITS_PER_CHUNK = 2**24


class Scores(NamedTuple):
    """Zero wherever no token was generated."""

    logprobs: Float[Array, "episode turn token"]
    entropy: Float[Array, "episode turn token"]
    values: Float[Array, "episode turn token"]


def logits_per_chunk(config: ModelConfig) -> int:
    """Over the whole mesh. Under FSDP every chunk moves the output layer, so they are larger."""
    if config.mesh is None:
        return LOGITS_PER_CHUNK
    return LOGITS_PER_CHUNK * config.mesh.size * (4 if config.mesh.shape["fsdp"] > 1 else 1)


def prefix_cache(policy: Policy, dialogue: Dialogue, batch: int) -> Cache:
    """The system prompt's keys and values: one row for the whole batch, unless sharing is off."""
    ids = jnp.tile(dialogue.prefix, (1 if dialogue.config.share_prefix else batch, 1))
    positions, _ = rope_positions(policy.config, ids, [], 0)
    return policy.decoder(policy.embed(ids), positions)[1]


def score_replies(
    policy: Policy,
    dialogue: Dialogue,
    distribution: Distribution,
    trajectory: Trajectory,
    turns: int,
    prefix: Cache | None = None,
) -> Scores:
    """Score the generated tokens of episodes that all ended within `turns` turns.

    Without `prefix`, the system prompt is computed here.
    """
    batch, max_turns, budget = trajectory.reply.ids.shape
    slots = dialogue.most_tokens(turns)
    images = _images(policy, dialogue, trajectory, turns) if dialogue.frame_grids else None

    # A token's log-prob and value both come from the hidden state one slot before it.
    before = trajectory.reply_start[:, :turns, None] - 1 + jnp.arange(budget)
    hidden, _ = policy.decoder(
        policy.embed(trajectory.ids[:, :slots], images),
        trajectory.positions[:, :slots],
        prefix or prefix_cache(policy, dialogue, batch),
        wanted=jnp.clip(join_turns(before), 0, slots - 1),
    )
    logprobs, entropy = _score_tokens(
        policy,
        distribution,
        hidden,
        join_turns(trajectory.reply.ids[:, :turns]),
        join_turns(trajectory.reply.grammar_state[:, :turns]),
        jnp.tile(budget - jnp.arange(budget), (batch, turns)),
    )

    def by_turn(scores: Array) -> Array:
        padded = jnp.pad(scores.reshape(before.shape), ((0, 0), (0, max_turns - turns), (0, 0)))
        return jnp.where(trajectory.advantage_mask, padded, 0.0)

    return Scores(by_turn(logprobs), by_turn(entropy), by_turn(policy.values(hidden)))


def _images(
    policy: Policy, dialogue: Dialogue, trajectory: Trajectory, turns: int
) -> Float[Array, "episode image_token feature"]:
    if policy.config.frozen_tower and trajectory.images is not None:
        images = trajectory.images[:, :turns]
    else:
        shown = jax.tree.map(
            lambda leaf: jax.lax.collapse(leaf[:, :turns], 0, 2), trajectory.states
        )
        images = policy.encode(jax.vmap(dialogue.frame)(shown))
    return images.reshape(len(trajectory.ids), -1, images.shape[-1])


def _score_tokens(
    policy: Policy,
    distribution: Distribution,
    hidden: Float[Array, "episode time width"],
    ids: Int[Array, "episode time"],
    grammar_state: Int[Array, "episode time"],
    tokens_left: Int[Array, "episode time"],
) -> tuple[Float[Array, "episode time"], Float[Array, "episode time"]]:
    """Log-probs and entropies, with only a chunk of logits in memory at a time."""

    def score(inputs: tuple[Array, Array, Array, Array]) -> tuple[Array, Array]:
        hidden, ids, grammar_state, tokens_left = inputs
        allowed = distribution.allowed(grammar_state, tokens_left)
        log_probs = distribution.log_probs(policy.logits(hidden), allowed)
        chosen = jnp.where(ids[..., None] == jnp.arange(log_probs.shape[-1]), log_probs, 0.0)
        return chosen.sum(-1), -(jnp.exp(log_probs) * log_probs).sum(-1)

    inputs = (hidden, ids, grammar_state, tokens_left)
    chunk = max(logits_per_chunk(policy.config) // (len(ids) * len(distribution.banned)), 1)
    if chunk >= ids.shape[1]:
        return score(inputs)
    time_first = jax.tree.map(lambda array: array.swapaxes(0, 1), inputs)
    logprobs, entropy = jax.lax.map(jax.checkpoint(score), time_first, batch_size=chunk)
    return logprobs.T, entropy.T

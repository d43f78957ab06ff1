"""The learner's forward pass over one microbatch of packed sequences."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from vagen_jax.models.config import ModelConfig
from vagen_jax.models.decoder import Cache
from vagen_jax.models.layers.positions import rope_positions
from vagen_jax.models.parallel.axes import by_batch
from vagen_jax.models.policy import Policy
from vagen_jax.rollout.sampling.distribution import LOGITS_PER_CHUNK, Distribution
from vagen_jax.rollout.trajectory import join_turns
from vagen_jax.training.learner.packing import Sequences

Frames = Float[Array, "episode frame image_token feature"]


class Scores(NamedTuple):
    """A model's outputs for each scored token. They are zero outside the mask."""

    logprobs: Float[Array, "episode turn token"]
    entropy: Float[Array, "episode turn token"]
    values: Float[Array, "episode turn token"]


def logits_per_chunk(config: ModelConfig) -> int:
    """Counts the logits that a mesh holds at once. FSDP moves the output layer for each chunk."""
    if config.mesh is None:
        return LOGITS_PER_CHUNK
    return LOGITS_PER_CHUNK * config.mesh.size * (4 if config.mesh.shape["fsdp"] > 1 else 1)


def encode_frames(policy: Policy, sequences: Sequences, count: int) -> Frames | None:
    """Runs the vision tower on each episode's first `count` frames, if there are any."""
    if sequences.frames is None:
        return None
    layout = sequences.layout
    pixels = jax.tree.map(lambda leaf: jax.lax.collapse(leaf[:, :count], 0, 2), sequences.frames)
    if layout.game is not None:
        pixels = jax.vmap(layout.game.draw)(pixels)
    images = policy.encode(jnp.zeros_like(pixels) if layout.blank_frames else pixels)
    return images.reshape(len(sequences.ids), -1, *images.shape[1:])


def images_of_rows(
    frames: Frames | None, chosen: Int[Array, "episode row place"]
) -> Float[Array, "episode*row image_token feature"] | None:
    """Gathers each row's frames. Places after a row's last image are never read."""
    if frames is None or not chosen.size:
        return None
    shown = jax.vmap(lambda own, at: own[at])(frames, jnp.minimum(chosen, frames.shape[1] - 1))
    return shown.reshape(math.prod(chosen.shape[:2]), -1, frames.shape[-1])


def score_tokens(
    policy: Policy,
    distribution: Distribution,
    sequences: Sequences,
    turns: int,
    prefix: Cache | None,
    images: Float[Array, "episode*row image_token feature"] | None,
) -> Scores:
    """Scores the labelled tokens of sequences that all fit the extent of `turns` turns."""
    slots = sequences.slots[:, :turns]
    hidden = hidden_before(join_turns(slots), policy, sequences, turns, prefix, images)
    tokens_left = slots.shape[-1] - jnp.arange(slots.shape[-1])
    logprobs, entropy = _score_in_chunks(
        policy,
        distribution,
        hidden,
        join_turns(sequences.labels[:, :turns]),
        join_turns(sequences.grammar_state[:, :turns]),
        jnp.tile(tokens_left, (len(slots), turns)),
    )

    def by_turn(scores: Array) -> Array:
        unplayed = sequences.mask.shape[1] - turns
        padded = jnp.pad(scores.reshape(slots.shape), ((0, 0), (0, unplayed), (0, 0)))
        return jnp.where(sequences.mask, padded, 0.0)

    return Scores(by_turn(logprobs), by_turn(entropy), by_turn(policy.values(hidden)))


def hidden_before(
    wanted: Int[Array, "episode output"],
    policy: Policy,
    sequences: Sequences,
    turns: int,
    prefix: Cache | None,
    images: Float[Array, "episode*row image_token feature"] | None,
) -> Float[Array, "episode output width"]:
    """Returns the hidden state one slot before each wanted one, which scores that slot's token."""
    batch, layout = len(wanted), sequences.layout
    rows, slots, frames_per_row, *_ = layout.extents[turns - 1]
    ids = jax.lax.collapse(
        sequences.ids.reshape(batch, -1, layout.row_width)[:, :rows, :slots], 0, 2
    )
    # From whole rows, and not the sampler's running count, so that a slip in either shows as a gap
    # between their log-probs.
    grids = layout.frame_grids * frames_per_row
    positions, _ = rope_positions(policy.config, ids, grids, sequences.prefix.shape[-1])
    inputs = policy.embed(ids, images), positions, prefix
    if rows == 1:
        return policy.decoder(*inputs, wanted=jnp.clip(wanted - 1, 0, slots - 1))[0]
    hidden = policy.decoder(*inputs)[0].reshape(batch, rows * slots, -1)
    row, slot = jnp.divmod(jnp.maximum(wanted - 1, 0), layout.row_width)
    return jnp.take_along_axis(hidden, (row * slots + slot)[..., None], axis=1, mode="clip")


def _score_in_chunks(
    policy: Policy,
    distribution: Distribution,
    hidden: Float[Array, "episode time width"],
    ids: Int[Array, "episode time"],
    grammar_state: Int[Array, "episode time"],
    tokens_left: Int[Array, "episode time"],
) -> tuple[Float[Array, "episode time"], Float[Array, "episode time"]]:
    """Returns log-probs and entropies, with only a chunk of logits in memory at a time."""

    def score(inputs: tuple[Array, Array, Array, Array]) -> tuple[Array, Array]:
        hidden, ids, grammar_state, tokens_left = inputs
        allowed = distribution.allowed(grammar_state, tokens_left)
        mesh = policy.config.mesh
        log_probs = distribution.log_probs(
            by_batch(policy.logits(by_batch(hidden, mesh)), mesh), allowed
        )
        chosen = jnp.where(ids[..., None] == jnp.arange(log_probs.shape[-1]), log_probs, 0.0)
        return chosen.sum(-1), -(jnp.exp(log_probs) * log_probs).sum(-1)

    inputs = (hidden, ids, grammar_state, tokens_left)
    chunk = max(logits_per_chunk(policy.config) // (len(ids) * len(distribution.banned)), 1)
    if chunk >= ids.shape[1]:
        return score(inputs)
    time_first = jax.tree.map(lambda array: array.swapaxes(0, 1), inputs)
    logprobs, entropy = jax.lax.map(jax.checkpoint(score), time_first, batch_size=chunk)
    return logprobs.T, entropy.T

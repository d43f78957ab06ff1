"""The learner's forward pass over recorded episodes."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from vagen_jax.models.config import ModelConfig
from vagen_jax.models.decoder import Cache
from vagen_jax.models.layers.positions import rope_positions
from vagen_jax.models.parallel.axes import by_batch
from vagen_jax.models.policy import Policy
from vagen_jax.rollout.dialogue import Dialogue, Frames
from vagen_jax.rollout.sampling.distribution import Distribution
from vagen_jax.rollout.settings import RolloutConfig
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


def prefix_cache(
    policy: Policy, config: RolloutConfig, ids: Int[ArrayLike, " prefix"], batch: int
) -> Cache:
    """The system prompt's cache: one row for the whole batch, unless sharing is off."""
    return _read(policy, jnp.tile(ids, (1 if config.share_prefix else batch, 1)))


def encode_frames(
    policy: Policy, dialogue: Dialogue, trajectory: Trajectory, turns: int
) -> Frames | None:
    """Those that each episode shows in its first turns."""
    if (pixels := dialogue.pixels(trajectory, turns)) is None:
        return None
    images = policy.encode(jax.lax.collapse(pixels, 0, 2))
    return images.reshape(*pixels.shape[:2], *images.shape[1:])


def score_replies(
    policy: Policy,
    dialogue: Dialogue,
    distribution: Distribution,
    trajectory: Trajectory,
    turns: int,
    prefix: Cache | None = None,
    frames: Frames | None = None,
) -> Scores:
    """Score the generated tokens of episodes that all ended within `turns` turns.

    A system prompt or frames that are not given are computed here.
    """
    generated, slots = trajectory.generated, trajectory.generated_slots[:, :turns]
    hidden = _hidden_before(join_turns(slots), policy, dialogue, trajectory, turns, prefix, frames)
    budget = dialogue.config.max_reply_tokens
    tokens_left = jnp.minimum(slots.shape[-1] - jnp.arange(slots.shape[-1]), budget)
    logprobs, entropy = _score_tokens(
        policy,
        distribution,
        hidden,
        join_turns(generated.ids[:, :turns]),
        join_turns(generated.grammar_state[:, :turns]),
        jnp.tile(tokens_left, (len(slots), turns)),
    )

    def by_turn(scores: Array) -> Array:
        unplayed = dialogue.config.max_turns - turns
        padded = jnp.pad(scores.reshape(slots.shape), ((0, 0), (0, unplayed), (0, 0)))
        return jnp.where(trajectory.advantage_mask, padded, 0.0)

    return Scores(by_turn(logprobs), by_turn(entropy), by_turn(policy.values(hidden)))


def slot_values(
    policy: Policy, dialogue: Dialogue, trajectory: Trajectory, turns: int, prefix: Cache | None
) -> Float[Array, "episode slot"]:
    """The value before every token, observations included."""
    slots = jnp.broadcast_to(jnp.arange(trajectory.ids.shape[1]), trajectory.ids.shape)
    return policy.values(_hidden_before(slots, policy, dialogue, trajectory, turns, prefix, None))


def surprise(
    policy: Policy,
    dialogue: Dialogue,
    ids: Int[Array, "row slot"],
    taught: Int[Array, "row token"],
    images: Float[Array, "row image_token feature"] | None,
    prefix: Int[np.ndarray, " prefix"] | None = None,
) -> Float[Array, ""]:
    """The cross-entropy summed over the `taught` slots of some conversations. Slot 0 is padding."""
    cache, start = (None, 0) if prefix is None else (_read(policy, prefix[None]), len(prefix))
    frames = 0 if images is None else images.shape[1] // dialogue.frame_tokens
    positions, _ = rope_positions(policy.config, ids, dialogue.frame_grids * frames, start)
    before = jnp.maximum(taught - 1, 0)
    hidden, _ = policy.decoder(policy.embed(ids, images), positions, cache, wanted=before)
    plain, wanted = Distribution(dialogue.vocabulary.banned), jnp.take_along_axis(ids, taught, 1)
    logprobs, _ = _score_tokens(policy, plain, hidden, wanted, taught, taught)
    return -jnp.where(taught > 0, logprobs, 0.0).sum()


def _read(policy: Policy, ids: Int[Any, "batch time"]) -> Cache:
    positions, _ = rope_positions(policy.config, ids, [], 0)
    return policy.decoder(policy.embed(ids), positions)[1]


def _hidden_before(
    wanted: Int[Array, "episode output"],
    policy: Policy,
    dialogue: Dialogue,
    trajectory: Trajectory,
    turns: int,
    prefix: Cache | None,
    frames: Frames | None,
) -> Float[Array, "episode output width"]:
    """A token's log-prob and value both come from the hidden state one slot before it."""
    batch, width = len(wanted), dialogue.row_width(trajectory)
    rows, slots = dialogue.extent(trajectory, turns)

    def by_row(array: Array) -> Array:
        split = array.reshape(batch, -1, width, *array.shape[2:])
        return jax.lax.collapse(split[:, :rows, :slots], 0, 2)

    if frames is None:
        is_kept = policy.config.frozen_tower and trajectory.images is not None
        frames = (
            trajectory.images if is_kept else encode_frames(policy, dialogue, trajectory, turns)
        )
    images = None if frames is None else dialogue.images_of_rows(frames, trajectory, turns)
    inputs = (
        policy.embed(by_row(trajectory.ids), images),
        by_row(trajectory.positions),
        prefix
        or prefix_cache(policy, dialogue.config, dialogue.prefix_of(trajectory), batch * rows),
    )
    if rows == 1:
        return policy.decoder(*inputs, wanted=jnp.clip(wanted - 1, 0, slots - 1))[0]
    hidden = policy.decoder(*inputs)[0].reshape(batch, rows * slots, -1)
    row, slot = jnp.divmod(jnp.maximum(wanted - 1, 0), width)
    return jnp.take_along_axis(hidden, (row * slots + slot)[..., None], axis=1, mode="clip")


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

"""The learner's forward pass over one microbatch.

Each function takes a `policy` that is held fixed, and the `weights` that stand in for some of its
own and may be differentiated.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from vagen_jax.models.config import ModelConfig
from vagen_jax.models.layers.padded_map import map_used
from vagen_jax.models.layers.positions import packed_rope_positions
from vagen_jax.models.parallel.axes import by_batch
from vagen_jax.models.parameters import Weights, named_leaves, with_weights
from vagen_jax.models.policy import Policy, policy_of
from vagen_jax.rollout.record.batch import TopTokens
from vagen_jax.rollout.sampling.distribution import Distribution
from vagen_jax.training.learner.data import NO_TASK
from vagen_jax.training.learner.microbatch import Microbatch

LOGITS_PER_CHUNK = 2**26  # The most that one device holds at a time.
FRAMES_SCOPE, LOGITS_SCOPE = "embed_frames", "score_logits"  # In profiles and compiled programs.

ImageTokens = Float[Array, "row frame image_token feature"]


class Scores(NamedTuple):
    """A model's outputs for each scored token. They are zero on padding."""

    logprobs: Float[Array, "... token"]
    entropy: Float[Array, "... token"]
    values: Float[Array, "... token"]
    top: TopTokens | None = None  # A teacher's own, or those that the labels have of a teacher.


def tokens_per_chunk(config: ModelConfig) -> int:
    """Counts the tokens whose logits a row holds at once."""
    mesh = {"tp": 1, "fsdp": 1} if config.mesh is None else config.mesh.shape
    # FSDP moves the output layer for each chunk, so it takes larger ones.
    logits = LOGITS_PER_CHUNK * mesh["tp"] * min(mesh["fsdp"], 6)
    return max(logits // config.decoder.vocab_size, 1)


@jax.named_scope(FRAMES_SCOPE)
def embed_frames(
    policy: Policy, weights: Weights, batch: Microbatch, platform: str
) -> ImageTokens | None:
    """Turns each row's distinct frames into the decoder's embeddings, if there are any."""
    config, layout, rows = policy.config, batch.layout, batch.rows
    if rows.frames is None and rows.images is None:
        return None
    assert config.vision is not None
    shape, most = batch.shapes[-1], config.vision.frames_per_chunk(layout.frame_tokens, platform)
    most = shape.frames if shape.at_once else most
    if config.remat and not config.frozen_tower:
        # The chunks already bound the memory, and are already computed twice.
        policy = policy_of(replace(config, remat=False, light_remat=True), named_leaves(policy))

    def encode(model: Policy, frames: Any) -> ImageTokens:
        pixels = jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), frames)
        if layout.game is not None:
            pixels = jax.vmap(layout.game.draw)(pixels)
        images = model.encode(jnp.zeros_like(pixels) if layout.blank_frames else pixels)
        return by_batch(images.reshape(len(rows.ids), -1, *images.shape[1:]), config.mesh)

    def embed(weights: Weights, _: None, given: Any) -> ImageTokens:
        model = with_weights(policy, weights)
        return model.project(given if config.frozen_tower else encode(model, given))

    given = rows.frames if rows.images is None else rows.images
    if config.frozen_tower and rows.images is None:  # Apart, so that no backward pass repeats it.
        given = map_used(lambda *a: encode(policy, a[2]), {}, None, given, batch.most_frames, most)
    if config.frozen_tower and config.frozen_projector:
        return given
    return map_used(embed, weights, None, given, batch.most_frames, most)


def score_tokens(
    policy: Policy,
    weights: Weights,
    images: ImageTokens | None,
    batch: Microbatch,
    distribution: Distribution | None,
    top_k: int,
) -> Scores:
    """Scores a microbatch's tokens. Without a `distribution` it computes only their values."""
    model, rows = with_weights(policy, weights), batch.rows
    grids = (
        jax.lax.collapse(rows.frames.places, 1, 3)
        if batch.layout.pack
        else batch.layout.frame_grids
    )
    tokens = None
    if images is not None:
        tokens = jax.lax.collapse(images, 1, 3)
    # From whole rows, and not the sampler's running count, so that a slip in either shows as a gap
    # between their log-probs.
    positions = packed_rope_positions(policy.config, rows.image_token, rows.until, grids)
    embedded = model.embed_projected(rows.ids, tokens, rows.image_token)
    hidden = model.decoder(
        embedded, positions, wanted=rows.before, until=rows.until, experts=rows.experts
    ).hidden
    logprobs = entropy = jnp.zeros(rows.before.shape)
    top = None
    if distribution is not None:
        logprobs, entropy, top = _score_logits(policy, weights, distribution, hidden, batch, top_k)
    scores = logprobs, entropy, model.values(hidden)
    logprobs, entropy, values = (jnp.where(rows.entries >= 0, each, 0.0) for each in scores)
    return Scores(logprobs, entropy, values, top)


@jax.named_scope(LOGITS_SCOPE)
def _score_logits(
    policy: Policy,
    weights: Weights,
    distribution: Distribution,
    hidden: Float[Array, "row token width"],
    batch: Microbatch,
    top_k: int,
) -> tuple[Float[Array, "row token"], Float[Array, "row token"], TopTokens | None]:
    """Returns log-probs and entropies, with only a chunk of logits in memory at a time."""
    config, labels = policy.config, batch.rows.labels

    def score(head: Weights, hidden: Array, given: tuple[Any, ...]) -> Any:
        ids, grammar_state, tokens_left, task, others = given
        logits = with_weights(policy, head).logits(by_batch(hidden, config.mesh))
        if spare := len(distribution.banned) - logits.shape[-1]:  # A teacher's, which are banned.
            logits = jax.lax.pad(logits, 0.0, [(0, 0, 0), (0, 0, 0), (0, spare, 0)])
        # EnvRL's answers are not sampled, so no temperature applies to them.
        logits *= jnp.where(task == NO_TASK, 1.0, distribution.temperature)[..., None]
        allowed = distribution.allowed(grammar_state, tokens_left)
        scaled = distribution.scaled(by_batch(logits, config.mesh), allowed)
        flat = _logprob_and_entropy(jax.lax.collapse(scaled, 0, 2), ids.ravel())
        logprobs, entropy = (each.reshape(ids.shape) for each in flat)
        others = jax.lax.top_k(scaled, top_k)[1] if top_k else others
        if others is None:
            return logprobs, entropy, None
        # Log-probs differ as their logits do, so no second softmax is needed.
        picked = jnp.take_along_axis(scaled, jnp.dstack([ids, others]), axis=-1)
        return (
            logprobs,
            entropy,
            TopTokens(others, picked[..., 1:] - picked[..., :1] + logprobs[..., None]),
        )

    name = "decoder.embed_tokens.embedding" if config.decoder.tied_head else "lm_head.kernel"
    head = {name: weights[name]} if name in weights else {}
    taught = None if labels.teacher is None else labels.teacher.ids
    given = batch.rows.chosen, labels.grammar_state, labels.tokens_left, labels.task, taught
    return map_used(score, head, hidden, given, batch.computed_logits, tokens_per_chunk(config))


@jax.custom_vjp
def _logprob_and_entropy(
    logits: Float[Array, "token vocab"], ids: Int[Array, " token"]
) -> tuple[Float[Array, " token"], Float[Array, " token"]]:
    """Takes a softmax, with a gradient in closed form that reads the logits only once."""
    return _softmax_forward(logits, ids)[0]


def _softmax_forward(logits: Array, ids: Array) -> tuple[tuple[Array, Array], tuple[Array, ...]]:
    peak = logits.max(-1, keepdims=True)
    weights = jnp.exp(logits - peak)
    total = weights.sum(-1, keepdims=True)
    log_total = jnp.log(total)
    entropy = log_total - (weights * (logits - peak)).sum(-1, keepdims=True) / total
    chosen = jnp.take_along_axis(logits, ids[:, None], -1) - peak - log_total
    return (chosen[:, 0], entropy[:, 0]), (logits, ids, peak, log_total, entropy)


def _softmax_backward(saved: tuple[Array, ...], d: tuple[Array, Array]) -> tuple[Array, None]:
    logits, ids, peak, log_total, entropy = saved
    d_chosen, d_entropy = d[0][:, None], d[1][:, None]
    log_probs = logits - peak - log_total
    spread = jnp.exp(log_probs) * (d_chosen + d_entropy * (log_probs + entropy))
    return jnp.where(ids[:, None] == jnp.arange(logits.shape[-1]), d_chosen, 0.0) - spread, None


_logprob_and_entropy.defvjp(_softmax_forward, _softmax_backward)

"""The mesh judge's compiled program: prefill a batch of requests, then decode under a grammar.

Requests are packed several to a row, as segments that do not attend to each other. Long ones go
with short ones, so next to no padding is computed, and all rows share the prefix's KV cache.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Float, Int

from vagen_jax.judge.model.grammar import DONE, AnswerGrammar
from vagen_jax.models.compiling import ModelProgram
from vagen_jax.models.decoder import DecodingCache
from vagen_jax.models.layers.attention import KeyValues
from vagen_jax.models.policy import Policy
from vagen_jax.models.sharding import empty_cache
from vagen_jax.rollout.sampling import decoding

REQUESTS_PER_ROW = 4  # Requests in a row.
_CHUNKS = 9  # A row is read in so many parts, and the parts that are all padding are skipped.
_SHORTEST_BUCKET, _BUCKET_GROWTH = 216, 2  # Few shapes, since each takes a compilation.
_PADDING = -1

Prefix = tuple[KeyValues, ...]
"""The KV cache of the instruction and the few-shot examples."""


class Packed(NamedTuple):
    """A batch of requests, packed end to end into rows."""

    ids: Int[Any, "row bucket"]
    lengths: Int[Any, "row segment"]  # 0 for an empty segment.


class Choices(NamedTuple):
    """What the model chose for each request, by index among the grammar's choices."""

    picks: Int[Array, "row segment choice"]
    logprob: Float[Array, "row segment"]  # Of all its picks, each among the tokens allowed.


class _Context(NamedTuple):
    """The KV cache of a batch, and each request's latest hidden state."""

    cache: DecodingCache
    segment_ids: Int[Array, "row slot"]  # The segment of each token.
    slot: Int[Array, ""]
    hidden: Float[Array, "row segment width"]  # After each request's last token.


class _DecodeState(NamedTuple):
    """The carry of the decoding loop."""

    context: _Context
    position: Int[Array, "row segment"]
    state: Int[Array, "row segment"]
    run: Int[Array, "row segment token"]  # What the last pick has yet to feed.
    run_length: Int[Array, "row segment"]
    choices: Choices
    step: Int[Array, ""]


def pack(requests: Sequence[list[int]], rows: int) -> tuple[Packed, list[tuple[int, int]]]:
    """Packs requests into rows, and also returns each one's row and segment.

    Given longest first, they fill the rows most evenly.
    """
    filled: list[list[list[int]]] = [[] for _ in range(rows)]
    lengths, places = np.zeros((rows, REQUESTS_PER_ROW), np.int32), []
    for request in requests:
        row = int(np.where(lengths[:, -1] > 0, np.inf, lengths.sum(axis=1)).argmin())
        places.append((row, len(filled[row])))
        lengths[places[-1]] = len(request)
        filled[row].append(request)
    ids = np.zeros((rows, bucket_for(int(lengths.sum(axis=1).max()))), np.int32)
    for row, own in enumerate(filled):
        ids[row, : lengths[row].sum()] = [token for request in own for token in request]
    return Packed(ids, lengths), places


def bucket_for(tokens: int) -> int:
    """Returns the padded length of a row of so many tokens."""
    bucket = _SHORTEST_BUCKET
    while bucket < tokens:
        bucket *= _BUCKET_GROWTH
    return bucket


@jax.jit
def read_prefix(model: Policy, ids: Int[Any, " prefix"]) -> Prefix:
    return decoding.read_prefix(model, ids).cache


@partial(ModelProgram, decodes=True, static_argnames="mesh")
def choose_answers(
    model: Policy, prefix: Prefix, grammar: AnswerGrammar, requests: Packed, *, mesh: Mesh
) -> Choices:
    """Decodes an answer to each request, greedily among the tokens that the grammar allows."""
    (rows, _), width = requests.ids.shape, grammar.widest_fed_run
    context = _prefill(
        model, prefix, requests, (grammar.most_choices - 1) * width * REQUESTS_PER_ROW, mesh
    )

    def pick(at: _DecodeState) -> _DecodeState:
        answering, offered = at.state != DONE, grammar.run_lengths[at.state] > 0
        logits = jax.vmap(model.logits_of)(at.context.hidden, grammar.runs[at.state, :, 0])
        logprobs = jax.nn.log_softmax(jnp.where(offered, logits, -jnp.inf))
        choice = logprobs.argmax(-1)
        state = jnp.where(answering, grammar.following[at.state, choice], DONE)
        return at._replace(
            state=state,
            run=grammar.runs[at.state, choice, :width],
            run_length=grammar.run_lengths[at.state, choice] * (state != DONE),
            choices=Choices(
                at.choices.picks.at[..., at.step].set(choice),
                at.choices.logprob + jnp.where(answering, logprobs.max(-1), 0),
            ),
            step=at.step + 1,
        )

    def feed_and_pick(at: _DecodeState) -> _DecodeState:
        place, segment = jnp.arange(width), jnp.arange(REQUESTS_PER_ROW)
        segment_ids = jnp.where(place < at.run_length[..., None], segment[:, None], _PADDING)
        tokens = (
            a.reshape(rows, -1) for a in (at.run, at.position[..., None] + place, segment_ids)
        )
        last = jnp.where(at.run_length > 0, segment * width + at.run_length - 1, -1)
        context = _forward(model, at.context, last, *tokens)
        return pick(at._replace(context=context, position=at.position + at.run_length))

    lengths = requests.lengths
    picks = jnp.zeros((rows, REQUESTS_PER_ROW, grammar.most_choices), jnp.int32)
    start = _DecodeState(
        context=context,
        position=prefix[0].slots + lengths,
        state=jnp.where(lengths > 0, grammar.start, DONE),
        run=picks[..., :0],
        run_length=lengths,
        choices=Choices(picks, jnp.zeros(lengths.shape)),
        step=jnp.int32(0),
    )
    at = pick(start)
    if width:
        at = jax.lax.while_loop(lambda at: (at.state != DONE).any(), feed_and_pick, at)
    return at.choices


def _prefill(model: Policy, prefix: Prefix, requests: Packed, spare: int, mesh: Mesh) -> _Context:
    """Runs the requests through the model, and leaves room for `spare` more tokens in each row."""
    (rows, bucket), first = requests.ids.shape, prefix[0].slots
    chunk, ends, place = bucket // _CHUNKS, requests.lengths.cumsum(axis=1), jnp.arange(bucket)
    segments = (place[:, None] >= ends[:, None]).sum(-1)
    starts = jnp.take_along_axis(ends - requests.lengths, segments, axis=1, mode="clip")
    tokens = (
        requests.ids,
        first + place - starts,
        jnp.where(segments < REQUESTS_PER_ROW, segments, _PADDING),
    )

    def prefill_chunk(number: Array, context: _Context) -> _Context:
        part = (jax.lax.dynamic_slice_in_dim(a, number * chunk, chunk, axis=1) for a in tokens)
        return _forward(model, context, ends - 1 - number * chunk, *part)

    blank = _Context(
        cache=empty_cache(prefix, rows, bucket + spare, model.config, mesh, has_owners=True),
        segment_ids=jnp.zeros((rows, bucket + spare), jnp.int32),
        slot=jnp.int32(0),
        hidden=jnp.zeros((rows, REQUESTS_PER_ROW, model.config.decoder.width), model.config.dtype),
    )
    return jax.lax.fori_loop(0, -(-ends.max() // chunk), prefill_chunk, blank)


def _forward(
    model: Policy,
    context: _Context,
    last: Int[Array, "row segment"],
    ids: Int[Array, "row time"],
    positions: Int[Array, "row time"],
    segment_ids: Int[Array, "row time"],
) -> _Context:
    """Feeds tokens to the model. A segment whose `last` is among them gets a new hidden state."""
    rows, time = ids.shape
    segment_ids = jax.lax.dynamic_update_slice_in_dim(
        context.segment_ids, segment_ids, context.slot, axis=1
    )
    hidden, cache, _ = model.decoder(
        model.embed(ids),
        jnp.stack([positions] * 3, axis=-1),
        context.cache,
        jnp.full(rows, context.slot),
        jnp.clip(last, 0, time - 1),
        segment_ids,
    )
    hidden = jnp.where(((last >= 0) & (last < time))[..., None], hidden, context.hidden)
    return _Context(cache, segment_ids, context.slot + time, hidden)

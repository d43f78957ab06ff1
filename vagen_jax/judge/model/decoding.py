"""The judge's compiled program: read a batch of requests, then choose among allowed tokens.

Several requests share a row, each blind to the others. Long ones go with short ones, so next to no
padding is computed, and the instruction's keys and values are read once for all rows.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Float, Int

from vagen_jax.judge.model.answer_grammar import DONE, AnswerGrammar
from vagen_jax.models.decoder import DecodingCache
from vagen_jax.models.layers.attention import LayerCache
from vagen_jax.models.layers.positions import rope_positions
from vagen_jax.models.policy import Policy
from vagen_jax.models.sharding import empty_cache

SEATS = 4  # Requests in a row.
_CHUNKS = 9  # A row is read in so many parts, and the parts that are all padding are skipped.
_SHORTEST_BUCKET, _BUCKET_GROWTH = 216, 2  # Few shapes, since each takes a compilation.
_PADDING = -1

Prefix = tuple[LayerCache, ...]


class Packed(NamedTuple):
    ids: Int[Any, "row bucket"]
    lengths: Int[Any, "row seat"]  # 0 for an empty seat.


class Choices(NamedTuple):
    picks: Int[Array, "row seat choice"]
    logprob: Float[Array, "row seat"]  # Of all its picks, each among the tokens allowed.


class _Reader(NamedTuple):
    cache: DecodingCache
    owners: Int[Array, "row slot"]  # The seat of each token.
    slot: Int[Array, ""]
    hidden: Float[Array, "row seat width"]  # After each request's last token.


class _Chooser(NamedTuple):
    reader: _Reader
    position: Int[Array, "row seat"]
    state: Int[Array, "row seat"]
    run: Int[Array, "row seat token"]  # What the last pick has yet to feed.
    run_length: Int[Array, "row seat"]
    choices: Choices
    step: Int[Array, ""]


def pack(requests: Sequence[list[int]], rows: int) -> tuple[Packed, list[tuple[int, int]]]:
    """With each request's row and seat. Given longest first, they fill the rows most evenly."""
    filled: list[list[list[int]]] = [[] for _ in range(rows)]
    lengths, places = np.zeros((rows, SEATS), np.int32), []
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
    bucket = _SHORTEST_BUCKET
    while bucket < tokens:
        bucket *= _BUCKET_GROWTH
    return bucket


@jax.jit
def read_prefix(model: Policy, ids: Int[Array, " prefix"]) -> Prefix:
    positions, _ = rope_positions(model.config, ids[None], [], 0)
    return model.decoder(model.embed(ids[None]), positions)[1]


@partial(jax.jit, static_argnames="mesh")
def choose_answers(
    model: Policy, prefix: Prefix, grammar: AnswerGrammar, requests: Packed, *, mesh: Mesh
) -> Choices:
    """Greedy."""
    (rows, _), width = requests.ids.shape, grammar.widest_fed_run
    reader = _read(model, prefix, requests, (grammar.most_choices - 1) * width * SEATS, mesh)

    def pick(at: _Chooser) -> _Chooser:
        answering, offered = at.state != DONE, grammar.run_lengths[at.state] > 0
        logits = jax.vmap(model.logits_of)(at.reader.hidden, grammar.runs[at.state, :, 0])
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

    def feed_and_pick(at: _Chooser) -> _Chooser:
        place, seat = jnp.arange(width), jnp.arange(SEATS)
        owners = jnp.where(place < at.run_length[..., None], seat[:, None], _PADDING)
        tokens = (a.reshape(rows, -1) for a in (at.run, at.position[..., None] + place, owners))
        last = jnp.where(at.run_length > 0, seat * width + at.run_length - 1, -1)
        reader = _feed(model, at.reader, last, *tokens)
        return pick(at._replace(reader=reader, position=at.position + at.run_length))

    lengths = requests.lengths
    picks = jnp.zeros((rows, SEATS, grammar.most_choices), jnp.int32)
    start = _Chooser(
        reader=reader,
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


def _read(model: Policy, prefix: Prefix, requests: Packed, spare: int, mesh: Mesh) -> _Reader:
    """Leaves room for `spare` more tokens in each row."""
    (rows, bucket), first = requests.ids.shape, prefix[0].slots
    chunk, ends, place = bucket // _CHUNKS, requests.lengths.cumsum(axis=1), jnp.arange(bucket)
    seats = (place[:, None] >= ends[:, None]).sum(-1)
    starts = jnp.take_along_axis(ends - requests.lengths, seats, axis=1, mode="clip")
    tokens = requests.ids, first + place - starts, jnp.where(seats < SEATS, seats, _PADDING)

    def read_chunk(number: Array, reader: _Reader) -> _Reader:
        part = (jax.lax.dynamic_slice_in_dim(a, number * chunk, chunk, axis=1) for a in tokens)
        return _feed(model, reader, ends - 1 - number * chunk, *part)

    blank = _Reader(
        cache=empty_cache(prefix, rows, bucket + spare, model.config, mesh),
        owners=jnp.zeros((rows, bucket + spare), jnp.int32),
        slot=jnp.int32(0),
        hidden=jnp.zeros((rows, SEATS, model.config.decoder.width), model.config.dtype),
    )
    return jax.lax.fori_loop(0, -(-ends.max() // chunk), read_chunk, blank)


def _feed(
    model: Policy,
    reader: _Reader,
    last: Int[Array, "row seat"],
    ids: Int[Array, "row time"],
    positions: Int[Array, "row time"],
    owners: Int[Array, "row time"],
) -> _Reader:
    """A seat's hidden state is replaced if its `last` token is among these."""
    rows, time = ids.shape
    owners = jax.lax.dynamic_update_slice_in_dim(reader.owners, owners, reader.slot, axis=1)
    hidden, cache = model.decoder(
        model.embed(ids),
        jnp.stack([positions] * 3, axis=-1),
        reader.cache,
        jnp.full(rows, reader.slot),
        jnp.clip(last, 0, time - 1),
        owners,
    )
    hidden = jnp.where(((last >= 0) & (last < time))[..., None], hidden, reader.hidden)
    return _Reader(cache, owners, reader.slot + time, hidden)

"""The judge's compiled program: read a batch of requests, then choose among allowed tokens."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import Mesh
from jaxtyping import Array, Float, Int

from vagen_jax.judge.answer_grammar import DONE, AnswerGrammar
from vagen_jax.models.attention import Cache
from vagen_jax.models.policy import Policy
from vagen_jax.models.positions import rope_positions
from vagen_jax.models.sharding import constrain_cache

CHUNKS = 16  # Requests are read in so many parts, and the parts that are all padding are skipped.


class Choices(NamedTuple):
    picks: Int[Array, "request choice"]
    logprob: Float[Array, " request"]  # Of all its picks, each among the tokens allowed.


class _Reader(NamedTuple):
    cache: Cache
    slot: Int[Array, " request"]
    hidden: Float[Array, "request width"]  # After the last token fed.


class _Chooser(NamedTuple):
    reader: _Reader
    state: Int[Array, " request"]
    run: Int[Array, "request token"]  # What the last pick has yet to feed.
    run_length: Int[Array, " request"]
    choices: Choices
    step: Int[Array, ""]


@jax.jit
def read_prefix(model: Policy, ids: Int[Array, " prefix"]) -> Cache:
    positions, _ = rope_positions(model.config, ids[None], [], 0)
    return model.decoder(model.embed(ids[None]), positions)[1]


@partial(jax.jit, static_argnames="mesh")
def choose_answers(
    model: Policy,
    prefix: Cache,
    grammar: AnswerGrammar,
    ids: Int[Array, "request bucket"],
    lengths: Int[Array, " request"],
    *,
    mesh: Mesh,
) -> Choices:
    """Greedy. A row of length 0 only fills up the batch."""
    (batch, bucket), width = ids.shape, grammar.widest_fed_run
    chunk = bucket // CHUNKS
    room = bucket + max(chunk, grammar.most_choices * width)
    cache = constrain_cache(
        tuple(layer.reserve(batch, room) for layer in prefix), model.config, mesh
    )
    blank = jnp.zeros((batch, model.config.decoder.width), model.config.dtype)

    def read_chunk(number: Array, reader: _Reader) -> _Reader:
        part = jax.lax.dynamic_slice_in_dim(ids, number * chunk, chunk, axis=1)
        return _feed(model, reader, part, jnp.clip(lengths - number * chunk, 0, chunk))

    reader = _Reader(cache, jnp.full(batch, prefix[0].slots), blank)
    reader = jax.lax.fori_loop(0, -(-lengths.max() // chunk), read_chunk, reader)

    def pick(at: _Chooser) -> _Chooser:
        answering, offered = at.state != DONE, grammar.run_lengths[at.state] > 0
        logits = model.logits_of(at.reader.hidden, grammar.runs[at.state, :, 0])
        logprobs = jax.nn.log_softmax(jnp.where(offered, logits, -jnp.inf))
        choice = logprobs.argmax(-1)
        state = jnp.where(answering, grammar.following[at.state, choice], DONE)
        return at._replace(
            state=state,
            run=grammar.runs[at.state, choice, :width],
            run_length=grammar.run_lengths[at.state, choice] * (state != DONE),
            choices=Choices(
                at.choices.picks.at[:, at.step].set(choice),
                at.choices.logprob + jnp.where(answering, logprobs.max(-1), 0),
            ),
            step=at.step + 1,
        )

    def feed_and_pick(at: _Chooser) -> _Chooser:
        return pick(at._replace(reader=_feed(model, at.reader, at.run, at.run_length)))

    nothing = Choices(jnp.zeros((batch, grammar.most_choices), jnp.int32), jnp.zeros(batch))
    start = jnp.where(lengths > 0, grammar.start, DONE)
    at = pick(_Chooser(reader, start, ids[:, :width], lengths, nothing, jnp.int32(0)))
    if width:
        at = jax.lax.while_loop(lambda at: (at.state != DONE).any(), feed_and_pick, at)
    return at.choices


def _feed(
    model: Policy, reader: _Reader, ids: Int[Array, "request time"], length: Int[Array, " request"]
) -> _Reader:
    positions, _ = rope_positions(model.config, ids, [], reader.slot)
    last = jnp.maximum(length - 1, 0)[:, None]
    hidden, cache = model.decoder(model.embed(ids), positions, reader.cache, reader.slot, last)
    hidden = jnp.where(length[:, None] > 0, hidden[:, 0], reader.hidden)
    return _Reader(cache, reader.slot + length, hidden)

"""The policy's part of a turn, under either driver: prefill what is new, then decode."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from vagen_jax.models.config import ModelConfig
from vagen_jax.models.decoder import Decoded, DecodingCache
from vagen_jax.models.layers.positions import Images, rope_positions
from vagen_jax.models.policy import Policy
from vagen_jax.models.sharding import empty_cache
from vagen_jax.rollout.sampling.chunks import chunk_size, in_rotation, next_rows
from vagen_jax.rollout.sampling.distribution import Distribution, keep_nucleus, pick_token
from vagen_jax.rollout.sampling.keys import Stream, stream_key
from vagen_jax.rollout.settings import RolloutConfig
from vagen_jax.rollout.trajectory import Reply, Routes

DECODING_SCOPE = "decode"  # Names the loop in profiles and in compiled programs.
_TOKENS_AT_A_TIME = 32  # After so many, other episodes get the slots, and their caches are moved.


class Context(NamedTuple):
    """What each episode has read so far: its KV cache, and where that goes on."""

    cache: DecodingCache
    slot: Int[Array, " episode"]  # Where the next token goes in the cache,
    position: Int[Array, " episode"]  # and its rotary position, which images make smaller.
    routes: Routes | None = None

    @classmethod
    def after(
        cls, policy: Policy, prefix: Any, batch: int, room: int, mesh: Mesh, shared: bool = True
    ) -> "Context":
        """Reads a prefix of ids, and leaves each of `batch` episodes `room` for more tokens."""
        read = read_prefix(policy, prefix, 1 if shared else batch)
        cache, routes = empty_cache(read.cache, batch, room, policy.config, mesh), None
        if (first := read.experts) is not None:
            later = jnp.zeros_like(first, shape=(batch, room, *first.shape[2:]))
            routes = Routes(jnp.broadcast_to(first, (batch, *first.shape[1:])), later)
        slot = jnp.zeros(batch, jnp.int32)
        return cls(cache, slot, slot + len(prefix), routes)

    def reset(self, chosen: Bool[Array, " episode"], prefix: Int[ArrayLike, ""]) -> "Context":
        """Makes the chosen episodes forget all but a prefix of that length."""
        slot, position = jnp.where(chosen, 0, self.slot), jnp.where(chosen, prefix, self.position)
        return self._replace(slot=slot, position=position)


@dataclass(frozen=True)
class SamplingParams:
    """How replies are sampled. These select a compiled program."""

    distribution: Distribution
    stop_id: int
    max_tokens: int
    top_p: float = 1.0
    is_summary: bool = False
    first_draw: int = 0  # A summary's random numbers come after those of the turn's reply.


class Request(NamedTuple):
    """Which episodes are to reply, and where their random numbers come from."""

    max_tokens: Int[Array, " episode"]  # 0 for one that is not asked.
    keys: PRNGKeyArray
    turn: Int[Array, ""]
    greedy: Bool[Array, ""]


class _Decoder(NamedTuple):
    """What the decoding loop carries from each token to the next."""

    context: Context
    hidden: Float[Array, "episode width"]
    running: Bool[Array, " episode"]
    grammar_state: Int[Array, " episode"]
    reply: Reply
    max_tokens: Int[Array, " episode"]
    draws: Float[Array, "episode token"]


def copies_weights(model: ModelConfig, config: RolloutConfig, mesh: Mesh) -> bool:
    """Tells whether a rollout decodes from a copy of the weights."""
    # A CPU gains nothing from joined matrices or merged adapters, so the copy only takes memory.
    is_ready = model.dtype == "float32" and mesh.shape["fsdp"] == 1
    return config.gather_weights and not (is_ready and mesh.devices.flat[0].platform == "cpu")


def read_prefix(policy: Policy, ids: Int[ArrayLike, " prefix"], rows: int = 1) -> Decoded:
    """Reads some text. With one row, a whole batch shares its KV cache."""
    tiled = jnp.tile(ids, (rows, 1))
    positions, _ = rope_positions(policy.config, tiled, [], 0)
    return policy.decoder(policy.embed(tiled), positions)


def prefill(
    policy: Policy,
    context: Context,
    ids: Int[Array, "episode time"],
    length: Int[Array, " episode"],
    images: Float[Array, "episode image_token feature"] | None = None,
    grids: Images = (),
) -> tuple[Context, Float[Array, "episode width"]]:
    """Appends each row's first `length` tokens, and returns the hidden state after the last.

    The padding is written too, so the cache must have room for it.
    """
    positions, following = rope_positions(policy.config, ids, grids, context.position)
    last = jnp.maximum(length - 1, 0)[:, None]
    wanted = last if ids.shape[1] > 1 else None
    hidden, cache, experts = policy.decoder(
        policy.embed(ids, images), positions, context.cache, context.slot, wanted, length=length
    )
    position = jnp.where(
        length > 0, jnp.take_along_axis(following, last, 1)[:, 0], context.position
    )
    if (routes := context.routes) is not None and experts is not None:
        write = jax.vmap(partial(jax.lax.dynamic_update_slice_in_dim, axis=0))
        routes = routes._replace(slots=write(routes.slots, experts, context.slot))
    return Context(cache, context.slot + length, position, routes), hidden[:, 0]


def decode(
    policy: Policy,
    params: SamplingParams,
    context: Context,
    hidden: Float[Array, "episode width"],
    request: Request,
    shards: int = 1,
    most: int | None = None,
) -> tuple[Context, Reply]:
    """Samples a reply for each episode that is asked. `hidden` is the state after its prompt.

    Each of `shards` devices decodes at `most` so many episodes at a time. They take turns, so
    that a reply which has ended gives its slot to another.
    """
    distribution, budget, top_p = params.distribution, params.max_tokens, params.top_p
    places = params.first_draw + jnp.arange(budget)

    def draw(key: Array, place: Array) -> Array:
        return jax.random.uniform(stream_key(key, Stream.SAMPLING, request.turn, place))

    draws = jax.vmap(jax.vmap(draw, (None, 0)), (0, None))(request.keys, places)

    def next_token(at: _Decoder) -> _Decoder:
        allowed = distribution.allowed(at.grammar_state, budget - at.reply.length)
        log_probs = distribution.log_probs(policy.logits(at.hidden), allowed)
        offered = keep_nucleus(log_probs, top_p) if top_p < 1 else log_probs
        is_next = jnp.arange(budget) == at.reply.length[:, None]
        token = pick_token(
            offered, at.draws.sum(1, where=is_next), request.greedy, policy.config.mesh
        )

        def note(history: Array, value: Array) -> Array:
            return jnp.where(is_next & at.running[:, None], value[..., None], history)

        reply = Reply(
            ids=note(at.reply.ids, token),
            length=at.reply.length + at.running,
            logprobs=note(
                at.reply.logprobs, jnp.take_along_axis(log_probs, token[:, None], 1)[:, 0]
            ),
            values=note(at.reply.values, policy.values(at.hidden)),
            forced=note(at.reply.forced, distribution.is_forced(allowed)),
            grammar_state=note(at.reply.grammar_state, at.grammar_state),
        )
        context, hidden = prefill(policy, at.context, token[:, None], at.running.astype(int))
        goes_on = (token != params.stop_id) & (reply.length < at.max_tokens)
        running = at.running & goes_on
        grammar_state = jnp.where(running, distribution.advance(at.grammar_state, token), 0)
        return _Decoder(context, hidden, running, grammar_state, reply, at.max_tokens, at.draws)

    def run(start: _Decoder, tokens: int) -> _Decoder:
        def goes_on(carry: tuple[_Decoder, Any]) -> Array:
            return carry[0].running.any() & (carry[1] < tokens)

        def step(carry: tuple[_Decoder, Any]) -> tuple[_Decoder, Any]:
            return next_token(carry[0]), carry[1] + 1

        with jax.named_scope(DECODING_SCOPE):
            return jax.lax.while_loop(goes_on, step, (start, 0))[0]

    zeros = jnp.zeros_like(request.max_tokens, jnp.int32)
    empty = Reply.from_ids(jnp.zeros((len(zeros), budget), jnp.int32), zeros)
    grammar_state = zeros + distribution.first_state(params.is_summary)
    limit = request.max_tokens
    start = _Decoder(context, hidden, limit > 0, grammar_state, empty, limit, draws)
    if (size := chunk_size(len(zeros) // shards, most)) * shards == len(zeros):
        end = run(start, budget)
    else:
        work = partial(run, tokens=_TOKENS_AT_A_TIME)
        end = in_rotation(work, start, lambda at: (at.reply.length, at.running), shards, size)
    return end.context, end.reply


def decoding_steps(lengths: Int[np.ndarray, "shard episode"], size: int) -> int:
    """Counts the steps in which `decode` wrote replies of these lengths, `size` at a time."""
    done, steps = np.zeros_like(lengths), 0
    while (running := done < lengths).any():
        rows = np.arange(len(lengths))[:, None], next_rows(done, running, size)
        written = np.minimum(lengths[rows] - done[rows], _TOKENS_AT_A_TIME)
        done[rows], steps = done[rows] + written, steps + int(written.max())
    return steps

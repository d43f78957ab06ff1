"""The policy's part of a turn, under either driver: prefill what is new, then decode."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import Mesh
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from vagen_jax.models.config import ModelConfig
from vagen_jax.models.decoder import DecodingCache
from vagen_jax.models.decoding.few_rows import for_few_rows, values_copied_for_few_rows
from vagen_jax.models.decoding.weights import for_decoding
from vagen_jax.models.layers.positions import rope_positions
from vagen_jax.models.policy import Policy
from vagen_jax.rollout.dialogue import Dialogue
from vagen_jax.rollout.sampling.distribution import keep_nucleus, pick_token
from vagen_jax.rollout.sampling.keys import Stream, stream_key
from vagen_jax.rollout.settings import RolloutConfig
from vagen_jax.rollout.trajectory import Reply

DECODING_SCOPE = "decode"  # Names the loop in profiles and in compiled programs.


class Memory(NamedTuple):
    cache: DecodingCache
    slot: Int[Array, " episode"]  # Where the next token goes in the cache,
    position: Int[Array, " episode"]  # and its rotary position, which images make smaller.

    def forget(self, opens_row: Bool[Array, " episode"], prefix: Int[ArrayLike, ""]) -> "Memory":
        """All but a prefix of that length."""
        slot, position = jnp.where(opens_row, 0, self.slot), self.position
        return Memory(self.cache, slot, jnp.where(opens_row, prefix, position))


class Cue(NamedTuple):
    """Who is to reply, and where its random numbers come from."""

    most_tokens: Int[Array, " episode"]  # 0 for one that is not asked.
    keys: PRNGKeyArray
    turn: Int[Array, ""]


class _Decoder(NamedTuple):
    memory: Memory
    hidden: Float[Array, "episode width"]
    speaking: Bool[Array, " episode"]
    grammar_state: Int[Array, " episode"]
    reply: Reply
    step: Int[Array, ""]


def reader_and_writer(policy: Policy, config: RolloutConfig, mesh: Mesh) -> tuple[Policy, Policy]:
    """Prepares the weights once for a rollout: as `feed` wants them, and as `decode` does."""
    if not config.gather_weights:
        return policy, policy
    platform = mesh.devices.flat[0].platform
    prepared = for_decoding(policy, mesh)
    reader = prepared if reads_from_copy(policy.config, platform, mesh) else policy
    is_turned = values_copied_for_few_rows(policy.config, platform)
    return reader, for_few_rows(prepared) if is_turned else reader


def reads_from_copy(config: ModelConfig, platform: str, mesh: Mesh) -> bool:
    """Whether prompts use the prepared weights. A CPU launches no kernels, so it seldom gains."""
    return platform != "cpu" or config.dtype != "float32" or mesh.shape["fsdp"] > 1


def feed(
    policy: Policy,
    memory: Memory,
    ids: Int[Array, "episode time"],
    length: Int[Array, " episode"],
    images: Float[Array, "episode image_token feature"] | None = None,
    grids: Sequence[tuple[int, int]] = (),
) -> tuple[Memory, Float[Array, "episode width"]]:
    """Append each row's first `length` tokens, and return the hidden state after the last.

    The padding is written too, so the cache must have room for it.
    """
    positions, following = rope_positions(policy.config, ids, grids, memory.position)
    last = jnp.maximum(length - 1, 0)[:, None]
    wanted = last if ids.shape[1] > 1 else None
    hidden, cache = policy.decoder(
        policy.embed(ids, images), positions, memory.cache, memory.slot, wanted, length=length
    )
    position = jnp.where(length > 0, jnp.take_along_axis(following, last, 1)[:, 0], memory.position)
    return Memory(cache, memory.slot + length, position), hidden[:, 0]


def decode(
    policy: Policy,
    dialogue: Dialogue,
    memory: Memory,
    hidden: Float[Array, "episode width"],
    cue: Cue,
    is_summary: bool,
    greedy: Bool[ArrayLike, ""],
    top_p: float,
) -> tuple[Memory, Reply]:
    distribution, budget = dialogue.distribution, dialogue.config.max_reply_tokens
    places = jnp.arange(budget)
    if is_summary:  # Its random numbers come after those of the turn's reply.
        budget = dialogue.summary_tokens
        places = len(places) + jnp.arange(budget)

    def draw(key: Array, place: Array) -> Array:
        return jax.random.uniform(stream_key(key, Stream.SAMPLING, cue.turn, place))

    draws = jax.vmap(jax.vmap(draw, (None, 0)), (0, None))(cue.keys, places)

    def next_token(at: _Decoder) -> _Decoder:
        allowed = distribution.allowed(at.grammar_state, budget - at.reply.length)
        log_probs = distribution.log_probs(policy.logits(at.hidden), allowed)
        offered = keep_nucleus(log_probs, top_p) if top_p < 1 else log_probs
        token = pick_token(offered, draws[:, at.step], greedy, policy.config.mesh)

        def note(history: Array, value: Array) -> Array:
            return history.at[:, at.step].set(jnp.where(at.speaking, value, jnp.zeros_like(value)))

        reply = Reply(
            ids=note(at.reply.ids, token),
            length=at.reply.length + at.speaking,
            logprobs=note(
                at.reply.logprobs, jnp.take_along_axis(log_probs, token[:, None], 1)[:, 0]
            ),
            values=note(at.reply.values, policy.values(at.hidden)),
            forced=note(at.reply.forced, allowed.sum(-1) == 1),
            grammar_state=note(at.reply.grammar_state, at.grammar_state),
        )
        memory, hidden = feed(policy, at.memory, token[:, None], at.speaking.astype(int))
        goes_on = (token != dialogue.vocabulary.stop_id) & (reply.length < cue.most_tokens)
        speaking = at.speaking & goes_on
        grammar_state = jnp.where(speaking, distribution.advance(at.grammar_state, token), 0)
        return _Decoder(memory, hidden, speaking, grammar_state, reply, at.step + 1)

    zeros = jnp.zeros_like(cue.most_tokens, jnp.int32)
    empty = Reply.from_ids(jnp.zeros((len(zeros), budget), jnp.int32), zeros)
    grammar_state = zeros + distribution.first_state(is_summary)
    start = _Decoder(memory, hidden, cue.most_tokens > 0, grammar_state, empty, jnp.int32(0))
    with jax.named_scope(DECODING_SCOPE):
        end = jax.lax.while_loop(lambda at: at.speaking.any(), next_token, start)
    return end.memory, end.reply

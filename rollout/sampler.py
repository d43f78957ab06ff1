"""The policy as a speaker: prefill what is new, then decode. The cache outlives the turn."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import Mesh
from jaxtyping import Array, ArrayLike, Bool, Float, Int, UInt32

from vagen_jax.envs_jax.grid import State
from vagen_jax.models.axes import batch_shards
from vagen_jax.models.decoding_cache import GrowingCache
from vagen_jax.models.few_rows import for_few_rows, values_copied_for_few_rows
from vagen_jax.models.policy import Policy
from vagen_jax.models.positions import rope_positions
from vagen_jax.models.sharding import batch_sharding, empty_cache, for_decoding
from vagen_jax.rollout.dialogue import Dialogue
from vagen_jax.rollout.distribution import FREE_TEXT, keep_nucleus, pick_token
from vagen_jax.rollout.driver import Prompt, play
from vagen_jax.rollout.keys import Stream, stream_key
from vagen_jax.rollout.scoring import prefix_cache
from vagen_jax.rollout.shifts import in_shifts, shift_size
from vagen_jax.rollout.trajectory import Reply, Trajectory


class Decoding(NamedTuple):
    """Passed as data, so that training and validation share one compiled program."""

    greedy: Bool[ArrayLike, ""]
    context_tokens: Int[ArrayLike, ""]


class _Memory(NamedTuple):
    cache: tuple[GrowingCache, ...]
    slot: Int[Array, " episode"]  # Where the next token goes in the cache,
    position: Int[Array, " episode"]  # and its rotary position, which images make smaller.
    window: Float[Array, "episode frame token feature"] | None  # The latest frames, encoded.


class _Decoder(NamedTuple):
    memory: _Memory
    hidden: Float[Array, "episode width"]
    speaking: Bool[Array, " episode"]
    grammar_state: Int[Array, " episode"]
    reply: Reply
    step: Int[Array, ""]


@partial(jax.jit, static_argnames=("dialogue", "mesh", "top_p"))
def rollout(
    policy: Policy,
    levels: State,
    seeds: UInt32[Array, "episode 2"],
    decoding: Decoding,
    *,
    dialogue: Dialogue,
    mesh: Mesh,
    top_p: float = 1.0,
) -> Trajectory:
    """Draw, encode, prefill, decode, parse and step, for every turn, in one compiled program."""
    batch, config, shards = len(seeds), dialogue.config, batch_shards(mesh)
    # A prompt's padding is written too, and may reach past a context limit.
    room = dialogue.row_tokens + max(dialogue.harness.prompt_tokens, dialogue.turn_tokens)
    if dialogue.harness.rows(config.max_turns) == 1 and not dialogue.harness.summary_tokens:
        room = min(room, config.max_turns * dialogue.turn_tokens)
    memory = _Memory(
        cache=empty_cache(prefix_cache(policy, dialogue, batch), batch, room, policy.config, mesh),
        slot=jnp.zeros(batch, jnp.int32),
        position=jnp.full(batch, len(dialogue.prefix), jnp.int32),
        window=_empty_window(policy, dialogue, batch),
    )
    reader = writer = for_decoding(policy, mesh) if config.gather_weights else policy
    platform = mesh.devices.flat[0].platform
    if config.gather_weights and values_copied_for_few_rows(policy.config, platform):
        writer = for_few_rows(reader)

    def answer(
        is_summary: bool, memory: _Memory, prompt: Prompt
    ) -> tuple[_Memory, tuple[Reply, Array | None]]:
        images = None if prompt.frames is None else policy.encode(prompt.frames)
        memory, shown = _before_prompt(dialogue, memory, prompt, images)
        memory, hidden = _feed(reader, dialogue, memory, prompt.ids, prompt.length, shown)
        memory, reply = _decode(
            writer, dialogue, memory, hidden, prompt, is_summary, decoding.greedy, top_p
        )
        return memory, (reply, images if policy.config.frozen_tower else None)

    def speak(
        is_summary: bool, memory: _Memory, prompt: Prompt
    ) -> tuple[_Memory, Reply, Array | None]:
        size = shift_size(batch // shards, config.episodes_at_once)
        work = partial(answer, is_summary)
        memory, said = in_shifts(work, memory, prompt, prompt.length > 0, shards, size)
        return memory, *said

    speakers = partial(speak, False), partial(speak, True)
    trajectory = play(dialogue, *speakers, memory, levels, seeds, decoding.context_tokens)
    return jax.lax.with_sharding_constraint(trajectory, batch_sharding(mesh))


def _empty_window(policy: Policy, dialogue: Dialogue, batch: int) -> Array | None:
    if not dialogue.harness.window or not dialogue.frame_grids:
        return None
    frame = jax.ShapeDtypeStruct((1, *dialogue.env.frame_shape, 3), jnp.uint8)
    like = jax.eval_shape(Policy.encode, policy, frame)
    return jnp.zeros((batch, dialogue.harness.window + 1, *like.shape[1:]), like.dtype)


def _before_prompt(
    dialogue: Dialogue, memory: _Memory, prompt: Prompt, images: Array | None
) -> tuple[_Memory, Float[Array, "episode image_token feature"] | None]:
    """The memory that the prompt goes on from, and all the images that it holds."""
    if prompt.opens_row is not None:
        memory = memory._replace(
            slot=jnp.where(prompt.opens_row, 0, memory.slot),
            position=jnp.where(prompt.opens_row, len(dialogue.prefix), memory.position),
        )
    if memory.window is None or images is None:
        return memory, images
    last = dialogue.harness.window
    window = jnp.where(prompt.turn > last, jnp.roll(memory.window, -1, axis=1), memory.window)
    window = window.at[:, jnp.minimum(prompt.turn, last)].set(images)
    return memory._replace(window=window), jax.lax.collapse(window, 1, 3)


def _feed(
    policy: Policy,
    dialogue: Dialogue,
    memory: _Memory,
    ids: Int[Array, "episode time"],
    length: Int[Array, " episode"],
    images: Float[Array, "episode image_token feature"] | None = None,
) -> tuple[_Memory, Float[Array, "episode width"]]:
    """Append each row's first `length` tokens, and return the hidden state after the last."""
    grids = [] if images is None else dialogue.frame_grids * (dialogue.harness.window + 1)
    positions, following = rope_positions(policy.config, ids, grids, memory.position)
    last = jnp.maximum(length - 1, 0)[:, None]
    wanted = last if ids.shape[1] > 1 else None
    hidden, cache = policy.decoder(
        policy.embed(ids, images), positions, memory.cache, memory.slot, wanted
    )
    position = jnp.where(length > 0, jnp.take_along_axis(following, last, 1)[:, 0], memory.position)
    return _Memory(cache, memory.slot + length, position, memory.window), hidden[:, 0]


def _decode(
    policy: Policy,
    dialogue: Dialogue,
    memory: _Memory,
    hidden: Float[Array, "episode width"],
    prompt: Prompt,
    is_summary: bool,
    greedy: Bool[ArrayLike, ""],
    top_p: float,
) -> tuple[_Memory, Reply]:
    distribution, budget = dialogue.distribution, dialogue.config.max_reply_tokens
    places = jnp.arange(budget)
    if is_summary:  # Its random numbers come after those of the turn's reply.
        budget = dialogue.harness.summary_tokens
        places = len(places) + jnp.arange(budget)

    def draw(key: Array, place: Array) -> Array:
        return jax.random.uniform(stream_key(key, Stream.SAMPLING, prompt.turn, place))

    draws = jax.vmap(jax.vmap(draw, (None, 0)), (0, None))(prompt.keys, places)

    def next_token(at: _Decoder) -> _Decoder:
        allowed = distribution.allowed(at.grammar_state, budget - at.reply.length)
        log_probs = distribution.log_probs(policy.logits(at.hidden), allowed)
        offered = keep_nucleus(log_probs, top_p) if top_p < 1 else log_probs
        token = pick_token(offered, draws[:, at.step], greedy)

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
        memory, hidden = _feed(policy, dialogue, at.memory, token[:, None], at.speaking.astype(int))
        speaking = at.speaking & (token != dialogue.vocabulary.stop_id)
        grammar_state = jnp.where(speaking, distribution.advance(at.grammar_state, token), 0)
        return _Decoder(memory, hidden, speaking, grammar_state, reply, at.step + 1)

    zeros = jnp.zeros_like(prompt.length)
    empty = Reply.from_ids(jnp.zeros((len(zeros), budget), jnp.int32), zeros)
    grammar_state = zeros + FREE_TEXT * is_summary
    start = _Decoder(memory, hidden, prompt.length > 0, grammar_state, empty, jnp.int32(0))
    end = jax.lax.while_loop(lambda at: at.speaking.any() & (at.step < budget), next_token, start)
    return end.memory, end.reply

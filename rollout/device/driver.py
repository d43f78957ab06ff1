"""The device driver: a batch of episodes in lockstep, with finished ones frozen."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, UInt32

from vagen_jax.envs_jax.game import State
from vagen_jax.rollout import rules
from vagen_jax.rollout.device.contexts import Compact
from vagen_jax.rollout.device.dialogue import DeviceDialogue
from vagen_jax.rollout.device.observations import PrecededBy
from vagen_jax.rollout.harness import tokens_needed
from vagen_jax.rollout.replies.automaton import Parsed
from vagen_jax.rollout.sampling.keys import episode_key
from vagen_jax.rollout.text.token_template import Tokens
from vagen_jax.rollout.trajectory import Reply, Rewards, Stop, Trajectory


class Prompt(NamedTuple):
    """All that a player is shown in a turn: tokens and pixels, never the state."""

    ids: Int[Array, "episode width"]
    length: Int[Array, " episode"]  # 0 for an episode that is not asked, whose reply must be empty.
    frames: Array | None  # This turn's. A player keeps those of the harness's window.
    turn: Int[Array, ""]
    keys: PRNGKeyArray
    opens_row: Bool[Array, " episode"] | None = None  # All but the system prompt is forgotten.


Generate = Callable[[Any, Prompt, bool], tuple[Any, Reply, Array | None]]
"""Takes its own state, a prompt, and whether that asks for a summary.

It returns its new state, its reply, and any encoded frames that the learner can reuse.
"""


class _Episodes(NamedTuple):
    """What the scan over turns carries from each turn to the next."""

    state: State
    stop: Int[Array, " episode"]
    row: Int[Array, " episode"]
    tokens: Int[Array, " episode"]  # Of the row so far, the system prompt included.
    last_turn: Int[Array, " episode"]  # The tokens of its observation and reply.
    lead: Int[Array, " episode"]
    idled: Bool[Array, " episode"]
    earlier: Any  # The earlier turns that the harness repeats.


class _Exchange(NamedTuple):
    """A prompt, the reply to it, and where they lie in the episode's rows."""

    start: Int[Array, " episode"]  # The prompt's first slot, counting through all rows.
    prompt: Tokens
    reply: Reply


class _Turn(NamedTuple):
    """What the scan over turns keeps of each."""

    summary: _Exchange | None
    exchange: _Exchange
    parsed: Parsed
    result: rules.TurnResult
    images: Float[Array, "episode token feature"] | None


def play(
    dialogue: DeviceDialogue,
    generate: Generate,
    memory: Any,
    levels: State,
    seeds: UInt32[Array, "episode 2"],
    context_tokens: Int[ArrayLike, ""],
) -> tuple[Trajectory, Any]:
    """Plays every level to its end, and also returns the player's last state.

    `context_tokens` may not exceed the dialogue's own.
    """
    contexts, keys, prefix = dialogue.contexts, jax.vmap(episode_key)(seeds), len(dialogue.prefix)

    def play_turn(carry: tuple[_Episodes, Any], turn: Array) -> tuple[tuple[_Episodes, Any], _Turn]:
        (state, stop, row, tokens, last_turn, lead, idled, earlier), memory = carry

        def observe(lead: Int[Array, " episode"]) -> Tokens:
            return jax.vmap(dialogue.observe, in_axes=(0, None, 0, 0))(state, turn, lead, idled)

        summary = None
        if isinstance(contexts, Compact):
            request = contexts.request(lead, tokens, last_turn).only_if(stop == Stop.RUNNING)
            memory, written, _ = generate(memory, Prompt(*request, None, turn, keys), True)
            summary = _Exchange(row * dialogue.row_tokens + tokens - prefix, request, written)
        shown, opens_row = contexts.prompt(earlier, observe, lead, summary and summary.reply.tokens)
        if opens_row is not None:
            row, tokens = row + opens_row, jnp.where(opens_row, prefix, tokens)
        fits = tokens_needed(dialogue.config, tokens, shown.length) <= context_tokens
        stop = jnp.where((stop == Stop.RUNNING) & ~fits, Stop.CONTEXT_LIMIT, stop)
        shown = shown.only_if(stop == Stop.RUNNING)
        frames = jax.vmap(dialogue.frame)(state) if dialogue.frame_grids else None
        prompt = Prompt(*shown, frames, turn, keys, opens_row)

        memory, reply, images = generate(memory, prompt, False)
        cut_off = rules.is_cut_off(reply, dialogue.vocabulary.stop_id)
        parsed = jax.vmap(dialogue.automaton.parse)(reply.ids, reply.length)
        parsed = parsed._replace(valid=rules.is_valid_reply(parsed.valid, cut_off))
        act = jax.vmap(partial(rules.play_turn, dialogue.env, turn=turn))
        result = act(state, parsed.actions, parsed.valid, keys)
        episodes = _Episodes(
            state=result.state,
            stop=jnp.where(stop == Stop.RUNNING, result.stop, stop),
            row=row,
            tokens=tokens + shown.length + reply.length,
            last_turn=observe(lead).length + reply.length,
            lead=jnp.where(cut_off, PrecededBy.CUT_OFF_REPLY, PrecededBy.FINISHED_REPLY).astype(
                int
            ),
            idled=dialogue.env.choices(result.actions)[:, 0] < 0,
            earlier=contexts.slide_window(earlier, observe, lead, reply.tokens),
        )
        exchange = _Exchange(row * dialogue.row_tokens + tokens - prefix, shown, reply)
        return (episodes, memory), _Turn(summary, exchange, parsed, result, images)

    every = partial(jnp.full, len(seeds), dtype=jnp.int32)
    start = _Episodes(
        state=levels,
        stop=every(Stop.RUNNING),
        row=every(0),
        tokens=every(prefix),
        last_turn=every(0),
        lead=every(PrecededBy.SYSTEM_PROMPT),
        idled=jnp.zeros(len(seeds), bool),
        earlier=contexts.empty_window(len(seeds)),
    )
    (end, memory), turns = jax.lax.scan(
        play_turn, (start, memory), jnp.arange(dialogue.config.max_turns)
    )
    stop = jnp.where(end.stop == Stop.RUNNING, Stop.TURN_LIMIT, end.stop)
    turns = jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), turns)
    return _record(dialogue, levels, turns, stop), memory


def _record(dialogue: DeviceDialogue, levels: State, turns: _Turn, stop: Array) -> Trajectory:
    """Gathers the turns, whose arrays lead with [episode, turn], into a trajectory."""
    summary, exchange, parsed, result, images = turns
    contexts, max_turns = dialogue.contexts, dialogue.config.max_turns
    exchanges = [exchange, summary] if summary else [exchange]
    slots = contexts.rows(max_turns) * dialogue.row_tokens
    ids, turn = jax.vmap(partial(_lay_out, slots))(exchanges)
    states = jax.tree.map(
        lambda first, rest: jnp.concatenate([first[:, None], rest], axis=1), levels, result.state
    )
    first_shown = jnp.maximum(turn[:, :: dialogue.row_tokens] - contexts.window, 0)
    unscored = jnp.zeros_like(result.reward)
    return Trajectory(
        layout=dialogue.layout,
        prefix=jnp.tile(dialogue.prefix, (len(ids), 1)),
        ids=ids,
        turn=turn,
        frames=dialogue.env.to_draw(states) if dialogue.frame_grids else None,
        row_frames=first_shown[..., None] + jnp.arange(contexts.row_turns(max_turns)),
        frames_until=jnp.tile(1 + jnp.arange(max_turns + 1), (len(ids), 1)),
        reply=exchange.reply,
        reply_start=exchange.start + exchange.prompt.length,
        cut_off=rules.is_cut_off(exchange.reply, dialogue.vocabulary.stop_id),
        format_valid=parsed.valid,
        tag=jnp.where(parsed.valid, parsed.choice, -1),
        spans=parsed.spans * parsed.valid[..., None, None],
        section_ends=jnp.where(parsed.valid[..., None], parsed.segment_ends, -1),
        actions=dialogue.env.choices(result.actions),
        arguments=result.actions[..., 1:] if dialogue.env.argument_counts else None,
        effective_moves=result.effective,
        rewards=Rewards(result.reward, result.format_reward, unscored, unscored, unscored, {}),
        states=states,
        fingerprints=jax.vmap(jax.vmap(dialogue.env.fingerprint))(states),
        stop=stop,
        summary=None if summary is None else summary.reply,
        summary_start=None if summary is None else summary.start + summary.prompt.length,
        images=images,
    )


def _lay_out(
    slots: int, exchanges: list[_Exchange]
) -> tuple[Int[Array, " slot"], Int[Array, " slot"]]:
    """Returns one episode's ids, and the turn that each is read for."""
    ids, turn = jnp.zeros(slots, jnp.int32), jnp.full(slots, -1)
    for start, prompt, reply in exchanges:
        for first, part in ((start, prompt), (start + prompt.length, reply.tokens)):
            places = jnp.where(part.mask, first[:, None] + jnp.arange(part.ids.shape[1]), slots)
            ids = ids.at[places].set(part.ids, mode="drop")
            turn = turn.at[places].set(jnp.arange(len(start))[:, None], mode="drop")
    return ids, turn

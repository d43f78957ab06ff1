"""The device driver: a batch of episodes in lockstep, with finished ones frozen."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, UInt32

from vagen_jax.envs_jax.game import State
from vagen_jax.models.layers.positions import rope_positions
from vagen_jax.rollout.device.dialogue import DeviceDialogue
from vagen_jax.rollout.device.harnesses import Compact
from vagen_jax.rollout.device.observations import Lead
from vagen_jax.rollout.rules import run_actions, stop_reason
from vagen_jax.rollout.sampling.keys import episode_key
from vagen_jax.rollout.text.token_template import Tokens
from vagen_jax.rollout.trajectory import Reply, Rewards, Stop, Trajectory


class Prompt(NamedTuple):
    """All that a speaker is shown in a turn: tokens and pixels, never the state."""

    ids: Int[Array, "episode width"]
    length: Int[Array, " episode"]  # 0 for an episode that is not asked, whose reply must be empty.
    frames: Array | None  # This turn's. A speaker keeps those of the harness's window.
    turn: Int[Array, ""]
    keys: PRNGKeyArray
    opens_row: Bool[Array, " episode"] | None = None  # All but the system prompt is forgotten.


Speaker = Callable[[Any, Prompt], tuple[Any, Reply, Array | None]]
"""Takes its memory and a prompt; returns its new memory, its reply and any encodings to keep."""


class _Episodes(NamedTuple):
    state: State
    stop: Int[Array, " episode"]
    row: Int[Array, " episode"]
    tokens: Int[Array, " episode"]  # Of the row so far, the system prompt included.
    last_turn: Int[Array, " episode"]  # The tokens of its observation and reply.
    lead: Int[Array, " episode"]
    idled: Bool[Array, " episode"]
    recalled: Any  # The harness's.


class _Exchange(NamedTuple):
    start: Int[Array, " episode"]  # The prompt's first slot, counting through all rows.
    prompt: Tokens
    reply: Reply


class _Acted(NamedTuple):
    cut_off: Bool[Array, " episode"]
    valid: Bool[Array, " episode"]
    tag: Int[Array, " episode"]
    spans: Int[Array, "episode description 2"]
    actions: Int[Array, "episode action *word"]
    effective_moves: Int[Array, " episode"]
    task_reward: Float[Array, " episode"]
    format_reward: Float[Array, " episode"]
    state: State


class _Turn(NamedTuple):
    summary: _Exchange | None
    exchange: _Exchange
    acted: _Acted
    images: Float[Array, "episode token feature"] | None


def play(
    dialogue: DeviceDialogue,
    speak: Speaker,
    summarise: Speaker,
    memory: Any,
    levels: State,
    seeds: UInt32[Array, "episode 2"],
    context_tokens: Int[ArrayLike, ""],
) -> Trajectory:
    """Play every level to its end. `context_tokens` may not exceed the dialogue's own."""
    harness, keys, prefix = dialogue.harness, jax.vmap(episode_key)(seeds), len(dialogue.prefix)

    def play_turn(carry: tuple[_Episodes, Any], turn: Array) -> tuple[tuple[_Episodes, Any], _Turn]:
        (state, stop, row, tokens, last_turn, lead, idled, recalled), memory = carry

        def observe(lead: Int[Array, " episode"]) -> Tokens:
            return jax.vmap(dialogue.observe, in_axes=(0, None, 0, 0))(state, turn, lead, idled)

        summary = None
        if isinstance(harness, Compact):
            request = harness.request(lead, tokens, last_turn).only_if(stop == Stop.RUNNING)
            memory, written, _ = summarise(memory, Prompt(*request, None, turn, keys))
            summary = _Exchange(row * dialogue.row_tokens + tokens - prefix, request, written)
        shown, opens_row = harness.prompt(recalled, observe, lead, summary and summary.reply.tokens)
        if opens_row is not None:
            row, tokens = row + opens_row, jnp.where(opens_row, prefix, tokens)
        # A turn is played whole or not at all, so no limit ever cuts an image or a reward.
        fits = tokens + shown.length + dialogue.config.max_reply_tokens <= context_tokens
        stop = jnp.where((stop == Stop.RUNNING) & ~fits, Stop.CONTEXT_LIMIT, stop)
        shown = shown.only_if(stop == Stop.RUNNING)
        frames = jax.vmap(dialogue.frame)(state) if dialogue.frame_grids else None
        prompt = Prompt(*shown, frames, turn, keys, opens_row)

        memory, reply, images = speak(memory, prompt)
        acted = _act(dialogue, state, prompt, reply)
        reason = jax.vmap(partial(stop_reason, dialogue.env))(acted.state)
        episodes = _Episodes(
            state=acted.state,
            stop=jnp.where(stop == Stop.RUNNING, reason, stop),
            row=row,
            tokens=tokens + shown.length + reply.length,
            last_turn=observe(lead).length + reply.length,
            lead=jnp.where(acted.cut_off, Lead.CUT_OFF_REPLY, Lead.FINISHED_REPLY).astype(int),
            idled=dialogue.env.choices(acted.actions)[:, 0] < 0,
            recalled=harness.recall(recalled, observe, lead, reply.tokens),
        )
        exchange = _Exchange(row * dialogue.row_tokens + tokens - prefix, shown, reply)
        return (episodes, memory), _Turn(summary, exchange, acted, images)

    every = partial(jnp.full, len(seeds), dtype=jnp.int32)
    start = _Episodes(
        state=levels,
        stop=every(Stop.RUNNING),
        row=every(0),
        tokens=every(prefix),
        last_turn=every(0),
        lead=every(Lead.SYSTEM_PROMPT),
        idled=jnp.zeros(len(seeds), bool),
        recalled=harness.nothing_recalled(len(seeds)),
    )
    (end, _), turns = jax.lax.scan(
        play_turn, (start, memory), jnp.arange(dialogue.config.max_turns)
    )
    stop = jnp.where(end.stop == Stop.RUNNING, Stop.TURN_LIMIT, end.stop)
    return _record(dialogue, levels, jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), turns), stop)


def _act(dialogue: DeviceDialogue, state: State, prompt: Prompt, reply: Reply) -> _Acted:
    env = dialogue.env
    parsed = jax.vmap(dialogue.automaton.parse)(reply.ids, reply.length)
    last = jnp.take_along_axis(reply.ids, jnp.maximum(reply.length - 1, 0)[:, None], axis=1)[:, 0]
    cut_off = (reply.length > 0) & (last != dialogue.vocabulary.stop_id)
    valid = parsed.valid & ~cut_off
    actions = jax.vmap(jnp.where, (0, None, 0))(
        env.config.strict_format & ~valid, -1, parsed.actions
    )
    run = jax.vmap(partial(run_actions, env), in_axes=(0, 0, 0, None))
    outcome = run(state, actions, prompt.keys, prompt.turn)
    return _Acted(
        cut_off=cut_off,
        valid=valid,
        tag=jnp.where(valid, parsed.choice, -1),
        spans=parsed.spans * valid[:, None, None],
        actions=outcome.actions,
        effective_moves=outcome.effective,
        task_reward=outcome.reward,
        format_reward=(valid & (outcome.effective > 0)) * jnp.float32(env.config.format_reward),
        state=outcome.state,
    )


def _record(dialogue: DeviceDialogue, levels: State, turns: _Turn, stop: Array) -> Trajectory:
    """Arrays lead with [episode, turn] here."""
    (summary, exchange, acted, images), max_turns = turns, dialogue.config.max_turns
    slots = dialogue.harness.rows(max_turns) * dialogue.row_tokens
    ids, turn = jax.vmap(partial(_lay_out, slots))([exchange, summary] if summary else [exchange])
    # From the whole row, not the sampler's running count, so that a slip in either shows as a gap
    # between their log-probs.
    grids = dialogue.frame_grids * dialogue.harness.row_turns(max_turns)
    rows = ids.reshape(-1, dialogue.row_tokens)
    positions, _ = rope_positions(dialogue.model_config, rows, grids, len(dialogue.prefix))
    states = jax.tree.map(
        lambda first, rest: jnp.concatenate([first[:, None], rest], axis=1), levels, acted.state
    )
    unscored = jnp.zeros_like(acted.task_reward)
    return Trajectory(
        ids=ids,
        positions=positions.reshape(*ids.shape, -1),
        turn=turn,
        reply=exchange.reply,
        reply_start=exchange.start + exchange.prompt.length,
        cut_off=acted.cut_off,
        format_valid=acted.valid,
        tag=acted.tag,
        spans=acted.spans,
        actions=dialogue.env.choices(acted.actions),
        arguments=acted.actions[..., 1:] if dialogue.env.argument_counts else None,
        effective_moves=acted.effective_moves,
        rewards=Rewards(acted.task_reward, acted.format_reward, unscored, unscored, unscored, {}),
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
    """One episode's ids, and the turn that each serves."""
    ids, turn = jnp.zeros(slots, jnp.int32), jnp.full(slots, -1)
    for start, prompt, reply in exchanges:
        for first, part in ((start, prompt), (start + prompt.length, reply.tokens)):
            places = jnp.where(part.mask, first[:, None] + jnp.arange(part.ids.shape[1]), slots)
            ids = ids.at[places].set(part.ids, mode="drop")
            turn = turn.at[places].set(jnp.arange(len(start))[:, None], mode="drop")
    return ids, turn

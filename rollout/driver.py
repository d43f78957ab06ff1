"""The device driver: a batch of episodes in lockstep, with finished ones frozen."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, UInt32

from vagen_jax.envs_jax.grid import State
from vagen_jax.models.positions import rope_positions
from vagen_jax.rollout.dialogue import Dialogue, Lead
from vagen_jax.rollout.keys import episode_key
from vagen_jax.rollout.moves import run_actions, stop_reason
from vagen_jax.rollout.token_template import pack
from vagen_jax.rollout.trajectory import Reply, Rewards, Stop, Trajectory


class Prompt(NamedTuple):
    """All that a speaker is shown in a turn: tokens and pixels, never the state."""

    ids: Int[Array, "episode width"]
    length: Int[Array, " episode"]  # 0 for a finished episode, whose reply must be empty.
    frames: Array | None
    turn: Int[Array, ""]
    keys: PRNGKeyArray


Speaker = Callable[[Any, Prompt], tuple[Any, Reply, Array | None]]
"""Takes its memory and a prompt; returns its new memory, its reply and any encodings to keep."""


class _Episodes(NamedTuple):
    state: State
    stop: Int[Array, " episode"]
    tokens: Int[Array, " episode"]  # Context used so far, the system prompt included.
    lead: Int[Array, " episode"]
    idled: Bool[Array, " episode"]


class _Turn(NamedTuple):
    prompt_ids: Int[Array, "episode width"]
    prompt_length: Int[Array, " episode"]
    reply: Reply
    cut_off: Bool[Array, " episode"]
    valid: Bool[Array, " episode"]
    spans: Int[Array, "episode description 2"]
    actions: Int[Array, "episode action"]
    task_reward: Float[Array, " episode"]
    format_reward: Float[Array, " episode"]
    state: State
    images: Float[Array, "episode token feature"] | None = None


def play(
    dialogue: Dialogue,
    speak: Speaker,
    memory: Any,
    levels: State,
    seeds: UInt32[Array, "episode 2"],
    context_tokens: Int[ArrayLike, ""],
) -> Trajectory:
    """Play every level to its end. `context_tokens` may not exceed the dialogue's own."""
    env, keys = dialogue.env, jax.vmap(episode_key)(seeds)

    def play_turn(carry: tuple[_Episodes, Any], turn: Array) -> tuple[tuple[_Episodes, Any], _Turn]:
        episodes, memory = carry
        observe = jax.vmap(dialogue.observe, in_axes=(0, None, 0, 0))
        ids, length = observe(episodes.state, turn, episodes.lead, episodes.idled)
        # A turn is played whole or not at all, so no limit ever cuts an image or a reward.
        fits = episodes.tokens + length + dialogue.config.max_reply_tokens <= context_tokens
        stop = jnp.where((episodes.stop == Stop.RUNNING) & ~fits, Stop.CONTEXT_LIMIT, episodes.stop)
        frames = jax.vmap(dialogue.frame)(episodes.state) if dialogue.frame_grids else None
        prompt = Prompt(ids, length * (stop == Stop.RUNNING), frames, turn, keys)

        memory, reply, images = speak(memory, prompt)
        record = _act(dialogue, episodes.state, prompt, reply)._replace(images=images)
        reason = jax.vmap(partial(stop_reason, env))(record.state)
        episodes = _Episodes(
            state=record.state,
            stop=jnp.where(stop == Stop.RUNNING, reason, stop),
            tokens=episodes.tokens + prompt.length + reply.length,
            lead=jnp.where(record.cut_off, Lead.CUT_OFF_REPLY, Lead.FINISHED_REPLY).astype(int),
            idled=record.actions[:, 0] < 0,
        )
        return (episodes, memory), record

    every = partial(jnp.full, len(seeds), dtype=jnp.int32)
    start = _Episodes(
        state=levels,
        stop=every(Stop.RUNNING),
        tokens=every(len(dialogue.prefix)),
        lead=every(Lead.SYSTEM_PROMPT),
        idled=jnp.zeros(len(seeds), bool),
    )
    (end, _), turns = jax.lax.scan(
        play_turn, (start, memory), jnp.arange(dialogue.config.max_turns)
    )
    stop = jnp.where(end.stop == Stop.RUNNING, Stop.TURN_LIMIT, end.stop)
    return _record(dialogue, levels, jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), turns), stop)


def _act(dialogue: Dialogue, state: State, prompt: Prompt, reply: Reply) -> _Turn:
    env = dialogue.env
    parsed = jax.vmap(dialogue.automaton.parse)(reply.ids, reply.length)
    last = jnp.take_along_axis(reply.ids, jnp.maximum(reply.length - 1, 0)[:, None], axis=1)[:, 0]
    cut_off = (reply.length > 0) & (last != dialogue.vocabulary.stop_id)
    valid = parsed.valid & ~cut_off
    actions = jnp.where(env.config.strict_format & ~valid[:, None], -1, parsed.actions)
    run = jax.vmap(partial(run_actions, env), in_axes=(0, 0, 0, None))
    outcome = run(state, actions, prompt.keys, prompt.turn)
    return _Turn(
        prompt_ids=prompt.ids,
        prompt_length=prompt.length,
        reply=reply,
        cut_off=cut_off,
        valid=valid,
        spans=parsed.spans * valid[:, None, None],
        actions=outcome.actions,
        task_reward=outcome.reward,
        format_reward=(valid & outcome.effective) * jnp.float32(env.config.format_reward),
        state=outcome.state,
    )


def _record(dialogue: Dialogue, levels: State, turns: _Turn, stop: Array) -> Trajectory:
    """Close the gaps between turns. Arrays lead with [episode, turn] here."""
    reply = turns.reply
    blocks = jnp.concatenate([turns.prompt_ids, reply.ids], axis=-1)
    in_prompt = jnp.arange(turns.prompt_ids.shape[-1]) < turns.prompt_length[..., None]
    in_reply = jnp.arange(reply.ids.shape[-1]) < reply.length[..., None]
    keep = jnp.concatenate([in_prompt, in_reply], axis=-1).reshape(len(blocks), -1)
    ids = jax.vmap(partial(pack, size=dialogue.row_tokens))(blocks.reshape(keep.shape), keep)

    ends = jnp.cumsum(turns.prompt_length + reply.length, axis=1)
    turn = (jnp.arange(dialogue.row_tokens)[:, None] >= ends[:, None]).sum(-1)
    max_turns = dialogue.config.max_turns
    # From the whole row, not the sampler's running count, so that a slip in either shows as a gap
    # between their log-probs.
    positions, _ = rope_positions(
        dialogue.model_config, ids, dialogue.frame_grids * max_turns, len(dialogue.prefix)
    )
    unscored = jnp.zeros_like(turns.task_reward)
    return Trajectory(
        ids=ids,
        positions=positions,
        turn=jnp.where(turn < max_turns, turn, -1),
        reply=reply,
        reply_start=ends - reply.length,
        cut_off=turns.cut_off,
        format_valid=turns.valid,
        spans=turns.spans,
        actions=turns.actions,
        rewards=Rewards(turns.task_reward, turns.format_reward, unscored, unscored, unscored),
        states=jax.tree.map(
            lambda first, rest: jnp.concatenate([first[:, None], rest], axis=1), levels, turns.state
        ),
        stop=stop,
        images=turns.images,
    )

"""Self-imitation: supervised examples that the simulator makes of the policy's own wins.

A won episode's moves are played again one by one, and every loop is cut out of them. Each state on
the way then gives an example: the next moves, with true descriptions, on a mirror image of the
level. The solver plays no part.
"""

from dataclasses import replace
from functools import partial
from operator import itemgetter, ne
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, PRNGKeyArray, UInt32

from vagen_jax.collectors.collector import Collector
from vagen_jax.config.schema import Config
from vagen_jax.envs_jax.game import Game, State
from vagen_jax.errors import InputError
from vagen_jax.judge.games import facts_of
from vagen_jax.rollout.device.dialogue import DeviceDialogue
from vagen_jax.rollout.device.replay import replay_replies
from vagen_jax.rollout.record.batch import Batch, Targets
from vagen_jax.rollout.replies.writing import encode_reply, write_reply
from vagen_jax.rollout.sampling.distribution import Distribution
from vagen_jax.rollout.settings import SectionWeights
from vagen_jax.rollout.trajectory import Reply, Trajectory
from vagen_jax.training.selection import token_weights

# A script's thought is a fixed word, which would teach a model to stop thinking.
_ALL_BUT_THE_THOUGHT = SectionWeights(reasoning=0)


def check_self_imitation(config: Config, collector: Collector) -> None:
    """Raises at start-up if the examples could not be written."""
    if not config.self_imitation.examples_per_episode:
        return
    if collector.dialogue.env is None or not collector.dialogue.env.is_built_in:
        raise InputError("self-imitation needs a built-in game; set self_imitation.coef=0")
    if collector.dialogue.channel is not None:
        raise InputError(
            "self-imitation writes replies with no thought, and this model replies through a "
            "thinking channel; set self_imitation.coef=0"
        )
    collector.check_demonstrations()


def imitation_examples(config: Config, batch: Batch) -> tuple[Trajectory, Targets]:
    """Returns a batch's examples, as episodes of one turn. They are empty if none was won."""
    dialogue = batch.dialogue
    assert isinstance(dialogue, DeviceDialogue)
    env, count = dialogue.env, config.self_imitation.examples_per_episode * len(batch)
    generator = np.random.default_rng([config.seed, batch.step, 1])
    states, moves = _winning_turns(env, batch.trajectory, count, generator)
    keys = jax.random.split(jax.random.key(generator.integers(2**31)), count)
    states, moves, following = jax.device_get(_mirrored_turns(env, states, moves, keys))

    describe = partial(facts_of(env).describe, per_kind=config.cold_start.objects_per_kind)
    replies: list[list[list[int]]] = [[] for _ in range(count)]
    stops_early = np.zeros((count, *batch.trajectory.reply.ids.shape[1:]), bool)
    for index, own in enumerate(replies):
        if actions := env.write_actions(moves[index]):
            before, after = map(describe, jax.tree.map(itemgetter(index), (states, following)))
            ids, early_stop = _reply(dialogue, before, actions, after)
            own.append(ids)
            stops_early[index, 0, early_stop] = True
    played = replay_replies(dialogue, states, np.zeros((count, 2), np.uint32), replies)
    if dialogue.distribution.grammar is not None:
        played = replace(played, reply=_under_grammar(dialogue.distribution, played.reply))
    played = jax.device_get(played)
    taught = token_weights(_ALL_BUT_THE_THOUGHT, dialogue, played) * played.loss_mask
    return played, Targets.supervised(taught * ~played.after_summary(stops_early))


def without_loops(fingerprints: UInt32[np.ndarray, "state 2"]) -> list[int]:
    """Returns the moves that lead from the first state to the last, and visit no state twice.

    Move n is the one that leaves state n.
    """
    states = list(map(bytes, fingerprints))
    last_visit = {state: index for index, state in enumerate(states)}
    kept, index = [], last_visit[states[0]]
    while index < len(states) - 1:
        kept.append(index)
        index = last_visit[states[index + 1]]
    return kept


def _reply(
    dialogue: DeviceDialogue, before: str, actions: list[str], after: str
) -> tuple[list[int], Int[np.ndarray, " place"]]:
    """Returns an example's tokens, and the place of any that ends its moves before the limit.

    That one is not taught, since moves after a win do no harm. A policy that learns to stop there
    makes fewer moves, so it wins only nearby, and then learns to stop sooner still.
    """
    env = dialogue.env
    longer = [*actions, actions[-1]][: env.config.max_actions_per_step]
    ids, other = (
        encode_reply(dialogue, write_reply(env, before, each, after, tag=0))
        for each in (actions, longer)
    )
    return ids, np.flatnonzero(list(map(ne, ids, other)))[:1]


def _winning_turns(
    env: Game, trajectory: Trajectory, count: int, generator: np.random.Generator
) -> tuple[State, Int[np.ndarray, "example action *word"]]:
    """Draws states on the ways to a win, each with a turn of the moves that follow."""
    actions, most = trajectory.whole_actions, env.config.max_actions_per_step
    actions = actions.reshape(len(actions), -1, *actions.shape[3:])
    levels = jax.tree.map(lambda leaf: leaf[:, 0], trajectory.states)
    states, fingerprints, is_won = jax.device_get(_trace(env, levels, actions))
    turns = []
    for episode, end in enumerate(is_won.argmax(axis=1)):
        way = without_loops(fingerprints[episode, : end + 1])
        turns += [(episode, way[start : start + most]) for start in range(len(way))]

    episodes, starts = np.zeros((2, count), int)
    moves = np.full((count, most, *actions.shape[2:]), -1, np.int32)
    for index, drawn in enumerate(generator.integers(len(turns), size=count) if turns else ()):
        episode, way = turns[drawn]
        episodes[index], starts[index] = episode, way[0]
        moves[index, : len(way)] = actions[episode, way]
    return jax.tree.map(lambda leaf: leaf[episodes, starts], states), moves


@partial(jax.jit, static_argnums=0)
def _trace(
    env: Game, levels: State, actions: Int[Any, "episode move *word"]
) -> tuple[State, UInt32[Array, "episode move+1 2"], Bool[Array, "episode move+1"]]:
    """Returns each episode's states from move to move, their fingerprints, and which are won."""

    def trace(level: State, moves: Array) -> tuple[State, Array, Array]:
        padded = jnp.concatenate([moves, jnp.full_like(moves[:1], -1)])
        _, states = _play(env, level, padded)
        return states, jax.vmap(env.fingerprint)(states), jax.vmap(env.is_won)(states)

    return jax.vmap(trace)(levels, actions)


@partial(jax.jit, static_argnums=0)
def _mirrored_turns(
    env: Game, states: State, moves: Int[Any, "example action *word"], keys: PRNGKeyArray
) -> tuple[State, Int[Array, "example action *word"], State]:
    """Returns a mirror image of each state and of its moves, and the state after those."""
    states, moves = jax.vmap(env.mirrored)(states, moves, keys)
    return states, moves, jax.vmap(partial(_play, env))(states, moves)[0]


def _play(env: Game, state: State, moves: Int[Array, "move *word"]) -> tuple[State, State]:
    """Plays moves with no slips. Returns the last state, and the state before each move."""

    def step(state: State, move: Array) -> tuple[State, State]:
        runs = (env.choices(move) >= 0) & ~env.is_terminated(state)
        moved = env.move_as_intended(state, move)
        return jax.tree.map(partial(jnp.where, runs), moved, state), state

    return jax.lax.scan(step, state, moves)


@partial(jax.jit, static_argnums=0)
def _under_grammar(distribution: Distribution, reply: Reply) -> Reply:
    """Notes what the sampler would have: each token's grammar state, and whether it was forced."""
    ids = jnp.moveaxis(reply.ids, -1, 0)

    def read(state: Array, place: Array) -> tuple[Array, tuple[Array, Array]]:
        allowed = distribution.allowed(state, jnp.full_like(state, len(ids) - place))
        following = distribution.advance(state, ids[place])
        noted = state, (allowed.sum(-1) == 1) & (place < reply.length)
        return jnp.where(place + 1 < reply.length, following, 0), noted

    noted = jax.lax.scan(read, jnp.zeros_like(reply.length), jnp.arange(len(ids)))[1]
    states, forced = (jnp.moveaxis(each, 0, -1) for each in noted)
    return reply._replace(grammar_state=states, forced=forced)

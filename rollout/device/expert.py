"""Players that need no model. Their replies go through the same prompts, parser and rules."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray, UInt32

from vagen_jax.envs_jax.game import Game, State
from vagen_jax.rollout.device.dialogue import DeviceDialogue
from vagen_jax.rollout.device.driver import Prompt, play
from vagen_jax.rollout.device.strategies import Strategy
from vagen_jax.rollout.formats import META_TAGS
from vagen_jax.rollout.replies.writing import encode_reply, encode_summary, write_reply
from vagen_jax.rollout.rules import Outcome, run_actions
from vagen_jax.rollout.sampling.keys import Stream, episode_key, stream_key
from vagen_jax.rollout.text.token_template import Tokens
from vagen_jax.rollout.trajectory import Reply, Trajectory


@dataclass(frozen=True)
class Script:
    strategy: Strategy
    describe: Callable[[State], str]


def play_script(
    dialogue: DeviceDialogue, script: Script, levels: State, seeds: UInt32[np.ndarray, "episode 2"]
) -> Trajectory:
    env, budget = dialogue.env, dialogue.config.max_reply_tokens
    planned = plan_episodes(env, dialogue.config.max_turns, script.strategy, levels, seeds)
    states, actions, tags = jax.device_get(planned)

    @cache  # One turn's prediction is the next one's observation.
    def describe(episode: int, turn: int) -> str:
        return script.describe(jax.tree.map(lambda leaf: leaf[episode, turn], states))

    replies = _blank(actions.shape[:2], budget)
    summaries = _blank(actions.shape[:2], dialogue.harness.summary_tokens)
    for episode, turn in np.argwhere(env.choices(actions)[..., 0] >= 0):
        names = env.write_actions(actions[episode, turn])
        before, after = describe(episode, turn), describe(episode, turn + 1)
        pieces = write_reply(env, before, names, after, tags[episode, turn])
        _put(replies, (episode, turn), encode_reply(dialogue, pieces))
        if dialogue.harness.summary_tokens:
            _put(summaries, (episode, turn), encode_summary(dialogue, before))
    return replay(dialogue, levels, seeds, *replies, dialogue.context_tokens, summaries)


@partial(jax.jit, static_argnums=0)
def replay(
    dialogue: DeviceDialogue,
    levels: State,
    seeds: UInt32[Array, "episode 2"],
    ids: Int[Array, "episode turn token"],
    lengths: Int[Array, "episode turn"],
    context_tokens: Int[Array, ""],
    summaries: Tokens | None = None,
) -> Trajectory:
    """Play episodes whose replies are given, with a summary in case a turn needs one."""

    def speak(given: Any, memory: None, prompt: Prompt) -> tuple[None, Reply, None]:
        said = Tokens(*(leaf[:, prompt.turn] for leaf in given)).only_if(prompt.length > 0)
        return None, Reply.from_ids(said.ids * said.mask, said.length), None

    speakers = partial(speak, (ids, lengths)), partial(speak, summaries)
    return play(dialogue, *speakers, None, levels, seeds, context_tokens)


def _blank(shape: tuple[int, ...], width: int) -> Any:
    return Tokens(*map(partial(np.zeros, dtype=np.int32), [(*shape, width), shape]))  # type: ignore[arg-type]


def _put(tokens: Any, at: tuple[int, int], ids: list[int]) -> None:
    tokens.ids[at][: len(ids)], tokens.length[at] = ids, len(ids)


def meta_tags(env: Game, states: State) -> Int[Array, " turn"]:
    """Plan first; reflect when back at an old board; monitor a win; otherwise explore."""
    seen = jax.vmap(env.fingerprint)(states)[:-1]
    is_old = jnp.tril((seen[:, None] == seen).all(-1), -1).any(-1)
    cases = [jnp.arange(len(seen)) == 0, is_old, jax.vmap(env.is_won)(states)[1:]]
    *tags, otherwise = map(META_TAGS.index, ("planning", "reflection", "monitor", "explore"))
    return jnp.select(cases, tags, otherwise)


@partial(jax.jit, static_argnums=(0, 1, 2))
def plan_episodes(
    env: Game,
    max_turns: int,
    strategy: Strategy,
    levels: State,
    seeds: UInt32[Array, "episode 2"],
) -> tuple[State, Int[Array, "episode turn action *word"], Int[Array, "episode turn"]]:
    """The states that each episode passes through, and each turn's actions and RLVMR tag."""

    def plan_episode(level: State, key: PRNGKeyArray) -> tuple[State, Array, Array]:
        def take_turn(state: State, turn: Array) -> tuple[State, Outcome]:
            actions = strategy(env, state, stream_key(key, Stream.SCRIPT, turn, 0))
            outcome = run_actions(env, state, actions, key, turn)
            return outcome.state, outcome

        _, turns = jax.lax.scan(take_turn, level, jnp.arange(max_turns))
        states = jax.tree.map(lambda a, b: jnp.concatenate([a[None], b]), level, turns.state)
        return states, turns.actions, meta_tags(env, states)

    return jax.vmap(plan_episode)(levels, jax.vmap(episode_key)(seeds))

"""Players that need no model. Their replies go through the same prompts, parser and rules."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray, UInt32

from vagen_jax.envs_jax.grid import GridEnv, State
from vagen_jax.errors import InputError
from vagen_jax.rollout.dialogue import Dialogue
from vagen_jax.rollout.driver import Prompt, play
from vagen_jax.rollout.keys import Stream, episode_key, stream_key
from vagen_jax.rollout.moves import Outcome, run_actions
from vagen_jax.rollout.prompts import SECTION_HINTS
from vagen_jax.rollout.strategies import Strategy
from vagen_jax.rollout.trajectory import Reply, Trajectory


@dataclass(frozen=True)
class Script:
    strategy: Strategy
    describe: Callable[[GridEnv, State], str]


def play_script(
    dialogue: Dialogue, script: Script, levels: State, seeds: UInt32[np.ndarray, "episode 2"]
) -> Trajectory:
    env, budget = dialogue.env, dialogue.config.max_reply_tokens
    states, actions = jax.device_get(_plan(dialogue, script.strategy, levels, seeds))

    def describe(episode: int, turn: int) -> str:
        return script.describe(env, jax.tree.map(lambda leaf: leaf[episode, turn], states))

    ids = np.zeros((*actions.shape[:2], budget), np.int32)
    lengths = np.zeros(actions.shape[:2], np.int32)
    for episode, turn in np.argwhere(actions[..., 0] >= 0):
        names = [env.action_names[action] for action in actions[episode, turn] if action >= 0]
        reply = _encode_reply(
            dialogue, describe(episode, turn), *names, after=describe(episode, turn + 1)
        )
        ids[episode, turn, : len(reply)], lengths[episode, turn] = reply, len(reply)
    return replay(dialogue, levels, seeds, ids, lengths, dialogue.context_tokens)


def check_script_fits(dialogue: Dialogue, longest_description: str) -> None:
    """Refuse at start-up a reply budget that some scripted reply would exceed."""
    for name in dialogue.env.action_names:
        actions = [name] * dialogue.env.config.max_actions_per_step
        _encode_reply(dialogue, longest_description, *actions, after=longest_description)


@partial(jax.jit, static_argnums=0)
def replay(
    dialogue: Dialogue,
    levels: State,
    seeds: UInt32[Array, "episode 2"],
    ids: Int[Array, "episode turn token"],
    lengths: Int[Array, "episode turn"],
    context_tokens: Int[Array, ""],
) -> Trajectory:
    """Play episodes whose replies are given."""

    def speak(memory: None, prompt: Prompt) -> tuple[None, Reply]:
        asked = prompt.length > 0
        turn = prompt.turn
        return None, Reply.from_ids(ids[:, turn] * asked[:, None], lengths[:, turn] * asked)

    return play(dialogue, speak, None, levels, seeds, context_tokens)


@lru_cache(maxsize=2**16)
def _encode_reply(dialogue: Dialogue, before: str, *actions: str, after: str) -> list[int]:
    answer = dialogue.env.config.action_sep.join(actions)
    bodies = {"observation": before, "answer": answer, "prediction": after}
    text = dialogue.format.write(SECTION_HINTS | bodies)
    ids = [*dialogue.vocabulary.encode(text), dialogue.vocabulary.stop_id]
    if len(ids) > dialogue.config.max_reply_tokens:
        raise InputError(
            f"rollout.max_reply_tokens={dialogue.config.max_reply_tokens} is too small: a "
            f"demonstrated '{dialogue.env.config.prompt_format}' reply can take {len(ids)} tokens"
        )
    return ids


@partial(jax.jit, static_argnums=(0, 1))
def _plan(
    dialogue: Dialogue, strategy: Strategy, levels: State, seeds: UInt32[Array, "episode 2"]
) -> tuple[State, Int[Array, "episode turn action"]]:
    """The states that each episode passes through, and its actions, by turn."""
    env = dialogue.env

    def plan_episode(level: State, key: PRNGKeyArray) -> tuple[State, Array]:
        def take_turn(state: State, turn: Array) -> tuple[State, Outcome]:
            actions = strategy(env, state, stream_key(key, Stream.SCRIPT, turn, 0))
            outcome = run_actions(env, state, actions, key, turn)
            return outcome.state, outcome

        _, turns = jax.lax.scan(take_turn, level, jnp.arange(dialogue.config.max_turns))
        return jax.tree.map(
            lambda a, b: jnp.concatenate([a[None], b]), level, turns.state
        ), turns.actions

    return jax.vmap(plan_episode)(levels, jax.vmap(episode_key)(seeds))

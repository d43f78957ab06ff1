"""Players that need no model. Their replies go through the same prompts, parser and rules."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, lru_cache, partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray, UInt32

from vagen_jax.envs_jax.grid import GridEnv, State
from vagen_jax.errors import InputError
from vagen_jax.rollout.dialogue import Dialogue
from vagen_jax.rollout.driver import Prompt, play
from vagen_jax.rollout.formats import format_named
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

    @cache  # One turn's prediction is the next one's observation.
    def describe(episode: int, turn: int) -> str:
        return script.describe(env, jax.tree.map(lambda leaf: leaf[episode, turn], states))

    ids = np.zeros((*actions.shape[:2], budget), np.int32)
    lengths = np.zeros(actions.shape[:2], np.int32)
    for episode, turn in np.argwhere(actions[..., 0] >= 0):
        names = [env.action_names[action] for action in actions[episode, turn] if action >= 0]
        pieces = _write_reply(env, describe(episode, turn), names, describe(episode, turn + 1))
        reply = encode_reply(dialogue, pieces)
        ids[episode, turn, : len(reply)], lengths[episode, turn] = reply, len(reply)
    return replay(dialogue, levels, seeds, ids, lengths, dialogue.context_tokens)


def longest_replies(env: GridEnv, longest_description: str) -> list[tuple[str, ...]]:
    """No scripted reply is longer than the longest of these, in bytes or in tokens."""
    most = env.config.max_actions_per_step
    return [
        _write_reply(env, longest_description, [name] * most, longest_description)
        for name in env.action_names
    ]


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

    def speak(memory: None, prompt: Prompt) -> tuple[None, Reply, None]:
        asked = prompt.length > 0
        turn = prompt.turn
        return None, Reply.from_ids(ids[:, turn] * asked[:, None], lengths[:, turn] * asked), None

    return play(dialogue, speak, None, levels, seeds, context_tokens)


@lru_cache(maxsize=2**16)
def encode_reply(dialogue: Dialogue, pieces: tuple[str, ...]) -> list[int]:
    """Under the grammar, in the only tokens that it allows. Otherwise as the tokenizer would."""
    vocabulary, texts = dialogue.vocabulary, [dialogue.reply_indent + pieces[0], *pieces[1:]]
    if not dialogue.config.constrained:
        texts = ["".join(texts)]
    ids = [*(id_ for text in texts for id_ in vocabulary.encode(text)), vocabulary.stop_id]
    if len(ids) > dialogue.config.max_reply_tokens:
        raise InputError(
            f"rollout.max_reply_tokens={dialogue.config.max_reply_tokens} is too small: a "
            f"demonstrated '{dialogue.env.config.prompt_format}' reply can take {len(ids)} tokens"
        )
    return ids


def _write_reply(env: GridEnv, before: str, actions: Iterable[str], after: str) -> tuple[str, ...]:
    answer = [piece for action in actions for piece in (env.config.action_sep, action)][1:]
    bodies = {section: [hint] for section, hint in SECTION_HINTS.items()}
    bodies |= {"observation": [before], "answer": answer, "prediction": [after]}
    return tuple(format_named(env.config.prompt_format).pieces(bodies))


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

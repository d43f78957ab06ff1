"""Runs one turn's list of actions in one episode."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from vagen_jax.envs_jax.game import Actions, Game, State
from vagen_jax.rollout.formats import ActionGrammar
from vagen_jax.rollout.sampling.keys import Stream, stream_key
from vagen_jax.rollout.trajectory import Stop


class Outcome(NamedTuple):
    state: State
    actions: Actions  # Those that ran.
    reward: Float[Array, ""]
    effective: Int[Array, ""]  # How many of them changed the state.


def action_grammar(env: Game) -> ActionGrammar:
    listing = env.config.action_sep, env.config.max_actions_per_step
    return ActionGrammar(env.action_names, *listing, env.argument_counts)


def run_actions(
    env: Game,
    state: State,
    actions: Actions,
    episode_key: PRNGKeyArray,
    turn: Int[Array, ""],
) -> Outcome:
    """In order, until the list (padded with -1) or the episode ends."""

    def step(place: Array, so_far: Outcome) -> Outcome:
        state, action = so_far.state, actions[place]
        runs = (env.choices(action) >= 0) & (stop_reason(env, state) == Stop.RUNNING)
        key = stream_key(episode_key, Stream.ENVIRONMENT, turn, place)
        _, state, reward, _, info = env.step_env(key, state, action, env.default_params)
        ran = so_far.actions.at[place].set(action)
        moved = Outcome(state, ran, so_far.reward + reward, so_far.effective + info["effective"])
        return jax.tree.map(lambda new, old: jnp.where(runs, new, old), moved, so_far)

    idle = Outcome(state, jnp.full_like(actions, -1), jnp.float32(0), jnp.int32(0))
    return jax.lax.fori_loop(0, len(actions), step, idle)


def stop_reason(env: Game, state: State) -> Int[Array, ""]:
    reason = jnp.where(env.is_truncated(state, env.default_params), Stop.STEP_LIMIT, Stop.RUNNING)
    reason = jnp.where(env.is_terminated(state), Stop.FAILURE, reason)
    return jnp.where(env.is_won(state), Stop.SUCCESS, reason).astype(jnp.int32)

"""The rules of play that both drivers follow: cut-off replies, invalid actions, and endings."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from vagen_jax.envs_jax.game import Actions, Game, State
from vagen_jax.rollout.formats import ActionGrammar
from vagen_jax.rollout.sampling.keys import Stream, stream_key
from vagen_jax.rollout.trajectory import Reply, Stop


class TurnResult(NamedTuple):
    """What one turn did to a game."""

    state: State
    actions: Actions  # Those that ran.
    reward: Float[Array, ""]
    effective: Int[Array, ""]  # How many of them changed the state.
    format_reward: Float[Array, ""]
    stop: Int[Array, ""]


def is_cut_off(reply: Reply, stop_id: int) -> Any:
    """Tells whether replies ran out of tokens before they ended."""
    is_last = np.arange(reply.ids.shape[-1]) == reply.length[..., None] - 1
    return (is_last & (reply.ids != stop_id)).any(axis=-1)


def is_valid_reply(well_formed: Any, cut_off: Any) -> Any:
    """Tells whether replies count as valid. One that is cut off never does, whatever it holds."""
    return well_formed & (cut_off ^ True)  # For arrays and for Python's booleans alike.


def stop_reason(won: Any, terminated: Any, truncated: Any, is_last_turn: Any = False) -> Any:
    """Returns why an episode ends, as a `Stop`. The earlier arguments take precedence."""
    select = jnp.select if isinstance(won, jax.Array) else np.select
    reasons = [Stop.SUCCESS, Stop.FAILURE, Stop.STEP_LIMIT, Stop.TURN_LIMIT]
    return select([won, terminated, truncated, is_last_turn], reasons, Stop.RUNNING).astype("int32")


def game_stop_reason(env: Game, state: State) -> Int[Array, ""]:
    """Returns why a game is over in this state, or `Stop.RUNNING`."""
    truncated = env.is_truncated(state, env.default_params)
    return stop_reason(env.is_won(state), env.is_terminated(state), truncated)


def action_grammar(env: Game) -> ActionGrammar:
    """Returns the way in which a reply lists this game's actions."""
    separator, most = env.config.action_sep, env.config.max_actions_per_step
    return ActionGrammar(env.action_names, separator, most, env.argument_counts)


def play_turn(
    env: Game,
    state: State,
    actions: Actions,
    is_valid: Bool[Any, ""],
    episode_key: PRNGKeyArray,
    turn: Int[ArrayLike, ""],
) -> TurnResult:
    """Runs one reply's actions in order, until the list (padded with -1) or the episode ends.

    Under `strict_format`, a reply that is not valid runs none. The format reward is paid for a
    valid reply of which some action had an effect.
    """
    actions = jnp.where(is_valid | (not env.config.strict_format), actions, -1)

    def step(place: Array, so_far: tuple[Any, ...]) -> tuple[Any, ...]:
        (state, ran, earned, effective), action = so_far, actions[place]
        runs = (env.choices(action) >= 0) & (game_stop_reason(env, state) == Stop.RUNNING)
        key = stream_key(episode_key, Stream.ENVIRONMENT, turn, place)
        _, state, reward, _, info = env.step_env(key, state, action, env.default_params)
        moved = state, ran.at[place].set(action), earned + reward, effective + info["effective"]
        return jax.tree.map(lambda new, old: jnp.where(runs, new, old), moved, so_far)

    idle = state, jnp.full_like(actions, -1), jnp.float32(0), jnp.int32(0)
    state, ran, reward, effective = jax.lax.fori_loop(0, len(actions), step, idle)
    format_reward = (is_valid & (effective > 0)) * jnp.float32(env.config.format_reward)
    return TurnResult(state, ran, reward, effective, format_reward, game_stop_reason(env, state))

"""The best that a search finds for a player who reads the text, and sees no frame."""

from functools import partial
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np

from vagen_jax.envs_jax.navigation import rules


def best_fixed_list_success(env, levels, count):
    """Tries every list of so many moves on a grid game, up to a win or a loss."""

    def wins(moves, level):
        def act(state, move):
            moved = env.move_as_intended(state, move)
            return jax.tree.map(partial(jnp.where, env.is_terminated(state)), state, moved), None

        return env.is_won(jax.lax.scan(act, level, moves)[0])

    lists = np.array(list(product(range(env.num_actions), repeat=count)))
    return float(
        jax.vmap(lambda moves: jax.vmap(wins, (None, 0))(moves, levels).mean())(lists).max()
    )


def best_blind_success(env, levels, turns, restarts=6):
    """For Navigation. A plan has a list of actions for each turn, after a bump and after none.

    It is fitted to the levels that it is scored on, which flatters it.
    """
    useful = range(rules.LOOK_UP + 1)  # Looking is a blind player's way to wait.
    lists = np.array(list(product(useful, repeat=env.config.max_actions_per_step)))

    def wins(plan, level):
        def act(state, action):
            state = rules.move(state, action, env.config.stride)
            return state, env.is_won(state)

        def turn(state, choices):
            return jax.lax.scan(act, state, jnp.asarray(lists)[choices[state.bumped.astype(int)]])

        return jax.lax.scan(turn, level, plan)[1].any()

    rates = jax.jit(jax.vmap(lambda plan: jax.vmap(wins, (None, 0))(plan, levels).mean()))

    def climb(plan):
        best, before = 0, -1
        while best > before:
            before = best
            for place in np.ndindex(plan.shape):
                tried = np.repeat(plan[None], len(lists), axis=0)
                tried[:, *place] = np.arange(len(lists))
                scores = np.asarray(rates(tried))
                plan, best = tried[scores.argmax()], scores.max()
        return float(best)

    starts = np.random.default_rng(0).integers(len(lists), size=(restarts, turns, 2))
    return max(map(climb, starts))

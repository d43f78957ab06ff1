"""Ways to choose a turn's moves with no model. They read the true state."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray

from vagen_jax.envs_jax.grid import GridEnv, State

Strategy = Callable[[GridEnv, State, PRNGKeyArray], Int[Array, " action"]]
"""Returns a turn's actions, padded with -1. Hashable, so that it can select a compiled program."""


def uniform(env: GridEnv, state: State, key: PRNGKeyArray) -> Int[Array, " action"]:
    """A random number of random moves."""
    most = env.config.max_actions_per_step
    count_key, action_key = jax.random.split(key)
    wanted = jnp.arange(most) <= jax.random.randint(count_key, (), 0, most)
    return jnp.where(wanted, jax.random.randint(action_key, (most,), 0, env.num_actions), -1)


def wander(env: GridEnv, state: State, key: PRNGKeyArray) -> Int[Array, " action"]:
    """A full turn of random moves that avoid losing, bumping and turning back, in that order."""

    def step(carry: tuple[State, Array], key: PRNGKeyArray) -> tuple[tuple[State, Array], Array]:
        state, came_from = carry
        move_key, choice_key = jax.random.split(key)
        options, _ = jax.vmap(env.move, (None, None, 0))(
            move_key, state, jnp.arange(env.num_actions)
        )
        safe = jax.vmap(env.is_won)(options) | ~jax.vmap(env.is_terminated)(options)
        rank = 4 * safe + 2 * (options.player != state.player) + (options.player != came_from)
        action = (rank + jax.random.uniform(choice_key, rank.shape)).argmax()
        return (jax.tree.map(lambda leaf: leaf[action], options), state.player), action

    keys = jax.random.split(key, env.config.max_actions_per_step)
    return jax.lax.scan(step, (state, jnp.int32(-1)), keys)[1]


@dataclass(frozen=True)
class SolveWithin:
    """Follow the solver when a win is at most `moves` away, and wander otherwise."""

    moves: int

    def __call__(self, env: GridEnv, state: State, key: PRNGKeyArray) -> Int[Array, " action"]:
        aimless = wander(env, state, key)
        if self.moves == 0:
            return aimless
        solution = env.solve(state, self.moves)
        planned = jnp.pad(solution.moves, (0, len(aimless)), constant_values=-1)[: len(aimless)]
        return jnp.where(solution.length > 0, planned, aimless)

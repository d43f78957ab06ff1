"""Ways to choose a turn's moves with no model. They read the true state."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from vagen_jax.envs_jax.game import Actions, Game, State

Strategy = Callable[[Game, State, PRNGKeyArray], Actions]
"""Returns a turn's actions. Hashable, so that it can select a compiled program."""


def uniform(env: Game, state: State, key: PRNGKeyArray) -> Actions:
    """A random number of random moves."""
    most = env.config.max_actions_per_step
    count_key, action_key = jax.random.split(key)
    wanted = jnp.arange(most) <= jax.random.randint(count_key, (), 0, most)
    return jax.vmap(jnp.where, (0, 0, None))(wanted, env.random_actions(action_key, most), -1)


@dataclass(frozen=True)
class SolveWithin:
    """Follow the solver when a win is at most `moves` away, and wander otherwise."""

    moves: int

    def __call__(self, env: Game, state: State, key: PRNGKeyArray) -> Actions:
        aimless = env.wander(state, key)
        if self.moves == 0:
            return aimless
        solution = env.solve(state, self.moves)
        planned = jnp.concatenate([solution.moves, jnp.full_like(aimless, -1)])[: len(aimless)]
        return jnp.where(solution.length > 0, planned, aimless)

"""The scripted player of the built-in games, which reads the true state and needs no model.

It gives the cold start's demonstrations under both drivers, the chats of `vagen-jax demonstrate`,
and the solver and random baselines of `evaluate`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray, UInt32

from vagen_jax.envs_jax.game import Actions, Game, State
from vagen_jax.rollout.formats import META_TAGS
from vagen_jax.rollout.replies.writing import write_reply
from vagen_jax.rollout.rules import TurnResult, play_turn
from vagen_jax.rollout.sampling.keys import Stream, episode_key, stream_key
from vagen_jax.rollout.trajectory import Stop


class ExpertTurn(NamedTuple):
    """One turn of the scripted player."""

    state: State  # Before the turn.
    before: str  # A true description of that state,
    actions: list[str]
    after: str  # and of the next.
    wins: bool
    tag: int  # RLVMR's, as an index into `META_TAGS`.
    thought: str | None = None  # Without one, a fixed word or the description serves.

    def reply(self, env: Game) -> tuple[str, ...]:
        """Writes the turn in the game's reply format, cut at the edges of its tags."""
        return write_reply(env, self.before, self.actions, self.after, self.tag, self.thought)


@dataclass(frozen=True)
class Expert:
    """A scripted player. It follows the solver within `solver_moves` of a win, and else wanders."""

    env: Game
    solver_moves: int | None  # With None, it makes a random number of uniformly random moves.
    describe: Callable[[State], str]

    def play(
        self, levels: State, seeds: UInt32[np.ndarray, "episode 2"], max_turns: int
    ) -> list[list[ExpertTurn]]:
        """Plays each level until it ends, or for `max_turns`."""
        turns = np.arange(max_turns)
        played = jax.device_get(_play(self.env, self.solver_moves, levels, seeds, turns))
        return [self._turns(played, n, []) for n in range(len(seeds))]

    def next_turn(
        self, state: State, seeds: UInt32[np.ndarray, "2"], seen: Sequence[Any]
    ) -> ExpertTurn:
        """Plays one turn of an episode whose earlier states had the fingerprints in `seen`."""
        state, turns = jax.tree.map(lambda leaf: leaf[None], state), np.array([len(seen)])
        played = jax.device_get(_play(self.env, self.solver_moves, state, seeds[None], turns))
        return self._turns(played, 0, list(seen))[0]

    def _turns(self, played: Any, episode: int, seen: list[Any]) -> list[ExpertTurn]:
        states, fingerprints, results = jax.tree.map(itemgetter(episode), played)
        turns, state = [], jax.tree.map(itemgetter(0), states)
        before = self.describe(state)
        for number, fingerprint in enumerate(fingerprints.tolist()):
            following = jax.tree.map(itemgetter(number), results.state)
            after, wins = self.describe(following), bool(results.stop[number] == Stop.SUCCESS)
            actions = self.env.write_actions(results.actions[number])
            tag = META_TAGS.index(_reasoning_tag(fingerprint, seen, wins))
            turns.append(ExpertTurn(state, before, actions, after, wins, tag))
            if results.stop[number] != Stop.RUNNING:
                break
            state, before, seen = following, after, [*seen, fingerprint]
        return turns


def _reasoning_tag(fingerprint: Any, seen: Sequence[Any], wins: bool) -> str:
    """Chooses RLVMR's tag: plan first, reflect on an old state, monitor a win, or explore."""
    if not seen:
        return "planning"
    if fingerprint in seen:
        return "reflection"
    return "monitor" if wins else "explore"


@partial(jax.jit, static_argnums=(0, 1))
def _play(
    env: Game,
    solver_moves: int | None,
    levels: State,
    seeds: UInt32[Any, "episode 2"],
    turns: Int[Any, " turn"],
) -> tuple[State, UInt32[Array, "episode turn 2"], TurnResult]:
    """Returns the state before each turn, its fingerprint, and the turn's result."""

    def play_episode(level: State, key: PRNGKeyArray) -> Any:
        def take_turn(state: State, turn: Array) -> tuple[State, Any]:
            actions = _choose(env, solver_moves, state, stream_key(key, Stream.SCRIPT, turn, 0))
            result = play_turn(env, state, actions, True, key, turn)
            return result.state, (state, env.fingerprint(state), result)

        return jax.lax.scan(take_turn, level, turns)[1]

    return jax.vmap(play_episode)(levels, jax.vmap(episode_key)(seeds))


def _choose(env: Game, solver_moves: int | None, state: State, key: PRNGKeyArray) -> Actions:
    if solver_moves is None:
        most = env.config.max_actions_per_step
        count_key, action_key = jax.random.split(key)
        wanted = jnp.arange(most) <= jax.random.randint(count_key, (), 0, most)
        return jax.vmap(jnp.where, (0, 0, None))(wanted, env.random_actions(action_key, most), -1)
    aimless = env.wander(state, key)
    if solver_moves == 0:
        return aimless
    solution = env.solve(state, solver_moves)
    planned = jnp.concatenate([solution.moves, jnp.full_like(aimless, -1)])[: len(aimless)]
    return jnp.where(solution.length > 0, planned, aimless)

"""`vagen-jax check-env`: plays a JAX environment at random, and names what breaks the contract."""

from collections.abc import Callable, Iterator
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from vagen_jax.config.schema import Config
from vagen_jax.envs_jax import build
from vagen_jax.envs_jax.game import Game, State
from vagen_jax.envs_jax.levels.batches import check_levels_exist, generate_levels, numbered_seeds
from vagen_jax.errors import InputError, TrainingError, first_line
from vagen_jax.judge.games import facts_of
from vagen_jax.rollout.rules import game_stop_reason
from vagen_jax.rollout.trajectory import Stop
from vagen_jax.runtime.verification.check import Check

_EPISODES, _STEPS = 16, 64


class _Played(NamedTuple):
    states: State  # [episode, step], after each step.
    ran: Bool[Array, "episode step"]
    actions: Array


def environment_checks(config: Config) -> Iterator[Check]:
    """Yields the checks. One that is skipped names what the missing method would unlock."""
    settings = config.game
    try:
        env = build(settings)
    except InputError as error:
        yield Check("compiling", False, str(error))
        return
    is_seen = env.config.render_mode == "vision"
    shown = "a picture of {} x {}".format(*env.frame_shape) if is_seen else "text"
    actions = ", ".join(env.action_names)
    yield Check("compiling", True, f"it shows {shown}; its actions are {actions}")
    for name, check in _CHECKS.items():
        try:
            yield Check(name, *check(env))
        except (InputError, TrainingError) as error:
            yield Check(name, False, str(error))
        except Exception as error:
            yield Check(name, False, f"it raised {type(error).__name__}: {first_line(error)}")


_Result = tuple[bool | None, str]


def _episodes(env: Game) -> _Result:
    states, ran, _ = _played(env, solves=False)
    env.check_states(states)
    lengths = ran.sum(axis=1)
    lasts = f"{lengths.min()} to {lengths.max()} steps of up to {_STEPS}"
    won = _share_won(env, states)
    hint = "" if won else '; a win needs info["success"], or env.config.success_return'
    return True, f"random play lasts {lasts}, and wins {won:.0%}{hint}"


def _observations(env: Game) -> _Result:
    def shown(state: State) -> Any:
        frame = env.draw(state) if env.config.render_mode == "vision" else None
        return frame, env.caption(state).picks()

    states = _played(env, solves=False).states
    first = jax.tree.map(lambda leaf: np.concatenate(leaf[:, :4]), states)
    leaves = jax.tree.leaves(jax.device_get(jax.jit(jax.vmap(shown))(first)))
    if all((leaf == leaf[0]).all() for leaf in leaves):
        return False, "every state looks the same"
    return True, "they follow the state"


def _descriptions(env: Game) -> _Result:
    if not env.can_describe:
        return None, "a method describe, and no step that resets, unlock the world-model rewards"
    states = _played(env, solves=False).states
    places = np.ndindex(_EPISODES, _STEPS)
    texts = [facts_of(env).describe(jax.tree.map(itemgetter(at), states)) for at in places]
    if len(set(texts)) == 1:
        return False, "every state has the same description"
    longest = max(texts, key=len)
    return True, f"{len(set(texts))} different ones, of which the longest is {longest!r}"


def _solver(env: Game) -> _Result:
    if not env.can_solve:
        return None, "a method solve would unlock the cold start"
    (solved, ran, actions), guessed = _played(env, solves=True), _played(env, solves=False).states
    if (actions[ran] >= env.num_actions).any():
        return False, f"it chose action {actions[ran].max()}, and there are {env.num_actions}"
    won, by_chance = _share_won(env, solved), _share_won(env, guessed)
    return bool(won >= by_chance), f"it wins {won:.0%}, and random play {by_chance:.0%}"


def _splits(env: Game) -> _Result:
    if env.shares_levels:
        return None, "a method fingerprint would keep validation's starts out of training"
    for split in ("train", "val"):
        check_levels_exist(env, split)
    return True, "training and validation have starts of their own"


_CHECKS: dict[str, Callable[[Game], _Result]] = {
    "episodes": _episodes,
    "observations": _observations,
    "descriptions": _descriptions,
    "solver": _solver,
    "splits": _splits,
}


def _share_won(env: Game, states: State) -> float:
    return float(jax.vmap(env.is_won)(jax.tree.map(lambda leaf: leaf[:, -1], states)).mean())


def _played(env: Game, solves: bool) -> _Played:
    levels = generate_levels(env, "train", numbered_seeds(0)[:_EPISODES])
    keys = jax.random.split(jax.random.key(0), _EPISODES)
    return jax.device_get(_play(env, solves, levels, keys))


@partial(jax.jit, static_argnums=(0, 1))
def _play(env: Game, solves: bool, levels: State, keys: Array) -> _Played:
    def step(state: State, key: Array) -> tuple[State, _Played]:
        choice_key, step_key = jax.random.split(key)
        action = (
            env.solve(state, _STEPS).moves[0] if solves else env.random_actions(choice_key, 1)[0]
        )
        runs = (game_stop_reason(env, state) == Stop.RUNNING) & (env.choices(action) >= 0)
        moved = env.step_env(step_key, state, action, env.default_params)[1]
        state = jax.tree.map(partial(jnp.where, runs), moved, state)
        return state, _Played(state, runs, env.choices(action))

    def play(level: State, key: Array) -> _Played:
        return jax.lax.scan(step, level, jax.random.split(key, _STEPS))[1]

    return jax.vmap(play)(levels, keys)

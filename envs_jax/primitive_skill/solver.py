"""A scripted arm. It picks and places each object in turn, and sets aside what is in the way."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Int, PRNGKeyArray

from vagen_jax.envs_jax.game import Actions, Solution
from vagen_jax.envs_jax.primitive_skill import rules
from vagen_jax.envs_jax.primitive_skill.rules import NOTHING, PICK, PLACE, PUSH, Point, TableState
from vagen_jax.envs_jax.primitive_skill.tasks import Task

_RUN_UP = 50


def solve(task: Task, state: TableState, max_moves: int) -> Solution:
    """Returns skills that win within `max_moves`. They need not be the fewest."""

    def advance(at: TableState, _: None) -> tuple[TableState, Array]:
        skill = jnp.where(task.is_won(at), -1, _next_skill(task, at))
        return rules.move(task.table, at, skill), skill

    end, moves = jax.lax.scan(advance, jax.tree.map(jnp.asarray, state), length=max_moves)
    won = task.is_won(end)
    return Solution(jnp.where(won, moves, -1), jnp.where(won, (moves[:, 0] >= 0).sum(), -1))


def wander(task: Task, state: TableState, key: PRNGKeyArray, count: int) -> Actions:
    """Returns skills that take the leftmost unmoved object to where any object belongs.

    Were the object random too, neither choice would pay without the other, which stalls RL.
    """

    def advance(at: TableState, key: PRNGKeyArray) -> tuple[TableState, Array]:
        lots, spots = jax.random.uniform(key, (len(at.positions),)), task.goal_spots(at)[:, 0]
        is_on_spot = (at.positions[:, None, :2] == spots).all(-1)
        is_moved, is_taken = is_on_spot.any(1), is_on_spot.any(0)
        order = rules.left_to_right(at.positions)
        taken = order[(is_moved + 2 * rules.is_covered(task.table, at))[order].argmin()]
        spots = spots[jnp.argsort(is_taken + lots)]
        spot, _ = _first_that_holds(task, at, at.held, jnp.concatenate([spots, task.free_spots]))
        skill = jnp.where(
            at.held == NOTHING, _skill(PICK, at.positions[taken]), _skill(PLACE, spot)
        )
        return rules.move(task.table, at, skill), skill

    return jax.lax.scan(advance, jax.tree.map(jnp.asarray, state), jax.random.split(key, count))[1]


def _next_skill(task: Task, state: TableState) -> Int[Array, "7"]:
    spots, done, held = task.goal_spots(state), task.is_done(state), state.held
    objects = jnp.arange(len(done))
    homes, fits = jax.vmap(partial(_first_that_holds, task, state))(objects, spots)
    is_ready = task.is_due(state) & fits
    aside, _ = _first_that_holds(task, state, held, jnp.asarray(task.free_spots))
    place = _skill(PLACE, jnp.where(is_ready[held], homes[held], aside))

    # If none can go home, the topmost is in the way.
    rank = jnp.where(is_ready, 2**16, state.positions[:, 2])
    wanted = jnp.where(done | rules.is_covered(task.table, state), -1, rank).argmax()
    skill = jnp.where(held == NOTHING, _skill(PICK, state.positions[wanted]), place)
    if not task.table.has_drawer:
        return skill
    x, _, z = rules.drawer_centre(state)
    shut = PUSH, x, rules.CABINET_FRONT + state.opening + _RUN_UP, z, x, rules.CABINET_FRONT, z
    return jnp.where(done.all(), jnp.array(shut), skill)


def _first_that_holds(
    task: Task, state: TableState, carried: Int[ArrayLike, ""], spots: Int[Array, "spot 2"]
) -> tuple[Point, Bool[Array, ""]]:
    """Returns the lowest spot that supports the object, with its height, and if there is one."""
    landing = partial(rules.landing, task.table, state.replace(held=carried))
    heights, holds = jax.vmap(landing)(spots)
    best = jnp.where(holds, heights, 2**16).argmin()
    return jnp.append(spots[best], heights[best]), holds[best]


def _skill(choice: int, point: Point) -> Int[Array, "7"]:
    return jnp.concatenate([jnp.array([choice]), point, jnp.zeros(3, jnp.int32)])

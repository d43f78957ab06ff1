"""Finds shortest walks, over the lattice of points that whole steps can reach."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from vagen_jax.envs_jax.game import Solution
from vagen_jax.envs_jax.levels.distances import UNREACHABLE, distances_to_goal
from vagen_jax.envs_jax.navigation import rules
from vagen_jax.envs_jax.navigation.rules import HEADINGS, SIDES, NavigationState
from vagen_jax.envs_jax.navigation.settings import NavigationConfig


def lattice(config: NavigationConfig, state: NavigationState) -> Int[Array, "x y 2"]:
    """Returns the points that are whole steps away from the player, across the largest room."""
    steps = jnp.arange(config.room_sides[1] // config.stride + 1) * config.stride
    return jnp.stack(jnp.meshgrid(steps, steps, indexing="ij"), -1) + state.position % config.stride


def walks(config: NavigationConfig, state: NavigationState) -> Int[Array, "x y"]:
    """Returns the fewest steps to a win, from each point of the lattice."""
    points = lattice(config, state)
    is_open = jnp.stack([rules.can_walk(state, points, config.stride * way) for way in HEADINGS])

    def best_neighbour(known: Array) -> Array:
        # What wraps round is outside the room, and so never open.
        beyond = jnp.stack([jnp.roll(known, tuple(-way), (0, 1)) for way in HEADINGS])
        return jnp.where(is_open, beyond, UNREACHABLE).min(0)

    return distances_to_goal(is_near(config, state, points), best_neighbour)


def is_near(
    config: NavigationConfig, state: NavigationState, point: Int[Array, "... 2"]
) -> Bool[Array, "..."]:
    """Returns whether a player at each point has won."""
    return rules.squared_distance(state, point) <= round(1000 * config.success_threshold) ** 2


def solve(config: NavigationConfig, state: NavigationState, max_moves: int) -> Solution:
    """Returns the turns that face the target, and then a shortest walk.

    Steps to the side would do, but a player who must see the target would turn first.
    """
    remaining = walks(config, state)

    def walk_from(point: Array) -> Array:
        x, y = jnp.moveaxis(point // config.stride, -1, 0)
        return remaining[x, y]

    ahead, right = rules.target_offset(state)
    walk, is_behind = walk_from(state.position), -ahead > abs(right)
    in_view = abs(right) <= ahead * math.tan(math.radians(max(config.fov, 91) / 2))
    turns = jnp.where(in_view | (walk == 0), 0, 1 + is_behind)
    turns *= state.time + turns + walk <= config.max_steps
    turn = jnp.where(right >= 0, rules.TURN_RIGHT, rules.TURN_LEFT)
    length = jnp.where(turns + walk <= max_moves, turns + walk, -1)

    def advance(at: NavigationState, number: Array) -> tuple[NavigationState, Array]:
        steps = config.stride * rules.direction(at.heading + SIDES)
        ends = at.position + steps
        helps = rules.can_walk(at, at.position, steps) & (walk_from(ends) < walk_from(at.position))
        step = jnp.where(helps, rules.squared_distance(at, ends), 2**31 - 1).argmin()
        action = jnp.where(number < length, jnp.where(number < turns, turn, step), -1)
        return rules.move(at, action, config.stride), action

    start = jax.tree.map(jnp.asarray, state)
    return Solution(jax.lax.scan(advance, start, jnp.arange(max_moves))[1], length)

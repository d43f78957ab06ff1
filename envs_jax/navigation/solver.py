"""Shortest walks, over the lattice of points that whole steps can reach."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from vagen_jax.envs_jax.game import Solution
from vagen_jax.envs_jax.navigation import rules
from vagen_jax.envs_jax.navigation.rules import HEADINGS, SIDES, NavigationState
from vagen_jax.envs_jax.navigation.settings import NavigationConfig

UNREACHABLE = 2**20


def room_sides(config: NavigationConfig) -> tuple[int, int]:
    """The least and the most."""
    return (7000, 8000) if config.is_long else (5000, 7000)


def lattice(config: NavigationConfig, state: NavigationState) -> Int[Array, "x y 2"]:
    steps = jnp.arange(room_sides(config)[1] // config.stride + 1) * config.stride
    return jnp.stack(jnp.meshgrid(steps, steps, indexing="ij"), -1) + state.position % config.stride


def walks(config: NavigationConfig, state: NavigationState) -> Int[Array, "x y"]:
    """The steps from each point to a win."""
    points = lattice(config, state)
    is_open = jnp.stack([rules.can_walk(state, points, config.stride * way) for way in HEADINGS])

    def relax(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        known = carry[0]
        # What wraps round is outside the room, and so never open.
        beyond = jnp.stack([jnp.roll(known, tuple(-way), (0, 1)) for way in HEADINGS])
        nearer = jnp.minimum(known, jnp.where(is_open, beyond, UNREACHABLE).min(0) + 1)
        return nearer, (nearer != known).any()

    start = jnp.where(is_near(config, state, points), 0, UNREACHABLE).astype(jnp.int32)
    return jax.lax.while_loop(lambda carry: carry[1], relax, (start, jnp.asarray(True)))[0]


def is_near(
    config: NavigationConfig, state: NavigationState, point: Int[Array, "... 2"]
) -> Bool[Array, "..."]:
    return rules.squared_distance(state, point) <= round(1000 * config.success_threshold) ** 2


def solve(config: NavigationConfig, state: NavigationState, max_moves: int) -> Solution:
    """Steps to the side would do, but it faces the target first, as a player who must see would."""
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

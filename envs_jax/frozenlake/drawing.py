"""FrozenLake's tiles and their sprites."""

import jax.numpy as jnp
from jaxtyping import Array, Int

from vagen_jax.envs_jax.drawing.sprites import Layers, disc, figure, rectangle, square
from vagen_jax.envs_jax.frozenlake.rules import FrozenLakeState

ICE, HOLE, GOAL, PLAYER, PLAYER_IN_HOLE, PLAYER_ON_GOAL = range(6)

_ICE: Layers = [(square(1), (170, 205, 230)), (square(0.92), (214, 236, 250))]
_HOLE: Layers = [*_ICE, (disc(0, 0, 0.85), (90, 140, 190)), (disc(0, 0, 0.72), (12, 32, 72))]
_GOAL: Layers = [
    *_ICE,
    (square(0.8), (250, 205, 60)),
    (rectangle(-0.35, 0, 0.07, 0.65), (60, 45, 30)),
    (lambda xs, ys: (xs > -0.3) & (abs(ys + 0.28) < (0.65 - xs) * 0.4), (20, 150, 70)),
]
_PLAYER = figure((215, 40, 60))

SPRITES = (_ICE, _HOLE, _GOAL, [*_ICE, *_PLAYER], [*_HOLE, *_PLAYER], [*_GOAL, *_PLAYER])


def tiles(state: FrozenLakeState) -> Int[Array, "rows columns"]:
    cells = jnp.arange(state.holes.size).reshape(state.holes.shape)
    ground = jnp.where(cells == state.goal, GOAL, jnp.where(state.holes, HOLE, ICE))
    return ground + jnp.where(cells == state.player, PLAYER, 0)

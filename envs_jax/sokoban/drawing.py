"""Sokoban's tiles and their sprites, and the board as layers of numbers."""

import jax.numpy as jnp
from jaxtyping import Array, Int, UInt8

from vagen_jax.envs_jax.drawing.sprites import Colour, Layers, disc, figure, rectangle, square
from vagen_jax.envs_jax.sokoban.rules import SokobanState

WALL, FLOOR, TARGET, BOX, BOX_ON_TARGET, PLAYER, PLAYER_ON_TARGET = range(7)


def _crate(face: Colour, frame: Colour) -> Layers:
    return [
        (square(0.82), frame),
        (square(0.62), face),
        (lambda xs, ys: (abs(abs(xs) - abs(ys)) < 0.13) & (abs(xs) < 0.7), frame),
    ]


_MORTAR = (70, 74, 88)
_WALL: Layers = [
    (square(1), (116, 122, 140)),
    (rectangle(0, -0.06, 1, 0.06), _MORTAR),
    (rectangle(0, 0.94, 1, 0.06), _MORTAR),
    (rectangle(-0.44, -0.5, 0.06, 0.5), _MORTAR),
    (rectangle(0.56, 0.5, 0.06, 0.5), _MORTAR),
]
_FLOOR: Layers = [(square(1), (24, 26, 34)), (square(0.88), (34, 37, 48))]
_TARGET: Layers = [
    *_FLOOR,
    (disc(0, 0, 0.95, 0.62), (235, 60, 70)),
    (disc(0, 0, 0.3), (235, 60, 70)),
]
_PLAYER = figure((50, 140, 255))

SPRITES = (
    _WALL,
    _FLOOR,
    _TARGET,
    [*_FLOOR, *_crate((245, 195, 70), (180, 120, 30))],
    [*_FLOOR, *_crate((120, 220, 120), (40, 140, 70))],
    [*_FLOOR, *_PLAYER],
    [*_TARGET, *_PLAYER],
)


def tiles(state: SokobanState) -> Int[Array, "rows columns"]:
    cells = jnp.arange(state.walls.size).reshape(state.walls.shape)
    on_target = (cells[..., None] == state.targets).any(-1)
    has_box = (cells[..., None] == state.boxes).any(-1)
    # Each tile's number is one less than that of the same tile on a target.
    plain = jnp.where(cells == state.player, PLAYER, jnp.where(has_box, BOX, FLOOR))
    return jnp.where(state.walls, WALL, plain + on_target)


def layers(state: SokobanState) -> UInt8[Array, "rows columns 2"]:
    wall, target, player, box = 1, 2, 3, 4
    on_target = (jnp.arange(state.walls.size)[:, None] == state.targets).any(-1)
    fixed = jnp.where(on_target, target, wall * jnp.ravel(state.walls)).astype(jnp.uint8)
    # The pieces are written one by one, since loops over an axis of two do not vectorise.
    empty = jnp.stack([jnp.zeros_like(fixed), fixed], axis=-1).ravel()
    places = empty.at[2 * jnp.append(state.boxes, state.player)]
    pieces = jnp.array([box] * len(state.boxes) + [player], jnp.uint8)
    board = places.set(pieces, mode="promise_in_bounds", wrap_negative_indices=False)
    return board.reshape(*state.walls.shape, 2)

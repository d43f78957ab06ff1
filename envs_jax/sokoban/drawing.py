"""Sokoban's tile numbers and their sprites."""

from vagen_jax.envs_jax.drawing.sprites import Colour, Layers, disc, figure, rectangle, square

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

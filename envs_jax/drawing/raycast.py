"""Draws boxes, spheres and upright cylinders on a tiled floor, by casting one ray per pixel.

Lengths are in millimetres and angles in radians, and z is up. A ray's hit is one integer, with the
depth above the paint and the shade, so the nearest hit is a plain minimum that XLA vectorises.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, UInt8

Colour = tuple[int, int, int]
_Numbers = ArrayLike | Sequence[Any]

_SHADE_BITS, _PAINT_BITS, _DEPTH_BITS = 6, 8, 17
_SHADES, _DEPTHS = 2**_SHADE_BITS, 2**_DEPTH_BITS
_MISS = np.int32(2**31 - 1)
_LIGHT = np.array([0.52, 0.3, 0.8], np.float32)  # Of length 1, towards it.
_DARKEST = 0.42
_TINY = 1e-9
# Of a tile. Many rays would meet an edge exactly, where two programs can round to different tiles.
_OFF_EDGE = 6.18e-4


class Camera(NamedTuple):
    """A pinhole camera with a square view and no roll."""

    position: Float[Array, "3"] | tuple[float, float, float]
    yaw: Float[ArrayLike, ""]  # From +x towards +y.
    pitch: Float[ArrayLike, ""]  # Upwards.
    field_of_view: float  # From side to side, and from top to bottom.
    far: float  # Nothing beyond is drawn.


class Solids(NamedTuple):
    """A batch of solids of one shape, which `+` concatenates. One of no size is not drawn."""

    centre: Float[Array, "solid 3"]
    half_size: Float[Array, "solid 3"]  # A round one's radius comes first.
    yaw: Float[Array, " solid"]
    colour: Float[Array, "solid 3"]

    def __add__(self, other: "Solids") -> "Solids":  # type: ignore[override]
        return jax.tree.map(lambda *both: jnp.concatenate(both), self, other)


def solids(centre: _Numbers, half_size: _Numbers, colour: _Numbers, yaw: ArrayLike = 0.0) -> Solids:
    """Returns one solid for each centre. The other arguments are broadcast."""
    centres = jnp.asarray(centre, jnp.float32).reshape(-1, 3)
    sizes, colours = (jnp.broadcast_to(jnp.float32(a), centres.shape) for a in (half_size, colour))
    return Solids(centres, sizes, jnp.broadcast_to(jnp.float32(yaw), len(centres)), colours)


class Scene(NamedTuple):
    """All that is drawn: solids on a chequered floor, under a plain sky."""

    boxes: Solids
    spheres: Solids
    cylinders: Solids
    floor: Float[ArrayLike, "2 3"]  # The colours of its tiles, at z = 0.
    tile: float
    sky: Colour


class _Rays(NamedTuple):
    """Each pixel's direction, scaled to one unit of depth. `z` is the same along a row."""

    x: Float[Array, "row column"]
    y: Float[Array, "row column"]
    z: Float[Array, "row 1"]


_Hit = tuple[Float[Array, "row column"], Float[Array, "row column"]]
"""The depth, which is not positive on a miss, and the cosine of the light's angle."""
_Meet = Callable[[_Rays, Array, Array, Array], _Hit]


def render(scene: Scene, camera: Camera, pixels: int) -> UInt8[Array, "pixels pixels 3"]:
    """Returns the camera's view of the scene, as a square RGB frame."""
    rays, eye = _rays(camera, pixels), jnp.asarray(camera.position, jnp.float32)
    colours = [jnp.array([scene.sky], jnp.float32), jnp.asarray(scene.floor, jnp.float32)]
    nearest = _floor(rays, eye, scene.tile, camera.far)
    shapes = (scene.boxes, _box), (scene.spheres, _sphere), (scene.cylinders, _cylinder)

    def add(meet: _Meet, nearest: Array, each: tuple[Array, Solids]) -> tuple[Array, None]:
        paint, (centre, size, yaw, _) = each

        def drawn() -> Array:
            depth, light = meet(rays, centre - eye, size, yaw)
            return jnp.minimum(nearest, _packed(depth, paint, light, camera.far))

        return jax.lax.cond(_may_show(camera, centre - eye, size), drawn, lambda: nearest), None

    for group, meet in shapes:
        paints = sum(map(len, colours)) + jnp.arange(len(group.centre))
        nearest, _ = jax.lax.scan(partial(add, meet), nearest, (paints, group))
        colours.append(group.colour)
    return _coloured(nearest, jnp.concatenate(colours))


def _may_show(camera: Camera, centre: Array, half_size: Array) -> Bool[Array, ""]:
    """Returns whether a ball round the solid reaches between the view's left and right edges."""
    cos, sin, half_field = jnp.cos(camera.yaw), jnp.sin(camera.yaw), camera.field_of_view / 2
    level, across = centre[0] * cos + centre[1] * sin, centre[0] * sin - centre[1] * cos
    ahead = level * jnp.cos(camera.pitch) + centre[2] * jnp.sin(camera.pitch)
    outside = abs(across) * math.cos(half_field) - ahead * math.sin(half_field)
    return (half_size[0] > 0) & (outside < jnp.linalg.norm(half_size))


def _rays(camera: Camera, pixels: int) -> _Rays:
    reach = math.tan(camera.field_of_view / 2)
    across = (((np.arange(pixels) + 0.5) * 2 / pixels - 1) * reach).astype(np.float32)
    upwards = -across[:, None]
    ahead = jnp.cos(camera.pitch) - jnp.sin(camera.pitch) * upwards
    cos, sin = jnp.cos(camera.yaw), jnp.sin(camera.yaw)
    z = jnp.sin(camera.pitch) + jnp.cos(camera.pitch) * upwards
    return _Rays(ahead * cos + across * sin, ahead * sin - across * cos, z)


def _floor(rays: _Rays, eye: Array, tile: float, far: float) -> Int[Array, "row column"]:
    """Returns each ray's packed hit on the floor, or on the sky if it meets no floor."""
    depth = -eye[2] * _inverse(rays.z)
    row, column = (
        jnp.floor((at + depth * d) / tile + _OFF_EDGE) for at, d in zip(eye, rays[:2], strict=False)
    )
    paint = 1 + ((row + column).astype(jnp.int32) & 1)
    sky = (_DEPTHS - 1 << _PAINT_BITS + _SHADE_BITS) + _SHADES - 1
    return jnp.minimum(_packed(depth, paint, jnp.float32(_LIGHT[2]), far), sky)


def _box(rays: _Rays, centre: Array, half_size: Array, yaw: Array) -> _Hit:
    cos, sin = jnp.cos(yaw), jnp.sin(yaw)

    def unturned(x: Array, y: Array, z: Array) -> tuple[Array, ...]:
        return x * cos + y * sin, y * cos - x * sin, z

    centres = unturned(*centre)
    near, far = zip(*map(_slab, unturned(*rays), centres, half_size), strict=True)
    # Of two opposite faces, only that on the eye's side can be seen.
    lights = [-jnp.sign(at) * to for at, to in zip(centres, unturned(*_LIGHT), strict=True)]
    side = jnp.maximum(near[0], near[1])
    light = jnp.where(near[2] > side, lights[2], jnp.where(near[0] > near[1], lights[0], lights[1]))
    depth = jnp.maximum(side, near[2])
    return jnp.where(depth < jnp.minimum(jnp.minimum(far[0], far[1]), far[2]), depth, 0), light


def _sphere(rays: _Rays, centre: Array, half_size: Array, yaw: Array) -> _Hit:
    near, far, light = _round(rays, centre, half_size[0])
    return jnp.where(near < far, near, 0), light


def _cylinder(rays: _Rays, centre: Array, half_size: Array, yaw: Array) -> _Hit:
    side, leaving, light = _round(rays[:2], centre[:2], half_size[0])
    cap, other_cap = _slab(rays.z, centre[2], half_size[2])
    depth = jnp.maximum(side, cap)
    light = jnp.where(cap > side, -jnp.sign(centre[2]) * _LIGHT[2], light)
    return jnp.where(depth < jnp.minimum(leaving, other_cap), depth, 0), light


def _slab(ray: Array, centre: Array, half_size: Array) -> tuple[Array, Array]:
    """Returns the depths between which a ray is within `half_size` of `centre`, on one axis."""
    inverse = _inverse(ray)
    middle, half = centre * inverse, half_size * abs(inverse)
    return middle - half, middle + half


def _round(rays: tuple[Array, ...], centre: Array, radius: Array) -> tuple[Array, Array, Array]:
    """Returns the depths at which rays enter and leave a ball or disc, and the light on entry."""

    def along(vector: Any) -> Any:
        return sum(ray * part for ray, part in zip(rays, vector, strict=False))

    inverse = _inverse(along(rays))
    middle = along(centre) * inverse
    half = jnp.sqrt(jnp.maximum(middle**2 - (centre @ centre - radius**2) * inverse, 0))
    half = jnp.where(radius > 0, half, 0)
    light = (middle - half) * along(_LIGHT) - (centre * _LIGHT[: len(centre)]).sum()
    return middle - half, middle + half, light * _inverse(radius)


def _inverse(value: Array) -> Array:
    return 1 / jnp.where(abs(value) < _TINY, _TINY, value)


def _packed(depth: Array, paint: Array, light: Array, far: float) -> Int[Array, "row column"]:
    """Packs a hit into one integer, in which the nearer of two hits is the smaller."""
    steps = jnp.clip(depth * (_DEPTHS / far), 0, _DEPTHS - 1).astype(jnp.int32)
    shade = jnp.clip((light + 1) * (_SHADES / 2), 0, _SHADES - 1).astype(jnp.int32)
    hit = (steps << _PAINT_BITS | paint) << _SHADE_BITS | shade
    return jnp.where((depth > 0) & (depth < far), hit, _MISS)


def _coloured(
    hits: Int[Array, "row column"], colours: Float[Array, "paint 3"]
) -> UInt8[Array, "row column 3"]:
    """Turns packed hits into pixels."""
    assert len(colours) <= 2**_PAINT_BITS
    palette = colours[:, None] * np.linspace(_DARKEST, 1, _SHADES, dtype=np.float32)[:, None]
    palette = jnp.round(palette).astype(jnp.uint8).reshape(-1, 3)
    return palette.at[hits & (2 ** (_PAINT_BITS + _SHADE_BITS) - 1)].get(mode="promise_in_bounds")

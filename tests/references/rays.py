"""Draws solids the slow way: walk along each ray until it is inside one."""

import numpy as np


def rays(yaw, pitch, field_of_view, pixels):
    ahead = np.array([np.cos(yaw) * np.cos(pitch), np.sin(yaw) * np.cos(pitch), np.sin(pitch)])
    right = np.cross(ahead, (0, 0, 1)) / np.cos(pitch)
    up = np.cross(right, ahead)
    ticks = np.linspace(-1, 1, 2 * pixels + 1)[1::2] * np.tan(field_of_view / 2)
    return ahead + ticks[None, :, None] * right - ticks[:, None, None] * up


def first_met(shapes, eye, directions, far, step):
    """For each ray, an index into `shapes`; -1 for the floor, and -2 for nothing."""
    points = eye + directions[..., None, :] * np.arange(step, far, step)[:, None]
    found = np.where(points[..., 2] < 0, -1, -2)
    for index, shape in enumerate(shapes):
        found[_is_inside(points, *shape)] = index
    return np.take_along_axis(found, (found > -2).argmax(-1)[..., None], -1)[..., 0]


def _is_inside(points, kind, centre, half, yaw):
    x, y, z = np.moveaxis(points - centre, -1, 0)
    if kind == "sphere":
        return x**2 + y**2 + z**2 < half[0] ** 2
    if kind == "cylinder":
        return (x**2 + y**2 < half[0] ** 2) & (abs(z) < half[2])
    turned = (x + 1j * y) * np.exp(-1j * yaw)
    return (abs(turned.real) < half[0]) & (abs(turned.imag) < half[1]) & (abs(z) < half[2])

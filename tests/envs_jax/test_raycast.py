import jax
import numpy as np
import pytest

from tests.references.rays import first_met, rays
from vagen_jax.envs_jax.drawing.raycast import Camera, Scene, render, solids

KINDS = ("box", "sphere", "cylinder")
PIXELS, FAR, FIELD = 32, 2000, 1.2


@jax.jit
def drawn(centres, halves, yaws, eye, yaw, pitch):
    """One solid of each kind, in red, green and blue, on a yellow floor under a black sky."""
    groups = map(solids, centres, halves, 255 * np.eye(3), yaws)
    scene = Scene(*groups, np.array([(255, 255, 0)] * 2), 100, (0, 0, 0))
    return render(scene, Camera(eye, yaw, pitch, FIELD, FAR), PIXELS)


def shown(frame):
    lit = (np.asarray(frame) > 0) @ (1, 2, 4)
    return np.select([lit == 1, lit == 2, lit == 4, lit == 3], [0, 1, 2, -1], -2)


@pytest.mark.parametrize("seed", range(8))
def test_each_pixel_shows_what_a_walk_along_its_ray_meets_first(seed):
    chance = np.random.default_rng(seed)
    yaw, pitch = chance.uniform(0, 6.3), chance.uniform(-0.5, 0.1)
    eye = np.array([-700 * np.cos(yaw), -700 * np.sin(yaw), chance.uniform(100, 500)])
    centres = chance.uniform((-250, -250, 0), (250, 250, 400), (3, 3))
    halves, yaws = chance.uniform(60, 160, (3, 3)), chance.uniform(0, 6.3, 3)
    shapes = list(zip(KINDS, centres, halves, yaws, strict=True))
    directions = rays(yaw, pitch, FIELD, PIXELS)
    expected = first_met(shapes, eye, directions, FAR, step=2)
    assert (expected >= 0).mean() > 0.1
    ours = shown(drawn(centres, halves, yaws, eye, yaw, pitch))
    again = ours != expected  # Long steps can miss a corner.
    expected[again] = first_met(shapes, eye, directions[again], FAR, step=0.02)
    assert (ours != expected).sum() <= 1  # Two surfaces may cross within a step.


@pytest.mark.parametrize("kind", range(3))
@pytest.mark.parametrize(("side", "pitch"), [(1, -0.5), (-1, 0.3)])
def test_a_solid_whose_centre_is_beside_the_view_still_shows_at_its_edge(kind, side, pitch):
    eye, yaw = np.array([0.0, 0, 600]), 2.0
    directions = rays(yaw, pitch, FIELD, PIXELS)
    edge, middle = directions[PIXELS // 2, [0, PIXELS - 1][side > 0]], directions.mean((0, 1))
    centres = np.array([eye + 600 * (edge + 0.25 * (edge - middle))] * 3)
    halves = np.where(np.arange(3)[:, None] == kind, 130.0, np.zeros((3, 3)))
    shapes = [(KINDS[kind], centres[kind], halves[kind], 0.5)]
    expected = first_met(shapes, eye, directions, FAR, step=1) == 0
    ours = shown(drawn(centres, halves, np.full(3, 0.5), eye, yaw, pitch)) == kind
    assert expected.sum() > 10
    assert (ours != expected).sum() <= 1


def test_what_is_behind_the_eye_or_has_no_size_is_not_drawn():
    eye, ahead = np.array([0.0, 0, 200]), np.array([(500.0, 0, 200)] * 3)
    for centres, half in ((ahead * (-1, 1, 1), 100.0), (ahead, 0.0)):
        frame = drawn(centres, np.full((3, 3), half), np.zeros(3), eye, 0.0, 0.0)
        assert set(shown(frame).ravel()) == {-1, -2}


def test_each_face_of_a_box_has_a_shade_of_its_own():
    halves = np.array([(100.0,) * 3, (0,) * 3, (0,) * 3])
    eye = np.array([400.0, 400, 500])
    frame = drawn(np.array([(0.0, 0, 100)] * 3), halves, np.zeros(3), eye, 3.93, -0.6)
    assert len(np.unique(np.asarray(frame)[shown(frame) == 0], axis=0)) == 3

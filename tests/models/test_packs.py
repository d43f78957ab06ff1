"""Pictures get the processor's size within a budget, and all of them fit a few shapes of pack."""

import itertools

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from transformers.models.qwen2_vl.image_processing_pil_qwen2_vl import smart_resize

from tests import tiny
from vagen_jax.models.layers.vision.packs import ImageProcessor

BUDGET, SIDE = 128**2, 16


def processor(usual=(48, 48), budget=BUDGET):
    return ImageProcessor(tiny.model().config.vision, usual, budget)


def black(height, width):
    return np.zeros((height, width, 3), np.uint8)


@given(st.integers(5, 900), st.integers(5, 900))
def test_a_picture_has_the_size_that_transformers_gives_it_within_the_budget(height, width):
    frame, picture = processor()(black(height, width))
    assert tuple(SIDE * n for n in picture.grid) == smart_resize(
        height, width, SIDE, SIDE**2, BUDGET
    )
    assert frame.shape[:2] == (height, width) or frame.size <= 3 * BUDGET < 3 * height * width


def test_a_hundred_shapes_take_a_few_packs_and_the_usual_one_has_no_padding():
    own, sides = processor(), [1, 20, 45, 70, 100, 150, 250, 500, 900, 3000]
    pictures = [own(black(*shape))[1] for shape in itertools.product(sides, repeat=2)]
    packs = [own.pack_shape(each.tokens).tokens for each in pictures]
    assert len({each.grid for each in pictures}) > 30
    assert set(packs) == {9, 18, 36, 72, 144}
    assert all(room >= each.tokens for room, each in zip(packs, pictures, strict=True))


def test_without_a_budget_every_picture_is_fitted_into_one_size():
    frame, picture = processor(budget=None)(255 + black(10, 30))
    assert (frame.shape, picture.grid) == ((48, 48, 3), (3, 3))
    assert frame[[0, 24, 47], 24, 0].tolist() == [0, 255, 0]

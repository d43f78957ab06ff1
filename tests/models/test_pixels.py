"""Frames are sized and resized exactly as transformers' Pillow processors do it."""

from functools import cache, partial

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from transformers.models.idefics3.image_processing_pil_idefics3 import get_resize_output_image_size
from transformers.models.qwen2_vl.image_processing_pil_qwen2_vl import smart_resize

from tests import pretrained
from tests.references import folders
from vagen_jax.models.layers.vision import pixels
from vagen_jax.models.loading.spec import ModelSpec

RESIZABLE = [family for family in pretrained.VISION if family != "gemma3"]
sides = st.integers(10, 1500)
spec = cache(lambda family: ModelSpec.load(pretrained.folder(family)))


@given(sides, sides)
def test_sizes_follow_each_familys_rule(height, width):
    qwen, tiles = (spec(family).config.vision for family in ("qwen2_5_vl", "idefics3"))
    assert qwen.resizes(height, width) == [smart_resize(height, width, 28, 3136, 30_000)]
    first = get_resize_output_image_size(np.empty((0, height, width)), 128)
    assert tiles.resizes(height, width) == [first, (48, 48)]


@given(sides, st.integers(1, 30), st.sampled_from(RESIZABLE))
def test_a_square_frame_gets_the_resolution_asked_for(side, tokens, family):
    wanted = tokens * spec(family).config.vision.token_pixels
    vision = spec(family).at_resolution(wanted).config.vision
    assert vision.resizes(side, side)[-1] == (wanted, wanted)


@settings(max_examples=10)
@given(st.integers(10, 400), st.integers(10, 400))
@pytest.mark.parametrize("family", ["qwen3_vl", "idefics3"])
def test_every_byte_equals_the_processors(family, height, width):
    # Black and white noise overshoots the most, which tests the clipping too.
    frame = 255 * np.random.default_rng(0).integers(2, size=(height, width, 3), dtype=np.uint8)
    vision = spec(family).config.vision
    resized = jax.jit(partial(pixels.resized, vision))(frame[None])

    processor = folders.image_processor(pretrained.folder(family))
    raw = {"do_rescale": False, "do_normalize": False, "return_tensors": "np"}
    if family == "idefics3":
        expected = processor(Image.fromarray(frame), do_image_splitting=False, **raw).pixel_values
        np.testing.assert_array_equal(resized[0], expected[0, 0].transpose(1, 2, 0))
    else:
        expected = processor(Image.fromarray(frame), **raw).pixel_values.reshape(-1, 3, 2, 256)
        levels = jax.jit(partial(pixels.patches, vision))(resized)[0] * 127.5 + 127.5
        np.testing.assert_allclose(
            levels, expected[:, :, 0].transpose(0, 2, 1).reshape(levels.shape), atol=1e-3
        )


def test_a_batch_resized_in_parts_equals_one_resized_whole(monkeypatch):
    frames = np.random.default_rng(0).integers(256, size=(5, 20, 30, 3), dtype=np.uint8)
    vision = spec("idefics3").config.vision
    whole = jax.jit(partial(pixels.resized, vision))(frames)
    monkeypatch.setattr(pixels, "_PIXELS_AT_ONCE", 2 * 128 * 128)
    np.testing.assert_array_equal(jax.jit(partial(pixels.resized, vision))(frames), whole)

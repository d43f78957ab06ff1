"""A picture comes out as a viewer shows it, however it was saved."""

import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageCms

from vagen_jax.errors import InputError
from vagen_jax.inputs.pictures import as_shown, read_picture

FORMATS = "PNG", "JPEG", "WEBP", "GIF", "TIFF"


def saved(image, kind="PNG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def shown(*arguments, **options):
    return np.asarray(read_picture(saved(*arguments, **options), FORMATS))


@given(st.binary(min_size=16, max_size=16))
@settings(max_examples=30)
def test_any_opacity_is_laid_on_white(channels):
    pixels = np.frombuffer(channels, np.uint8).reshape(2, 2, 4)
    opacity = pixels[..., 3:] / 255
    expected = opacity * pixels[..., :3] + (1 - opacity) * 255
    np.testing.assert_allclose(shown(Image.fromarray(pixels)), expected, atol=0.51)


@pytest.mark.parametrize(
    ("mode", "kind"), [("P", "PNG"), ("P", "GIF"), ("L", "PNG"), ("RGB", "PNG")]
)
def test_a_transparent_colour_is_white(mode, kind):
    picture = Image.fromarray(np.uint8([[0, 90]])).convert(mode)
    clear = picture.getpixel((0, 0))
    assert shown(picture, kind, transparency=clear).tolist() == [[[255] * 3, [90] * 3]]


def test_a_palette_may_hold_the_opacity():
    picture = Image.new("RGBA", (1, 1), (0, 0, 0, 0)).convert("P")
    assert np.asarray(as_shown(picture)).tolist() == [[[255] * 3]]


def test_sixteen_bits_of_grey_are_scaled():
    picture = Image.fromarray(np.uint16([[0, 257 * 100, 65_535]]))
    assert shown(picture)[0, :, 0].tolist() == [0, 100, 255]
    assert shown(picture, transparency=0)[0, :, 0].tolist() == [255, 100, 255]


def test_a_photo_is_turned_upright_once():
    exif = Image.Exif()
    exif[0x0112] = 6  # The camera was turned.
    picture = Image.fromarray(np.uint8([[0, 200]]))
    upright = read_picture(saved(picture, exif=exif), FORMATS)
    assert np.asarray(as_shown(upright))[..., 0].tolist() == [[0], [200]]


def test_a_colour_profile_is_applied_and_a_broken_one_is_passed_over():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    # In this profile, the first channel is sRGB's green.
    swapped = srgb.replace(b"rXYZ", b"?XYZ").replace(b"gXYZ", b"rXYZ").replace(b"?XYZ", b"gXYZ")
    picture = Image.new("RGB", (1, 1), (200, 0, 0))
    np.testing.assert_allclose(shown(picture, icc_profile=swapped), [[[0, 200, 0]]], atol=2)
    assert shown(picture, icc_profile=b"nonsense").tolist() == [[[200, 0, 0]]]


def test_a_cameras_photo_opens_and_a_far_larger_picture_does_not():
    assert shown(Image.new("1", (6000, 4000))).shape == (4000, 6000, 3)
    with pytest.raises(InputError, match="9000x9000"):
        shown(Image.new("1", (9000, 9000)))

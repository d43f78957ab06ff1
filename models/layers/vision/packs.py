"""Pictures of any size, resized on the host and packed into arrays of a few fixed shapes.

As in NaViT (Dehghani et al., 2023), a pack holds one or more whole pictures, and each token's place
in its picture is data. So no program is compiled for a picture's shape.
"""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from cachetools import LRUCache
from jaxtyping import Int, UInt8
from PIL import Image, ImageOps

from vagen_jax.models.config import VisionConfig
from vagen_jax.models.layers.positions import token_places

RGB = UInt8[np.ndarray, "height width 3"]

_MAX_ASPECT_RATIO = 200  # Past this, transformers refuses a picture.
_FEWEST_TOKENS = 16  # Smaller packs save less than they take to compile.
_CACHE_BYTES = 2**28


@dataclass(frozen=True, eq=False)
class Picture:
    """A picture at the size that the tower sees.

    If the tower takes any shape, `pixels` is one token wide, with the tokens in reading order.
    """

    pixels: RGB
    grid: tuple[int, int]  # Its rows and columns of tokens.
    digest: bytes

    @property
    def tokens(self) -> int:
        return math.prod(self.grid)


class PackShape(NamedTuple):
    """What one pack has room for."""

    tokens: int
    height: int
    width: int


class PackedImages(NamedTuple):
    """Packs of pictures. A token of padding is a black picture of its own."""

    pixels: UInt8[Any, "*pack height width 3"]  # The pictures, one below the other.
    places: Int[Any, "*pack token 4"]  # See `token_places`.

    @classmethod
    def of(cls, packs: Sequence[Sequence[Picture]], shape: PackShape) -> "PackedImages":
        """Lays out each pack's pictures, in host memory."""
        pixels = np.zeros((len(packs), shape.height, shape.width, 3), np.uint8)
        places = np.tile(token_places([(1, 1)]), (len(packs), shape.tokens, 1))
        for index, pictures in enumerate(packs):
            if pictures:
                column = np.concatenate([each.pixels for each in pictures])
                own = token_places([each.grid for each in pictures])
                pixels[index, : len(column)], places[index, : len(own)] = column, own
        return cls(pixels, places)


class ImageProcessor:
    """Resizes pictures as the model's own processor does, to the same bytes."""

    def __init__(
        self,
        vision: VisionConfig,
        usual: tuple[int, int] | None,
        max_pixels: int | None,
        is_blank: bool = False,
    ) -> None:
        """Without `max_pixels`, every picture is first fitted into the `usual` height and width."""
        self._vision = vision if max_pixels is None else vision.within(max_pixels)
        self._usual = usual or (8 * vision.token_pixels,) * 2
        self._max_pixels, self._is_blank = max_pixels, is_blank
        self._cache: LRUCache[bytes, tuple[RGB, Picture]] = LRUCache(
            _CACHE_BYTES, lambda both: min(both[0].nbytes + both[1].pixels.nbytes, _CACHE_BYTES)
        )

    @property
    def keeps_shapes(self) -> bool:
        return self._max_pixels is not None

    def __call__(self, image: RGB) -> tuple[RGB, Picture]:
        """Returns an image as logs and API models get it, and as the tower does."""
        if (key := pixel_digest(image)) not in self._cache:  # A group shows the same pictures.
            self._cache[key] = self._processed(image)
        return self._cache[key]

    def pack_shape(self, most_tokens: int) -> PackShape:
        """Returns the smallest pack for a picture of so many tokens, or with 0 the usual one.

        Packs go in powers of two from the usual picture, so pictures of one size need no padding.
        """
        vision, tokens = self._vision, math.prod(self._vision.token_grid(*self._usual))
        if not vision.takes_any_shape:
            return PackShape(tokens, *vision.resizes(*self._usual)[-1])
        if most_tokens:
            needed = max(most_tokens, min(_FEWEST_TOKENS, tokens))
            tokens = math.ceil(tokens * 2.0 ** math.ceil(math.log2(needed / tokens)))
        return PackShape(tokens, tokens * vision.token_pixels, vision.token_pixels)

    def _processed(self, image: RGB) -> tuple[RGB, Picture]:
        vision, side = self._vision, self._vision.token_pixels
        given = Image.fromarray(image)
        is_other = vision.resizes(*image.shape[:2])[-1] != vision.resizes(*self._usual)[-1]
        if self._max_pixels is None or (is_other and not vision.takes_any_shape):
            given = _letterboxed(given, self._usual)
        elif max(given.size) > _MAX_ASPECT_RATIO * min(given.size):
            given.thumbnail((_MAX_ASPECT_RATIO * side,) * 2)
            least = math.ceil(max(given.size) / _MAX_ASPECT_RATIO)
            given = _letterboxed(given, (max(given.height, least), max(given.width, least)))
        seen = given
        for size in vision.resizes(given.height, given.width):
            seen = seen.resize(size[::-1], vision.pixels.resample)
        pixels = np.asarray(seen) * np.uint8(not self._is_blank)
        rows, columns = seen.height // side, seen.width // side
        if vision.takes_any_shape:
            pixels = pixels.reshape(rows, side, columns, side, 3).swapaxes(1, 2)
            pixels = pixels.reshape(-1, side, 3)
        if self._max_pixels is not None:
            shrink = math.sqrt(self._max_pixels / math.prod(given.size))
            given.thumbnail((max(given.width * shrink, 1), max(given.height * shrink, 1)))
        digest = pixel_digest(pixels) + columns.to_bytes(4)
        return np.asarray(given), Picture(pixels, (rows, columns), digest)


def pixel_digest(image: RGB) -> bytes:
    """Returns a hash of an image's pixels and shape that is the same in every process."""
    return hashlib.sha256(image.tobytes() + str(image.shape).encode()).digest()


def _letterboxed(image: Image.Image, shape: tuple[int, int]) -> Image.Image:
    """Scales an image, and centres it on black, so that its proportions stay."""
    scale = min(shape[0] / image.height, shape[1] / image.width)
    width, height = (max(round(side * scale), 1) for side in image.size)
    return ImageOps.pad(image.resize((width, height), Image.Resampling.BICUBIC), shape[::-1])

"""Builds prompts on the device, from text with slots that is tokenised once at start-up."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Int

from vagen_jax.errors import InputError
from vagen_jax.rollout.text.chat import PromptParts, encode
from vagen_jax.rollout.text.vocabulary import Vocabulary

_CHECKED_FILLINGS = 64


class MergedSlots(InputError):
    """Raised if a tokenizer must see each observation whole, as under the host driver."""


class Tokens(NamedTuple):
    """Token ids that are padded on the right, with their lengths."""

    ids: Int[Array, "... width"]
    length: Int[Array, "..."]

    @classmethod
    def fixed(cls, ids: Sequence[int], shape: tuple[int, ...]) -> "Tokens":
        """Returns the same ids at every index of a batch of this shape."""
        tiled = jnp.broadcast_to(jnp.array(ids, jnp.int32), (*shape, len(ids)))
        return cls(tiled, jnp.full(shape, len(ids)))

    @property
    def mask(self) -> Bool[Array, "... width"]:
        return jnp.arange(self.ids.shape[-1]) < self.length[..., None]

    def only_if(self, is_wanted: Bool[ArrayLike, "..."]) -> "Tokens":
        """Empties the sequences where `is_wanted` is false."""
        return Tokens(self.ids, self.length * is_wanted)


class TokenTemplate:
    """A text made of pieces, each of which has a few options that are known in advance.

    Every option is tokenised once, so a compiled program can fill the template by indexing:

        template = TokenTemplate(vocabulary, [[("Turn",)], [(" 1",), (" 2",)]])
        template.fill(jnp.array([0, 1]))  # The tokens of "Turn 2".
    """

    def __init__(self, vocabulary: Vocabulary, pieces: Sequence[Sequence[PromptParts]]) -> None:
        self._vocabulary, self._pieces = vocabulary, pieces
        tokens_of = cache(lambda passage: encode(vocabulary, passage))
        self._encoded = [[tokens_of(option) for option in piece] for piece in pieces]
        widths = [max(map(len, piece)) for piece in self._encoded]
        self.width = sum(widths)
        # Each piece has a band of columns, and each of its options a row.
        self._piece_of_column = np.repeat(np.arange(len(pieces)), widths)
        self._table = np.full((max(map(len, pieces)), self.width), -1)
        for piece, start in zip(self._encoded, np.cumsum([0, *widths]), strict=False):
            for row, ids in enumerate(piece):
                self._table[row, start : start + len(ids)] = ids

    def fill(self, picks: Int[Array, " piece"]) -> Tokens:
        """Returns the tokens of the text that takes option `picks[n]` of each piece `n`."""
        ids = jnp.asarray(self._table)[picks[self._piece_of_column], jnp.arange(self.width)]
        return _packed(ids, ids >= 0)

    def width_after(self, picks: Sequence[int]) -> int:
        """Returns the most tokens that a text can have whose first pieces take these options."""
        chosen = zip(self._encoded, picks, strict=False)
        return self.width - sum(max(map(len, piece)) - len(piece[pick]) for piece, pick in chosen)

    def check_joins(self, before: PromptParts, first_options: Sequence[int]) -> None:
        """Raises `MergedSlots` if, in random fillings, the tokenizer merges across two pieces.

        Args:
            before: what precedes the template.
            first_options: the options of the first piece that can follow `before`.
        """
        generator = np.random.default_rng(0)
        lead_in = encode(self._vocabulary, before)
        for _ in range(_CHECKED_FILLINGS):
            picks = [int(generator.integers(len(piece))) for piece in self._pieces]
            picks[0] = int(generator.choice(first_options))
            whole, joined = list(before), list(lead_in)
            for pick, passages, encoded in zip(picks, self._pieces, self._encoded, strict=True):
                whole += passages[pick]
                joined += encoded[pick]
            if joined != encode(self._vocabulary, whole):
                text = "".join(item for item in whole[len(before) :] if isinstance(item, str))
                raise MergedSlots(
                    "the tokenizer merges tokens across an observation's slots, so the device "
                    f"cannot build this prompt exactly: {text!r}"
                )


def flat_picks(picks: Sequence[ArrayLike]) -> Int[Array, " piece"]:
    """Concatenates scalars and arrays into the vector that `TokenTemplate.fill` takes."""
    return jnp.concatenate([jnp.ravel(pick).astype(jnp.int32) for pick in picks])


def joined(*parts: Tokens) -> Tokens:
    """Concatenates token sequences, with no padding between them."""
    ids = jnp.concatenate([part.ids for part in parts], axis=-1)
    return _packed(ids, jnp.concatenate([part.mask for part in parts], axis=-1))


def _packed(ids: Int[Array, "... width"], keep: Bool[Array, "... width"]) -> Tokens:
    """Moves the ids to keep to the front of each row."""
    places = jnp.where(keep, jnp.cumsum(keep, axis=-1) - 1, ids.shape[-1])
    moved = jnp.put_along_axis(jnp.zeros_like(ids), places, ids, -1, inplace=False, mode="drop")
    return Tokens(moved, keep.sum(axis=-1))

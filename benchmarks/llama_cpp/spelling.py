"""Passes exact tokens to llama.cpp's server, which takes a prompt with pictures only as text.

A sampled reply seldom tokenizes back to the tokens that were sampled, and the server would read it
again from the first difference. So the converted model spells each token as one character.
"""

from collections.abc import Iterable

import numpy as np

from vagen_jax.benchmarks.models.workload import PeerInputs

FRAME_MARKER = "<frame>"
_FIRST_CHARACTER = 0x10000  # From here on, a million code points in a row are valid.
# The server finds these tokens by name, and puts them before a picture and the second after it.
_OPENING = ("\n\n", "<fake_token_around_image>", "<global-img>")


class Spelling:
    """The text of each token, chosen so that the server builds the very prompts of `inputs`."""

    def __init__(self, inputs: PeerInputs, image_token: int) -> None:
        ids = inputs.ids[0]
        first_frame = np.flatnonzero(ids[: inputs.reply_slots[0, 0]] == image_token)
        start, end = first_frame[0] - len(_OPENING), first_frame[-1] + 2
        self.pieces = [chr(_FIRST_CHARACTER + token) for token in range(len(inputs.banned))]
        for token, name in zip(ids[start:], _OPENING, strict=False):
            self.pieces[token] = name
        self._frame = "".join(self.pieces[token] for token in ids[start:end])

    def text(self, ids: Iterable[int]) -> str:
        """Spells the tokens, with a marker in place of each frame and the tokens that wrap it."""
        return "".join(self.pieces[token] for token in ids).replace(self._frame, FRAME_MARKER)

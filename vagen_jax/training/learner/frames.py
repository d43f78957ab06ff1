"""Numbers the distinct frames of some data, and lays out those that a packed row shows."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Int

from vagen_jax.models.layers.vision.packs import PackedImages, Picture
from vagen_jax.training.learner.data import Conversation, TrainingData


class Shown(NamedTuple):
    """A row's `frames` and `images`, and where its image tokens are among them."""

    arrays: tuple[Any, Any]
    first_tokens: Int[np.ndarray, " frame"]
    used: int  # Of the row's room for frames.


class Frames:
    """Frames of one size: states of a game, or pixels. Those that are equal get the same number."""

    def __init__(self, data: TrainingData) -> None:
        self._data, self.size = data, data.layout.frame_tokens
        self.costs: list[int] = []  # How much of a row's room each frame takes, in tokens.
        self._places: list[tuple[int, int]] = []  # An episode and a frame, for each number.
        self._numbers: dict[bytes, int] = {}
        self._leaves = [np.asarray(leaf) for leaf in jax.tree.leaves(data.frames)]

    def tokens_of(self, conversation: Conversation, count: int) -> Int[np.ndarray, " count"]:
        """Numbers a conversation's image tokens, from `size` times their frame's number on."""
        episode, numbers = conversation.episode, list[int]()
        for frame in conversation.frames[: count // self.size].tolist():
            content = b"".join([leaf[episode, frame].tobytes() for leaf in self._leaves])
            numbers.append(self._number(content, (episode, frame), self.size))
        return (np.array(numbers, int)[:, None] * self.size + np.arange(self.size)).ravel()

    def shown(self, numbers: Sequence[int], room: int) -> Shown:
        data, places = self._data, np.zeros((room, 2), int)
        places[: len(numbers)] = np.reshape([self._places[each] for each in numbers], (-1, 2))
        sources = (data.frames, None) if data.images is None else (None, data.images)
        arrays = jax.tree.map(lambda leaf: np.asarray(leaf)[*places.T], sources)
        return Shown(arrays, np.arange(len(numbers)) * self.size, len(numbers))

    def _number(self, content: bytes, place: tuple[int, int], cost: int) -> int:
        if content not in self._numbers:
            self._numbers[content] = len(self._places)
            self._places.append(place)
            self.costs.append(cost)
        return self._numbers[content]


class Pictures(Frames):
    """Pictures of any size, several of which may share a pack of `size` tokens."""

    def tokens_of(self, conversation: Conversation, count: int) -> Int[np.ndarray, " count"]:
        tokens = list[int]()
        for frame in conversation.frames.tolist():
            if len(tokens) >= count:
                break
            place = conversation.episode, frame
            picture: Picture = self._data.frames[place]
            # First fit leaves every pack but one over half full, so twice its size is room enough.
            number = self._number(picture.digest, place, min(2 * picture.tokens, self.size))
            tokens += range(number * self.size, number * self.size + picture.tokens)
        return np.array(tokens, int)

    def shown(self, numbers: Sequence[int], room: int) -> Shown:
        assert self._data.layout.pack is not None
        pictures: list[Picture] = [self._data.frames[self._places[each]] for each in numbers]
        packs: list[list[Picture]] = [[] for _ in range(room)]
        filled, first_tokens = np.zeros(room, int), np.zeros(len(numbers), int)
        for index in np.argsort([-each.tokens for each in pictures], kind="stable"):
            pack = np.flatnonzero(filled + pictures[index].tokens <= self.size)[0]
            first_tokens[index] = pack * self.size + filled[pack]
            filled[pack] += pictures[index].tokens
            packs[pack].append(pictures[index])
        packed = PackedImages.of(packs, self._data.layout.pack)
        return Shown((packed, None), first_tokens, int(np.count_nonzero(filled)))

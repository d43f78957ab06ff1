"""A policy with its tokenizer, for scoring conversations from Python."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, UInt8
from PIL import Image

from vagen_jax.errors import InputError
from vagen_jax.inputs.pictures import as_shown
from vagen_jax.models.layers.positions import rope_positions
from vagen_jax.models.loading.settings import ModelSettings
from vagen_jax.models.loading.source import initial_policy, open_model
from vagen_jax.models.loading.spec import ModelSpec
from vagen_jax.models.parallel.mesh import make_mesh
from vagen_jax.models.policy import Policy
from vagen_jax.rollout.text import chat
from vagen_jax.rollout.text.vocabulary import Vocabulary
from vagen_jax.runs.folder import RunFolder
from vagen_jax.training.learner.scoring import LOGITS_PER_CHUNK

_MAX_SIDE = 16_384
_LENGTH_STEP = 64  # Conversations of about one length then share a compiled program.


class ChatPolicy:
    def __init__(self, policy: Policy, model: ModelSpec) -> None:
        self._policy, self._model = policy, model
        self._vocabulary = Vocabulary(model.tokenizer, policy.config.decoder.vocab_size)

    @classmethod
    def load(cls, name_or_dir: str | Path) -> Self:
        """In float32, whatever a run trained in."""
        run = RunFolder.at(name_or_dir)
        if not run.config_file.is_file():
            model = open_model(ModelSettings(name=str(name_or_dir)))
            return cls(initial_policy(model, model.config, make_mesh(), seed=0), model)
        model, settings = run.require_model(), run.read_config().model
        config = settings.model_copy(update={"dtype": "float32"}).configure(model)
        return cls(run.read_policy(model, config, make_mesh())[0], model)

    def score(
        self, messages: Sequence[Mapping[str, Any]]
    ) -> tuple[Int[np.ndarray, " token"], Float[np.ndarray, " token-1"]]:
        """Token ids and the model's own log-probs; `logprobs[i]` belongs to `ids[i + 1]`.

        Args:
            messages: transformers' chat messages, with PIL images.
        """
        frames = [
            self._frame(part, number)
            for number, message in enumerate(messages, start=1)
            for part in chat.parts_of(message)
            if part["type"] != "text"
        ]
        counts = list(map(math.prod, _token_grids(self._policy, frames)))
        passage = chat.render(self._model, self._vocabulary, messages)
        passage = chat.expand_images(self._model, self._vocabulary, passage, counts)
        ids = np.array(chat.encode(self._vocabulary, passage))
        self._policy.config.decoder.check_length(len(ids))
        padded = np.pad(
            ids, (0, -len(ids) % _LENGTH_STEP), constant_values=self._vocabulary.stop_id
        )
        images = [_encode(self._policy, frame) for frame in frames]
        logprobs = _logprobs(
            self._policy, padded, images, tuple(_token_grids(self._policy, frames))
        )
        return ids, np.asarray(logprobs)[: len(ids) - 1]

    def _frame(self, part: Mapping[str, Any], message: int) -> UInt8[np.ndarray, "height width 3"]:
        image = part.get("image")
        if self._policy.config.vision is None:
            raise InputError(f"message {message} has an image, and this model reads only text")
        if not isinstance(image, Image.Image):
            raise InputError(f"message {message}: a part that is not text needs a PIL 'image'")
        if not 0 < min(image.size) <= max(image.size) <= _MAX_SIDE:
            raise InputError(f"message {message}: an image's sides must be 1 to {_MAX_SIDE} pixels")
        return np.asarray(as_shown(image))


def _token_grids(policy: Policy, frames: Sequence[np.ndarray]) -> list[tuple[int, int]]:
    vision = policy.config.vision
    return [] if vision is None else [vision.token_grid(*frame.shape[:2]) for frame in frames]


@jax.jit
def _encode(
    policy: Policy, frame: UInt8[Array, "height width 3"]
) -> Float[Array, "1 token feature"]:
    return policy.encode(frame[None])


@partial(jax.jit, static_argnums=3)
def _logprobs(
    policy: Policy,
    ids: Int[Array, " token"],
    images: Sequence[Float[Array, "1 _ feature"]],
    grids: tuple[tuple[int, int], ...],
) -> Float[Array, " token-1"]:
    positions, _ = rope_positions(policy.config, ids[None], grids, 0)
    embedded = policy.embed(ids[None], jnp.concatenate(images, axis=1) if images else None)
    hidden = policy.decoder(embedded, positions)[0][0]

    def logprob(inputs: tuple[Array, Array]) -> Array:
        return jax.nn.log_softmax(policy.logits(inputs[0]))[inputs[1]]

    chunk = min(max(LOGITS_PER_CHUNK // policy.config.decoder.vocab_size, 1), len(ids) - 1)
    return jax.lax.map(logprob, (hidden[:-1], ids[1:]), batch_size=chunk)

"""A policy with its tokenizer, for scoring conversations from Python."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, UInt8
from PIL import Image

from vagen_jax.checkpoint.run_folder import RunFolder
from vagen_jax.config.schema import ModelSettings
from vagen_jax.errors import InputError
from vagen_jax.models.initialise import random_policy
from vagen_jax.models.nano import nano_spec
from vagen_jax.models.policy import Policy
from vagen_jax.models.qwen2_5_vl.positions import rope_positions
from vagen_jax.models.sharding import make_mesh
from vagen_jax.models.spec import ModelSpec
from vagen_jax.rollout import chat
from vagen_jax.rollout.vocabulary import Vocabulary


class ChatPolicy:
    def __init__(self, policy: Policy, model: ModelSpec) -> None:
        self._policy = policy
        self._vocabulary = Vocabulary(model.tokenizer, policy.config.decoder.vocab_size)

    @classmethod
    def load(cls, name_or_dir: str | Path) -> Self:
        if name_or_dir == "nano":
            size = ModelSettings()
            nano = nano_spec(size.width, size.layers, size.vision_layers)
            return cls(random_policy(nano.config, make_mesh(), seed=0), nano)
        run = RunFolder(Path(name_or_dir))
        model = run.read_model()
        if model is None:
            raise InputError(f"'{name_or_dir}' is neither 'nano' nor a run folder")
        return cls(run.read_policy(model.config, make_mesh())[0], model)

    def score(
        self, messages: Sequence[Mapping[str, Any]]
    ) -> tuple[Int[np.ndarray, " token"], Float[np.ndarray, " token-1"]]:
        """Token ids and the model's own log-probs; `logprobs[i]` belongs to `ids[i + 1]`.

        Args:
            messages: transformers' chat messages, with PIL images.
        """
        config = self._policy.config
        frames = [
            self._frame(part, number)
            for number, message in enumerate(messages, start=1)
            if not isinstance(message["content"], str)
            for part in message["content"]
            if part["type"] != "text"
        ]
        counts = [math.prod(config.vision.token_grid(*frame.shape[:2])) for frame in frames]
        passage = chat.render(self._vocabulary, messages)
        passage = chat.expand_images(passage, config.image_token_id, counts)
        ids = np.array(chat.encode(self._vocabulary, passage))
        return ids, np.asarray(_logprobs(self._policy, ids, frames))

    def _frame(self, part: Mapping[str, Any], message: int) -> UInt8[np.ndarray, "height width 3"]:
        image, side = part.get("image"), self._policy.config.vision.token_pixels
        if not isinstance(image, Image.Image):
            raise InputError(f"message {message}: a part that is not text needs a PIL 'image'")
        if image.width % side or image.height % side:
            raise InputError(
                f"message {message}: the image is {image.width}x{image.height}, and both sides "
                f"must be multiples of {side}"
            )
        return np.asarray(image.convert("RGB"))


def conversation_logits(
    policy: Policy, ids: Int[Array, " token"], frames: Sequence[UInt8[Array, "_ _ 3"]]
) -> Float[Array, "token vocab"]:
    """One plain pass over a conversation whose images may differ in size."""
    grids = [policy.config.vision.token_grid(*frame.shape[:2]) for frame in frames]
    positions, _ = rope_positions(ids[None] == policy.config.image_token_id, grids, 0)
    images = [policy.visual(frame[None]) for frame in frames]
    embedded = policy.embed(ids[None], jnp.concatenate(images, axis=1) if images else None)
    return policy.logits(policy.decoder(embedded, positions)[0][0])


@jax.jit
def _logprobs(
    policy: Policy, ids: Int[Array, " token"], frames: Sequence[UInt8[Array, "_ _ 3"]]
) -> Float[Array, " token-1"]:
    log_probs = jax.nn.log_softmax(conversation_logits(policy, ids, frames)[:-1])
    return jnp.take_along_axis(log_probs, ids[1:, None], axis=1)[:, 0]

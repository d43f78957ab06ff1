"""A policy with its tokenizer, to chat with and to score conversations from Python."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Float, Int, UInt8
from PIL import Image
from pydantic import Field

from vagen_jax.errors import InputError, first_line
from vagen_jax.inputs.pictures import as_shown, check_size, read_picture
from vagen_jax.inputs.redaction import kind_of
from vagen_jax.inputs.settings import Settings
from vagen_jax.models.compiling import ModelProgram
from vagen_jax.models.layers.positions import rope_positions
from vagen_jax.models.loading.settings import ModelSettings
from vagen_jax.models.loading.source import initial_policy, open_model
from vagen_jax.models.loading.spec import ModelSpec
from vagen_jax.models.parallel.axes import batch_shards
from vagen_jax.models.parallel.mesh import make_mesh
from vagen_jax.models.policy import Policy
from vagen_jax.rollout.sampling.decoding import Context, Request, SamplingParams, decode, prefill
from vagen_jax.rollout.sampling.distribution import LOGITS_PER_CHUNK, Distribution
from vagen_jax.rollout.sampling.keys import as_pair, episode_key
from vagen_jax.rollout.text import chat
from vagen_jax.rollout.text.vocabulary import Vocabulary
from vagen_jax.rollout.trajectory import Reply
from vagen_jax.runs.folder import RunFolder
from vagen_jax.runtime import hosts

Messages = Sequence[Mapping[str, Any]]

_MAX_SIDE = 16_384
_LENGTH_STEP = 64  # Conversations of about one length then share a compiled program.
_FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF")


class _Options(Settings):
    max_new_tokens: int = Field(ge=1, le=32_768)
    temperature: float = Field(ge=0)
    seed: int = Field(ge=0, lt=2**63)
    thinking: bool | None


class _Conversation(NamedTuple):
    ids: Int[Any, " token"]  # Padded.
    length: int
    images: Float[Array, "1 image_token feature"] | None


def load_policy(name_or_dir: str | os.PathLike[str]) -> "ChatPolicy":
    """Loads a policy, in float32 whatever it was trained in.

    Args:
        name_or_dir: A name on the Hugging Face Hub, a model's folder, a run folder (for its latest
            checkpoint), or "nano" (untrained).

    Raises:
        InputError: if there is no such model, or it is not supported.
    """
    if not isinstance(name_or_dir, str | os.PathLike):
        raise InputError(f"expected a model's name or folder, not {kind_of(name_or_dir)}")
    name, mesh = os.fspath(name_or_dir), make_mesh()
    with closing(RunFolder.at(name)) as run:
        if run.config_file.is_file():
            spec, settings = run.require_model(), run.read_config().model
            config = settings.model_copy(update={"dtype": "float32"}).configure(spec)
            policy, _ = run.read_policy(spec, config, mesh)
        else:
            spec = open_model(ModelSettings.parse({"name": name}))
            policy = initial_policy(spec, spec.config, mesh, seed=0)
    return ChatPolicy(lambda: policy, spec, mesh)


class ChatPolicy:
    """A model to chat with, from `load_policy` or `Trainer.policy`.

    Messages are in transformers' form. A picture, of any size, is a PIL image, an array of
    [height, width, 3] bytes, or the path of a local file:

        question = [{"type": "image", "image": "board.png"}, {"type": "text", "text": "Your move?"}]
        reply = load_policy("models/first").generate([{"role": "user", "content": question}])

    Text is never read as control tokens. Bad messages raise `InputError`.
    """

    def __init__(self, weights: Callable[[], Policy], spec: ModelSpec, mesh: Mesh) -> None:
        self._weights, self._spec, self._mesh = weights, spec, mesh
        self._vocabulary = Vocabulary(spec.tokenizer, spec.config.decoder.vocab_size)

    def generate(
        self,
        messages: Messages,
        max_new_tokens: int = 256,
        temperature: float = 0.0,
        seed: int = 0,
        thinking: bool | None = None,
    ) -> str:
        """Returns the model's reply to a conversation. No grammar constrains it.

        Args:
            max_new_tokens: The reply is cut off after so many.
            temperature: At 0 the likeliest token is always taken.
            seed: Decides the sampling, at any other temperature.
            thinking: The chat template's `enable_thinking`. With None the template decides.
        """
        given = {"max_new_tokens": max_new_tokens, "temperature": temperature, "seed": seed}
        options = _Options.parse(given | {"thinking": thinking})
        vocabulary, policy = self._vocabulary, self._weights()
        asked = {} if options.thinking is None else {"enable_thinking": options.thinking}
        conversation, grids = self._read(policy, messages, add_generation_prompt=True, **asked)
        policy.config.decoder.check_length(conversation.length + options.max_new_tokens)
        distribution = Distribution(vocabulary.banned, max(options.temperature, 0.01))
        params = SamplingParams(distribution, vocabulary.stop_id, options.max_new_tokens)
        draws = as_pair(options.seed), options.temperature == 0
        replies = _generate(policy, conversation, *draws, params, grids, self._mesh)
        ids, length, *_ = hosts.fetch(replies, self._mesh)
        return vocabulary.text_of(ids[0, : length[0]].tolist()).strip()

    def score(
        self, messages: Messages
    ) -> tuple[Int[np.ndarray, " token"], Float[np.ndarray, " token-1"]]:
        """Returns a conversation's ids and log-probs. `logprobs[i]` belongs to `ids[i + 1]`."""
        policy = self._weights()
        (ids, length, images), grids = self._read(policy, messages)
        policy.config.decoder.check_length(length)
        logprobs = hosts.fetch(_logprobs(policy, ids, images, grids), self._mesh)
        return ids[:length], logprobs[: length - 1]

    def _read(
        self, policy: Policy, messages: Messages, **options: bool
    ) -> tuple[_Conversation, tuple[tuple[int, int], ...]]:
        """Encodes a conversation. Also returns each picture's rows and columns of tokens."""
        vision, frames = policy.config.vision, list[np.ndarray]()
        if not isinstance(messages, list | tuple) or not messages:
            raise InputError(
                'messages should be a list such as [{"role": "user", "content": "Hi"}]'
            )
        checked = []
        for number, message in enumerate(messages, start=1):
            try:
                checked.append(_checked(message))
                frames += [
                    _picture(part["image"]) for part in checked[-1]["content"] if "image" in part
                ]
            except InputError as error:
                raise InputError(f"message {number}: {error}") from None
            if frames and vision is None:
                raise InputError(f"message {number} has an image, and this model reads only text")
        grids = tuple(vision.token_grid(*frame.shape[:2]) for frame in frames) if vision else ()
        parts = chat.render(self._spec, self._vocabulary, checked, **options)
        parts = chat.expand_images(self._spec, self._vocabulary, parts, list(map(math.prod, grids)))
        ids = np.array(chat.encode(self._vocabulary, parts))
        padding = 0, -len(ids) % _LENGTH_STEP
        images = jnp.concatenate([_encode(policy, f) for f in frames], axis=1) if frames else None
        padded = np.pad(ids, padding, constant_values=self._vocabulary.stop_id)
        return _Conversation(padded, len(ids), images), grids


def _checked(message: Any) -> dict[str, Any]:
    """Returns a message as a list of parts that hold only a text or only an image."""
    roles = "system", "user", "assistant", "tool"
    is_message = isinstance(message, Mapping) and message.get("role") in roles
    if not is_message or not isinstance(message.get("content"), str | list | tuple):
        raise InputError("it needs a 'role', such as 'user', and a 'content' of text or of parts")
    parts = []
    for part in chat.parts_of(message):
        kind = part.get("type") if isinstance(part, Mapping) else None
        if kind == "image":
            image = part.get("image")
            parts.append({"type": kind, "image": part.get("path") if image is None else image})
        elif kind == "text" and isinstance(part.get("text"), str):
            parts.append({"type": kind, "text": part["text"].encode(errors="replace").decode()})
        else:
            raise InputError("a part needs the type 'text' and a 'text', or 'image' and an 'image'")
    return {**message, "content": parts}


def _picture(image: Any) -> UInt8[np.ndarray, "height width 3"]:
    if isinstance(image, str | os.PathLike):
        image = read_picture(Path(image), _FORMATS)
    elif getattr(image, "dtype", None) == np.uint8 and np.shape(image)[2:] in ((3,), (4,)):
        image = Image.fromarray(np.asarray(image))
    if not isinstance(image, Image.Image):
        raise InputError("an 'image' is a PIL image, [height, width, 3] bytes, or a file's path")
    if not 0 < min(image.size) <= max(image.size) <= _MAX_SIDE:
        raise InputError(f"an image's sides must be 1 to {_MAX_SIDE} pixels")
    check_size(*image.size)
    try:
        return np.asarray(as_shown(image))
    except (OSError, AssertionError) as error:  # Pillow asserts that its file is still open.
        raise InputError(
            f"cannot read an image: {first_line(error) or 'its file is closed'}"
        ) from None


@partial(ModelProgram, decodes=True, static_argnames=("params", "grids", "mesh"))
def _generate(
    policy: Policy,
    conversation: _Conversation,
    seeds: Array,
    greedy: Array,
    params: SamplingParams,
    grids: tuple[tuple[int, int], ...],
    mesh: Mesh,
) -> Reply:
    """Decodes as a rollout does. The first token is the prefix, and each shard has a like row."""
    (ids, length, images), rows = conversation, batch_shards(mesh)
    context = Context.after(policy, ids[:1], rows, len(ids) + params.max_tokens, mesh)
    prompt = jnp.tile(ids[1:], (rows, 1)), jnp.full(rows, length - 1)
    images = None if images is None else images.repeat(rows, axis=0)
    context, hidden = prefill(policy, context, *prompt, images, grids)
    keys = jax.vmap(episode_key)(jnp.tile(seeds, (rows, 1)))
    request = Request(jnp.full(rows, params.max_tokens), keys, jnp.int32(0), greedy)
    return decode(policy, params, context, hidden, request)[1]


@jax.jit
def _encode(
    policy: Policy, frame: UInt8[Array, "height width 3"]
) -> Float[Array, "1 token feature"]:
    return policy.encode(frame[None])


@partial(jax.jit, static_argnums=3)
def _logprobs(
    policy: Policy,
    ids: Int[Array, " token"],
    images: Float[Array, "1 image_token feature"] | None,
    grids: tuple[tuple[int, int], ...],
) -> Float[Array, " token-1"]:
    positions, _ = rope_positions(policy.config, ids[None], grids, 0)
    embedded = policy.embed(ids[None], images)
    hidden = policy.decoder(embedded, positions)[0][0]

    def logprob(inputs: tuple[Array, Array]) -> Array:
        return jax.nn.log_softmax(policy.logits(inputs[0]))[inputs[1]]

    chunk = min(max(LOGITS_PER_CHUNK // policy.config.decoder.vocab_size, 1), len(ids) - 1)
    return jax.lax.map(logprob, (hidden[:-1], ids[1:]), batch_size=chunk)

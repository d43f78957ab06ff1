"""A cold start's examples from a chat file, in the tokens that a rollout would show."""

import hashlib
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int, UInt8

from vagen_jax.collectors.collector import Job
from vagen_jax.errors import InputError
from vagen_jax.models.parameters import Weights, with_weights
from vagen_jax.models.sharding import weight_shardings
from vagen_jax.rollout.dialogue import Dialogue
from vagen_jax.rollout.sampling.keys import Phase
from vagen_jax.rollout.text import chat
from vagen_jax.runtime import hosts
from vagen_jax.training.cold_start.chat_file import decode, read_chats
from vagen_jax.training.cold_start.chat_messages import Picture
from vagen_jax.training.cold_start.chat_records import MAX_CHAT_TOKENS, Chat
from vagen_jax.training.learner.optimiser import Learner, StepSize, Update, apply_gradients
from vagen_jax.training.learner.passes import Passes
from vagen_jax.training.learner.scoring import surprise


class Lesson(NamedTuple):
    ids: Int[np.ndarray, " slot"]
    taught: Int[np.ndarray, " token"]  # Slots.
    pictures: list[Picture]
    longest_reply: int


class _Batches(NamedTuple):
    ids: Int[Any, "microbatch row slot"]
    taught: Int[Any, "microbatch row token"]
    frames: UInt8[Any, "microbatch row frame height width 3"] | None


class ChatLessons:
    """Reads and checks the whole file, so that no line can fail in mid-run."""

    def __init__(self, job: Job, path: Path) -> None:
        self._job, prefix = job, job.dialogue.prefix
        self.lessons = [_checked_lesson(job.dialogue, each) for each in read_chats(path)]
        if not self.lessons:
            raise InputError(f"{path} holds no conversation")
        with path.open("rb") as stream:
            self.digest = hashlib.file_digest(stream, "sha256").hexdigest()
        is_shared = all(np.array_equal(each.ids[: len(prefix)], prefix) for each in self.lessons)
        self._prefix = prefix if is_shared else None
        # Every batch is padded to the file's longest, so that one program is compiled.
        sizes = [(len(each.ids), len(each.taught), len(each.pictures)) for each in self.lessons]
        self._most = np.max(sizes, axis=0)

    def warning(self) -> str | None:
        budget = self._job.config.rollout.max_reply_tokens
        if (longest := max(each.longest_reply for each in self.lessons)) <= budget:
            return None
        return (
            f"cold_start.data has replies of up to {longest} tokens, and RL will cut replies off "
            f"at rollout.max_reply_tokens={budget}"
        )

    def teach(self, learner: Learner, step: int, size: StepSize) -> tuple[Learner, Array]:
        """Uses up `learner`. The loss is the mean cross-entropy of the batch's taught tokens."""
        passes = self._job.passes
        batches = hosts.put(self._batches(self.chosen(step)), passes.sharding)
        update, loss = _update(passes, *learner.parted(), batches, self._prefix, size)
        return learner.after(update), loss

    def chosen(self, step: int) -> list[int]:
        """Each pass over the file has an order of its own."""
        config, count = self._job.config, len(self.lessons)
        size = config.cold_start.batch_size
        epochs, places = np.divmod((step - 1) * size + np.arange(size), count)
        orders = {
            epoch: np.random.default_rng([config.seed, Phase.COLD_START, epoch]).permutation(count)
            for epoch in set(epochs.tolist())
        }
        return [int(orders[epoch][place]) for epoch, place in zip(epochs, places, strict=True)]

    def _batches(self, chosen: list[int]) -> _Batches:
        job, (slots, tokens, pictures) = self._job, self._most
        skipped = 0 if self._prefix is None else len(self._prefix)
        shape, frame_shape = job.passes.layout(len(chosen)), job.dialogue.frame_shape or (0, 0)
        ids, taught = (np.zeros((*shape, width), np.int32) for width in (slots - skipped, tokens))
        frames = np.zeros((*shape, pictures, *frame_shape, 3), np.uint8)
        for at, index in zip(np.ndindex(shape), chosen, strict=False):
            lesson = self.lessons[index]
            ids[at][: len(lesson.ids) - skipped] = lesson.ids[skipped:]
            taught[at][: len(lesson.taught)] = lesson.taught - skipped
            for place, picture in enumerate(
                () if job.config.control.blank_frames else lesson.pictures
            ):
                frames[at][place] = decode(picture, frame_shape)
        return _Batches(ids, taught, frames if pictures else None)


def _checked_lesson(dialogue: Dialogue, source: Chat) -> Lesson:
    limit = min(dialogue.config.max_context_tokens or MAX_CHAT_TOKENS, MAX_CHAT_TOKENS)
    images = sum(not isinstance(part, str) for each in source.messages for part in each.parts)
    try:
        if images and not dialogue.frame_grids:
            raise InputError("the conversation has an image, and the environment shows only text")
        # A short line can mark more images than there is memory for their tokens.
        if (tokens := images * dialogue.frame_tokens) > limit:
            raise InputError(f"its {images} images take {tokens} tokens, and the limit is {limit}")
        lesson = _lesson(dialogue, source)
        _check(dialogue, lesson, limit)
    except InputError as error:
        raise InputError(f"{source.where}: {error}") from None
    return lesson


def _lesson(dialogue: Dialogue, source: Chat) -> Lesson:
    segments, vocabulary = dialogue.segments, dialogue.vocabulary
    system = dialogue.system_prompt if source.system is None else source.system
    lead: chat.Passage = (*segments.before_system, system, *segments.system_to_user)
    ids: list[int] = []
    taught, pictures, longest = [], [], 0
    for user, reply in zip(source.messages[::2], source.messages[1::2], strict=True):
        shown = chain.from_iterable(
            (part,) if isinstance(part, str) else dialogue.frame_passage for part in user.parts
        )
        ids += chat.encode(vocabulary, (*lead, *shown, *segments.user_to_assistant))
        text, indent, thought = "".join(map(str, reply.parts)), dialogue.reply_indent, list[int]()
        if (channel := dialogue.channel) is not None:
            (thought, text), indent = channel.encode_thought(text), channel.gap
        said = [*thought, *vocabulary.encode(indent + text), vocabulary.stop_id]
        if reply.is_taught:
            # A reply that comes without a thought should not teach the model to stop thinking.
            taught += list(range(len(ids) + (len(thought) == 1), len(ids) + len(said)))
            longest = max(longest, len(said))
        ids += said
        lead = segments.assistant_to_user[1:]
        pictures += [part for part in user.parts if not isinstance(part, str)]
    return Lesson(np.array(ids, np.int32), np.array(taught, np.int32), pictures, longest)


def _check(dialogue: Dialogue, lesson: Lesson, limit: int) -> None:
    if len(lesson.ids) > limit:
        raise InputError(f"the conversation has {len(lesson.ids)} tokens, and the limit is {limit}")
    dialogue.model_config.decoder.check_length(len(lesson.ids))
    if dialogue.vocabulary.banned[lesson.ids[lesson.taught]].any():
        raise InputError("a reply holds a token that the policy may never write")
    for picture in lesson.pictures:
        decode(picture, dialogue.frame_shape or (0, 0))


@partial(jax.jit, static_argnums=0, donate_argnums=1)
def _update(
    passes: Passes,
    own: Update,
    rest: Learner,
    batches: _Batches,
    prefix: Int[Any, " prefix"] | None,
    size: StepSize,
) -> tuple[Update, Float[Array, ""]]:
    learner, tokens = rest.after(own), (batches.taught > 0).sum()
    shardings = weight_shardings(learner.weights, learner.policy.config, passes.mesh)

    def loss(weights: Weights, batch: _Batches) -> Float[Array, ""]:
        policy, images = with_weights(learner.policy, weights), None
        if batch.frames is not None:
            encoded = policy.encode(jax.lax.collapse(batch.frames, 0, 2))
            images = encoded.reshape(len(batch.ids), -1, encoded.shape[-1])
        return surprise(policy, passes.dialogue, batch.ids, batch.taught, images, prefix) / tokens

    def accumulate(total: Weights, batch: _Batches) -> tuple[Weights, Array]:
        share, gradients = jax.value_and_grad(loss)(learner.weights, batch)
        return jax.lax.with_sharding_constraint(optax.tree.add(total, gradients), shardings), share

    gradients, shares = jax.lax.scan(accumulate, optax.tree.zeros_like(learner.weights), batches)
    return apply_gradients(learner, gradients, size, passes.mesh)[0], jnp.sum(shares)

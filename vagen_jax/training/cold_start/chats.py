"""A cold start's data from a chat file, in the tokens that a rollout would show."""

import hashlib
import os
from array import array
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

import numpy as np

from vagen_jax.config.schema import Config
from vagen_jax.errors import InputError
from vagen_jax.models.layers.vision.packs import Picture
from vagen_jax.rollout.dialogue import Dialogue
from vagen_jax.rollout.formats import format_named
from vagen_jax.rollout.replies.reading import read_reply
from vagen_jax.rollout.sampling.keys import Phase
from vagen_jax.rollout.trajectory import Layout, picture_array
from vagen_jax.runtime.progress import say
from vagen_jax.training.cold_start.chat_file import decode, read_chats
from vagen_jax.training.cold_start.chat_records import MAX_CHAT_TOKENS, Chat
from vagen_jax.training.learner.data import Bounds, Example, TrainingData
from vagen_jax.training.learner.microbatch import Microbatch
from vagen_jax.training.learner.passes import Learner


class ChatDataset:
    """The examples of a chat file. All are read and checked at once, so none fails in mid-run."""

    def __init__(self, config: Config, dialogue: Dialogue, path: Path) -> None:
        self._config, self._dialogue = config, dialogue
        self._longest_reply = 0
        self.examples = list(map(self._checked_example, read_chats(path)))
        if not self.examples:
            raise InputError(f"{path} holds no conversation")
        with path.open("rb") as stream:
            self.digest = hashlib.file_digest(stream, "sha256").hexdigest()
        heads = (list(example.ids[: len(dialogue.prefix)]) for example in self.examples)
        prefix = os.path.commonprefix([dialogue.prefix.tolist(), *heads])
        # Those of the whole file, so that one program is compiled.
        most = max(len(example.frames) for example in self.examples) or None
        self._bounds = Bounds.of(self.examples, len(prefix))._replace(pictures=most)

    def warning(self) -> str | None:
        """Warns if the file has longer replies than RL allows."""
        if self._longest_reply <= (budget := self._config.rollout.max_reply_tokens):
            return None
        return (
            f"cold_start.data has replies of up to {self._longest_reply} tokens, and RL will cut "
            f"replies off at rollout.max_reply_tokens={budget}"
        )

    def minibatch(self, learner: Learner, step: int) -> list[Microbatch]:
        """Returns a step's examples, packed."""
        dialogue, chosen = self._dialogue, [self.examples[index] for index in self.chosen(step)]
        numbered = [example._replace(frames=range(len(example.frames))) for example in chosen]
        layout, frames = Layout(self._bounds.slots), None
        if room := self._bounds.pictures:
            pictures = [[_picture(dialogue, each) for each in own.frames] for own in chosen]
            layout = replace(layout, pack=dialogue.pack_shape(chain(*pictures)))
            frames = picture_array(pictures, room)
        data = TrainingData.of_examples(numbered, self._bounds, layout, frames)
        return learner.microbatches(data)

    def chosen(self, step: int) -> list[int]:
        """Returns the indices of a step's examples. Each epoch has an order of its own."""
        seed, size = self._config.seed, self._config.cold_start.batch_size
        count = len(self.examples)
        epochs, places = np.divmod((step - 1) * size + np.arange(size), count)
        orders = {
            epoch: np.random.default_rng([seed, Phase.COLD_START, epoch]).permutation(count)
            for epoch in set(epochs.tolist())
        }
        return [int(orders[epoch][place]) for epoch, place in zip(epochs, places, strict=True)]

    def _checked_example(self, chat: Chat) -> Example:
        """Encodes a chat, or raises an error that names its line."""
        try:
            example, longest_reply = _encode(self._dialogue, chat)
        except InputError as error:
            raise InputError(f"{chat.where}: {error}") from None
        self._longest_reply = max(self._longest_reply, longest_reply)
        return example


def with_format_of_chats(config: Config) -> Config:
    """Returns the config with its recipe's earlier reply format, if its chat file needs that."""
    earlier, start = config.with_defaults_of_version_1().env.prompt_format, config.cold_start
    if start.data is None or start.run is not None or earlier == config.env.prompt_format:
        return config
    for chat in islice(read_chats(Path(start.data)), 1):
        reply = "".join(map(str, chat.messages[-1].parts)).encode()
        fits_earlier = read_reply(format_named(earlier), reply)
        if fits_earlier and not read_reply(format_named(config.env.prompt_format), reply):
            say(f"note: env.prompt_format is {earlier}, as in cold_start.data")
            return config.changed(env={"prompt_format": earlier})
    return config


def _picture(dialogue: Dialogue, source: bytes | Path) -> Picture:
    """Reads a picture at the size that a rollout would show it."""
    assert dialogue.image_processor is not None
    shape = None if dialogue.image_processor.keeps_shapes else dialogue.frame_shape
    return dialogue.image_processor(decode(source, shape))[1]


def _encode(dialogue: Dialogue, chat: Chat) -> tuple[Example, int]:
    """Returns a chat's example, and the length of the longest reply that it teaches."""
    markup, vocabulary = dialogue.markup, dialogue.vocabulary
    limit = min(dialogue.config.max_context_tokens or MAX_CHAT_TOKENS, MAX_CHAT_TOKENS)
    pictures = [part for each in chat.messages for part in each.parts if not isinstance(part, str)]
    if pictures and dialogue.image_processor is None:
        raise InputError("the conversation has an image, and the environment shows only text")
    # A short line can mark more images than there is memory for their tokens.
    counts = {each: _picture(dialogue, each).tokens for each in set(pictures)}
    if (tokens := sum(counts[each] for each in pictures)) > limit:
        raise InputError(
            f"its {len(pictures)} images take {tokens} tokens, and the limit is {limit}"
        )

    parts = markup.opening(dialogue.system_prompt if chat.system is None else chat.system)
    ids, taught, longest = list[int](), list[int](), 0
    for user, reply in zip(chat.messages[::2], chat.messages[1::2], strict=True):
        for part in markup.trimmed(user.parts):
            parts += [part] if isinstance(part, str) else dialogue.image_parts(counts[part])
        ids += dialogue.encode([*parts, *markup.user_to_assistant])
        text, indent, thought = "".join(map(str, reply.parts)), dialogue.reply_indent, list[int]()
        if (channel := dialogue.channel) is not None:
            (thought, text), indent = channel.encode_thought(text), channel.gap
        said = [*thought, *vocabulary.encode(indent + text), vocabulary.stop_id]
        if reply.is_taught:
            # A reply that comes without a thought should not teach the model to stop thinking.
            taught += range(len(ids) + (len(thought) == 1), len(ids) + len(said))
            longest = max(longest, len(said))
        ids += said
        parts = [*markup.assistant_to_user[1:]]

    if len(ids) > limit:
        raise InputError(f"the conversation has {len(ids)} tokens, and the limit is {limit}")
    dialogue.model_config.decoder.check_length(len(ids))
    if vocabulary.banned[[ids[index] for index in taught]].any():
        raise InputError("a reply holds a token that the policy may never write")
    # Lists of ints would take far more memory.
    return Example(array("i", ids), array("i", taught), pictures), longest

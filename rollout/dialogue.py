"""Translates between the policy's tokens and the texts of a conversation."""

import hashlib
import itertools
import json
import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from vagen_jax.envs_jax.game import Game
from vagen_jax.errors import InputError
from vagen_jax.models.layers.vision.packs import ImageProcessor, PackShape, Picture
from vagen_jax.models.loading.spec import ModelSpec
from vagen_jax.rollout.formats import ActionGrammar, Content, format_named
from vagen_jax.rollout.host.protocol import IMAGE
from vagen_jax.rollout.record.history import View
from vagen_jax.rollout.replies.grammar import TokenGrammar
from vagen_jax.rollout.replies.reading import ParsedReply, read_reply
from vagen_jax.rollout.sampling.decoding import SamplingParams
from vagen_jax.rollout.sampling.distribution import Distribution
from vagen_jax.rollout.settings import HarnessConfig, RolloutConfig
from vagen_jax.rollout.text import chat
from vagen_jax.rollout.text.reserved import check_format_is_writable
from vagen_jax.rollout.text.thinking import ThinkingChannel
from vagen_jax.rollout.text.vocabulary import Vocabulary
from vagen_jax.rollout.trajectory import Trajectory

Part = str | int | list[int]
"""A piece of a message: text, a control token, or sampled ids, which are never encoded again."""


class EpisodeSizes(NamedTuple):
    """The size of an episode that plays every turn, for estimates of memory and time."""

    rows: int
    row_turns: int  # Those that one row shows.
    row_tokens: int  # After the prefix.
    first_observation: int  # In tokens, with its markup,
    observation: int  # as is any later one.


class Dialogue:
    """A run's tokenizer, chat template and reply format.

    Reward functions and metrics are given one, to turn a trajectory's tokens into text:

        def mentions_box(trajectory, dialogue):
            return "box" in dialogue.reply_text(trajectory, episode=0, turn=0)

    Dialogues that are built from equal settings are equal, and so share their compiled programs.
    So one must not be changed once it is built: a program compiled for its twin would be reused.
    """

    system_prompt: str
    prefix: Int[np.ndarray, " prefix"]  # The tokens of that, or the first of them.
    context_tokens: int
    sizes: EpisodeSizes
    summary_tokens: int = 0

    def __init__(
        self,
        model: ModelSpec,
        config: RolloutConfig,
        harness: HarnessConfig,
        format_name: str | None,
        actions: ActionGrammar | None,
        frame_shape: tuple[int, int] | None,
        blank_frames: bool,
        env: Game | None,
        max_pixels: int | None = None,
    ) -> None:
        """Cuts the chat template into its parts, and builds the grammar of replies.

        Args:
            actions: How a reply lists its actions. Without it, an answer is any text.
            frame_shape: The size of a usual picture.
            max_pixels: With it, other pictures keep their own shape, up to so many pixels.
            env: The game whose states a judge can check descriptions against.
        """
        self.config, self.harness, self.env = config, harness, env
        self.frame_shape, self.blank_frames = frame_shape, blank_frames
        self.vocabulary = Vocabulary(model.tokenizer, model.config.decoder.vocab_size)
        self.model_config, self.image_token_id = model.config, model.config.image_token_id
        self.frame_grids = _frame_grids(model, frame_shape)
        if (
            blank_frames
            and not self.frame_grids
            and (env or not (max_pixels and model.config.vision))
        ):
            raise InputError("control.blank_frames hides nothing when env.render_mode is text")
        self.frame_tokens = sum(map(math.prod, self.frame_grids))
        self.model, self.image_processor = model, None
        if (vision := model.config.vision) and (frame_shape or max_pixels):
            self.image_processor = ImageProcessor(vision, frame_shape, max_pixels, blank_frames)

        thinks = chat.thinks(model, config)
        self.markup = chat.split_chat_template(model, self.vocabulary, thinks)
        self.reply_indent, self.actions = self.markup.reply_indent, actions
        # With a thinking channel, the format is that of what follows the thought.
        self.format_name, self.format, self.channel = format_name, format_named(format_name), None
        if thinks:
            asked = self.format if format_name else None
            self.channel = ThinkingChannel(self.vocabulary, self.markup.after_thought, asked)
            self.format = self.format.after_thought()
        if format_name is not None:
            check_format_is_writable(format_name, model.tokenizer, thinks)
        self.frame_parts = self.image_parts(self.frame_tokens) if self.frame_tokens else ()
        grammar = self._grammar()
        self.distribution = Distribution(
            self.vocabulary.banned,
            config.temperature,
            grammar if config.has_grammar else None,
            self.channel.rules(config, grammar.shortest_reply) if self.channel else None,
            built_from=(_digest(model), self.markup, config, format_name, actions),
        )

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and other._settings() == self._settings()

    def __hash__(self) -> int:
        return hash(self._settings())

    @property
    def sections(self) -> list[str | None]:
        """The name of each part of a reply, or None between sections. A thought counts as one."""
        own = [segment.section for segment in self.format.segments()]
        return ["think", *own] if self.channel else own

    def first_views(self) -> Sequence[View]:
        """Returns what each environment shows as an episode begins."""
        raise NotImplementedError

    def sampling(self, top_p: float, is_summary: bool) -> SamplingParams:
        """Returns how a reply, or a summary, is sampled."""
        budget = self.config.max_reply_tokens
        params = SamplingParams(self.distribution, self.vocabulary.stop_id, budget, top_p)
        if not is_summary:
            return params
        return replace(params, max_tokens=self.summary_tokens, is_summary=True, first_draw=budget)

    def encode(self, parts: Iterable[Part]) -> list[int]:
        """Tokenises a conversation. Neighbouring texts merge as they would in the whole text."""
        ids = list[int]()
        for is_sampled, run in itertools.groupby(parts, lambda part: isinstance(part, list)):
            own: Any = list(run)
            ids += itertools.chain(*own) if is_sampled else chat.encode(self.vocabulary, own)
        return ids

    def image_parts(self, tokens: int) -> chat.PromptParts:
        """Returns a picture of so many tokens in the template's markup."""
        return chat.expand_images(self.model, self.vocabulary, self.markup.image, [tokens])

    def pack_shape(self, pictures: Iterable[Picture]) -> PackShape | None:
        """Returns the shape of a pack that holds any of these, or None if none can be shown."""
        most = max((each.tokens for each in pictures), default=0)
        return self.image_processor.pack_shape(most) if self.image_processor else None

    def with_images(self, text: str, counts: Sequence[int] = ()) -> list[Part]:
        """Puts so many image tokens, or a usual frame's, in place of each `IMAGE`."""
        images = map(self.image_parts, counts) if counts else itertools.repeat(self.frame_parts)
        first, *rest = text.split(IMAGE)
        pieces: list[str | chat.PromptParts] = [first]
        for piece in rest:
            pieces += [next(images), piece]
        parts = list[Part]()
        for part in self.markup.trimmed(pieces):
            parts += [part] if isinstance(part, str) else part
        return parts

    def shortened(self, text: str, max_tokens: int | None) -> str:
        """Cuts the text that is past `max_tokens`, and keeps every `IMAGE`."""
        if max_tokens is None:
            return text
        pieces = []
        for piece in text.split(IMAGE):
            ids = self.vocabulary.encode(piece)
            pieces.append(self.vocabulary.text_of(ids[:max_tokens]) if ids[max_tokens:] else piece)
            max_tokens = max(max_tokens - len(ids), 0)
        return IMAGE.join(pieces)

    def read(self, ids: Sequence[int]) -> ParsedReply | None:
        """Finds a reply's sections, or returns None if it does not follow the format."""
        if self.channel is None:
            return read_reply(self.format, self.vocabulary.bytes_of(ids))
        if (parts := self.channel.split(ids)) is None:
            return None
        reading = read_reply(self.format, b"".join(parts), start=len(parts[0]))
        return reading and reading._replace(segment_ends=[len(parts[0]), *reading.segment_ends])

    def for_environment(self, ids: Sequence[int]) -> str:
        """Returns the text that an environment is given, without a thought or a leading indent."""
        if self.channel is not None:
            return self.channel.for_environment(ids)
        return self.vocabulary.text_of(ids).removeprefix(self.reply_indent)

    def reply_text(self, trajectory: Trajectory, episode: int, turn: int) -> str:
        """Returns a turn's reply as text, without its stop token."""
        return self.vocabulary.text_of(trajectory.reply_ids(episode, turn))

    def summary_text(self, trajectory: Trajectory, episode: int, turn: int) -> str | None:
        """Returns the summary that was written just before this turn, if there is one."""
        summary = trajectory.summary
        if summary is None or not (length := summary.length[episode, turn]):
            return None
        return self.vocabulary.text_of(summary.ids[episode, turn, :length].tolist())

    def _settings(self) -> Hashable:
        """Returns all that a compiled program can depend on."""
        pictures = self.frame_shape, self.blank_frames
        return self.distribution, self.harness, self.env, pictures, self.summary_tokens

    def _grammar(self) -> TokenGrammar:
        segments, indent = self.format.segments(), self.reply_indent
        if self.channel is not None:  # It goes straight on, or it would think outside the block.
            segments, indent = self.format.without_free_text().segments(), self.channel.gap
        if self.actions is None:
            segments = [
                replace(each, content=Content.TEXT) if each.content is Content.ACTIONS else each
                for each in segments
            ]
        may_merge = self.config.merged_tags
        grammar = TokenGrammar(segments, self.actions, self.vocabulary, indent, may_merge)
        if (budget := self.config.max_reply_tokens) < grammar.shortest_reply:
            raise InputError(
                f"rollout.max_reply_tokens={budget} is too small: the shortest valid "
                f"'{self.format_name}' reply takes {grammar.shortest_reply} tokens"
            )
        return grammar


def _digest(model: ModelSpec) -> bytes:
    """Hashes a model's config, its image settings and its tokenizer."""
    text = json.dumps([model.config_json, model.image_json], sort_keys=True)
    text += model.tokenizer.backend_tokenizer.to_str()
    return hashlib.sha256(text.encode()).digest()


def _frame_grids(model: ModelSpec, shape: tuple[int, int] | None) -> list[tuple[int, int]]:
    """Returns a frame's rows and columns of tokens, in a list that is empty without frames."""
    if shape is None:
        return []
    if model.config.vision is None:
        raise InputError(
            f"a {model.config.family} model reads only text, and env.render_mode is vision; set "
            "env.render_mode=text, or name a vision-language model"
        )
    return [model.config.vision.token_grid(*shape)]

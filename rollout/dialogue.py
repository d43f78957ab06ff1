"""A tokenizer, a chat template and a reply format, and how episodes lie in rows of tokens."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, UInt8

from vagen_jax.envs_jax.game import Game
from vagen_jax.errors import InputError
from vagen_jax.models.loading.spec import ModelSpec
from vagen_jax.rollout.formats import ActionGrammar, Content, format_named
from vagen_jax.rollout.replies.grammar import TokenGrammar
from vagen_jax.rollout.replies.reading import Reading, read_reply
from vagen_jax.rollout.sampling.distribution import Distribution
from vagen_jax.rollout.settings import RolloutConfig
from vagen_jax.rollout.text import chat
from vagen_jax.rollout.text.reserved import check_format_is_writable
from vagen_jax.rollout.text.thinking import ThinkingChannel
from vagen_jax.rollout.text.vocabulary import Vocabulary
from vagen_jax.rollout.trajectory import Trajectory

Frames = Float[Array, "episode frame image_token feature"]


class Extent(NamedTuple):
    """The part of a trajectory's rows that a pass computes."""

    rows: int
    slots: int


class Dialogue(ABC):
    """An episode is one or more rows of tokens, which each follow a prefix that all share.

    Methods that take `turns` concern episodes which `covers` admits for that many.
    """

    env: Game | None  # The game whose boards a judge can check descriptions against.
    system_prompt: str
    prefix: Int[np.ndarray, " prefix"]  # The tokens of that, or the first of them.
    context_tokens: int
    summary_tokens: int

    def __init__(
        self,
        model: ModelSpec,
        config: RolloutConfig,
        format_name: str | None,
        actions: ActionGrammar | None,
        frame_shape: tuple[int, int] | None,
        blank_frames: bool,
    ) -> None:
        """Without `actions`, an answer is any text. Without `frame_shape`, there are no images."""
        self.config, self.frame_shape, self.blank_frames = config, frame_shape, blank_frames
        self.vocabulary = Vocabulary(model.tokenizer, model.config.decoder.vocab_size)
        self.model_config, self.image_token_id = model.config, model.config.image_token_id
        self.frame_grids = _frame_grids(model, frame_shape)
        if blank_frames and not self.frame_grids:
            raise InputError("control.blank_frames hides nothing when env.render_mode is text")
        self.frame_tokens = sum(map(math.prod, self.frame_grids))

        thinks = chat.thinks(model, config)
        self.segments = chat.cut_template(model, self.vocabulary, thinks)
        self.reply_indent, self.actions = self.segments.reply_indent, actions
        # With a thinking channel, the format is that of what follows the thought.
        self.format_name, self.format, self.channel = format_name, format_named(format_name), None
        if thinks:
            asked = self.format if format_name else None
            self.channel = ThinkingChannel(self.vocabulary, self.segments.after_thought, asked)
            self.format = self.format.after_thought()
        if format_name is not None:
            check_format_is_writable(format_name, model.tokenizer, thinks)
        counts = list(map(math.prod, self.frame_grids))
        self.frame_passage = chat.expand_images(
            model, self.vocabulary, self.segments.image * len(counts), counts
        )
        grammar = self._grammar()
        self.distribution = Distribution(
            self.vocabulary.banned,
            config.temperature,
            grammar if config.has_grammar else None,
            self.channel.rules(config, grammar.shortest_reply) if self.channel else None,
        )

    @property
    def sections(self) -> list[str | None]:
        """That of each of a reply's stretches. A thought counts as one."""
        own = [stretch.section for stretch in self.format.stretches()]
        return ["think", *own] if self.channel else own

    @abstractmethod
    def prefix_of(self, trajectory: Trajectory) -> Int[ArrayLike, " prefix"]:
        """The trajectory may have further leading axes."""

    @abstractmethod
    def row_width(self, trajectory: Trajectory) -> int: ...

    @abstractmethod
    def covers(self, trajectory: Trajectory, turns: int) -> Bool[Array, ""]:
        """Whether a pass that is compiled for so many turns holds all these episodes."""

    @abstractmethod
    def extent(self, trajectory: Trajectory, turns: int) -> Extent: ...

    @abstractmethod
    def pixels(
        self, trajectory: Trajectory, turns: int
    ) -> UInt8[Array, "episode frame height width 3"] | None: ...

    @abstractmethod
    def images_of_rows(
        self, frames: Frames, trajectory: Trajectory, turns: int
    ) -> Float[Array, "episode*row image_token feature"]: ...

    @abstractmethod
    def stretch_ends(self, trajectory: Trajectory) -> Int[Array, "episode turn stretch"]:
        """In bytes, each with its tag. Negative for a reply whose sections are unknown."""

    @abstractmethod
    def frames_read(self, trajectory: Trajectory) -> int:
        """By a pass over a trajectory in host memory."""

    def read(self, ids: Sequence[int]) -> Reading | None:
        """A reply's sections, on the host."""
        if self.channel is None:
            return read_reply(self.format, self.vocabulary.bytes_of(ids))
        if (parts := self.channel.split(ids)) is None:
            return None
        reading = read_reply(self.format, b"".join(parts), start=len(parts[0]))
        return reading and reading._replace(stretch_ends=[len(parts[0]), *reading.stretch_ends])

    def for_environment(self, ids: Sequence[int]) -> str:
        """A chat template may leave the space after "Assistant:" to the model."""
        if self.channel is not None:
            return self.channel.for_environment(ids)
        return self.vocabulary.text_of(ids).removeprefix(self.reply_indent)

    def reply_text(self, trajectory: Trajectory, episode: int, turn: int) -> str:
        return self.vocabulary.text_of(trajectory.reply_ids(episode, turn))

    def summary_text(self, trajectory: Trajectory, episode: int, turn: int) -> str | None:
        """Of the summary that was written just before this turn, if any."""
        summary = trajectory.summary
        if summary is None or not (length := summary.length[episode, turn]):
            return None
        return self.vocabulary.text_of(summary.ids[episode, turn, :length].tolist())

    def _grammar(self) -> TokenGrammar:
        stretches, indent = self.format.stretches(), self.reply_indent
        if self.channel is not None:  # It goes straight on, or it would think outside the block.
            stretches, indent = self.format.without_free_text().stretches(), self.channel.gap
        if self.actions is None:
            stretches = [
                replace(each, content=Content.TEXT) if each.content is Content.ACTIONS else each
                for each in stretches
            ]
        may_merge = self.config.merged_tags
        grammar = TokenGrammar(stretches, self.actions, self.vocabulary, indent, may_merge)
        if (budget := self.config.max_reply_tokens) < grammar.shortest_reply:
            raise InputError(
                f"rollout.max_reply_tokens={budget} is too small: the shortest valid "
                f"'{self.format_name}' reply takes {grammar.shortest_reply} tokens"
            )
        return grammar


def frames_of_rows(
    frames: Frames, chosen: Int[Array, "episode row place"]
) -> Float[Array, "episode*row image_token feature"]:
    """Places after a row's last image are never read, so they may hold any number."""
    shown = jax.vmap(lambda own, at: own[at])(frames, jnp.minimum(chosen, frames.shape[1] - 1))
    return shown.reshape(math.prod(chosen.shape[:2]), -1, frames.shape[-1])


def _frame_grids(model: ModelSpec, shape: tuple[int, int] | None) -> list[tuple[int, int]]:
    """Rows and columns of tokens of a frame, if there are frames."""
    if shape is None:
        return []
    if model.config.vision is None:
        raise InputError(
            f"a {model.config.family} model reads only text, and env.render_mode is vision; set "
            "env.render_mode=text, or name a vision-language model"
        )
    return [model.config.vision.token_grid(*shape)]

"""A game, a tokenizer and a reply format, compiled at start-up into what the device needs."""

import math
from enum import IntEnum

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, UInt8

from vagen_jax.envs_jax.grid import GridEnv, State
from vagen_jax.errors import InputError
from vagen_jax.models.spec import ModelSpec
from vagen_jax.rollout import chat, prompts
from vagen_jax.rollout.automaton import ReplyAutomaton
from vagen_jax.rollout.distribution import Distribution
from vagen_jax.rollout.formats import ActionGrammar, format_named
from vagen_jax.rollout.grammar import TokenGrammar
from vagen_jax.rollout.reserved import check_format_is_writable
from vagen_jax.rollout.settings import RolloutConfig
from vagen_jax.rollout.token_template import TokenTemplate
from vagen_jax.rollout.vocabulary import Vocabulary


class Lead(IntEnum):
    """What comes before an observation."""

    SYSTEM_PROMPT = 0
    FINISHED_REPLY = 1
    CUT_OFF_REPLY = 2  # The template then supplies the stop token.


class Dialogue:
    """The `concat` harness: an episode is one growing conversation, and one row of tokens.

    Rows leave out the system prompt, `prefix`, which they all share.
    """

    def __init__(
        self, env: GridEnv, model: ModelSpec, config: RolloutConfig, blank_frames: bool = False
    ) -> None:
        self.env, self.config, self._blank_frames = env, config, blank_frames
        self.vocabulary = Vocabulary(model.tokenizer, model.config.decoder.vocab_size)
        self.model_config, self.image_token_id = model.config, model.config.image_token_id
        self.frame_grids = _frame_grids(env, model)
        if blank_frames and not self.frame_grids:
            raise InputError("control.blank_frames hides nothing when env.render_mode is text")
        self.frame_tokens = sum(map(math.prod, self.frame_grids))

        self.format = format_named(env.config.prompt_format)
        check_format_is_writable(env.config.prompt_format, model.tokenizer)
        segments = chat.cut_template(model, self.vocabulary)
        self.reply_indent = segments.reply_indent
        actions = ActionGrammar(
            env.action_names, env.config.action_sep, env.config.max_actions_per_step
        )
        self.automaton = ReplyAutomaton(self.format, actions, self.vocabulary.token_bytes)
        grammar = TokenGrammar(self.format.stretches(), actions, self.vocabulary, self.reply_indent)
        self.distribution = Distribution(
            self.vocabulary.banned, config.temperature, grammar if config.constrained else None
        )

        self.system_prompt = prompts.system_prompt(env, self.format)
        self.prefix, self._observation = self._tokenise_prompts(model, segments)
        self.turn_tokens = self._observation.width + config.max_reply_tokens
        everything = len(self.prefix) + config.max_turns * self.turn_tokens
        self.context_tokens = min(config.max_context_tokens or everything, everything)
        self.row_tokens = self.context_tokens - len(self.prefix)
        self._check_budgets(grammar.shortest_reply)

    def observe(
        self, state: State, turn: Int[Array, ""], lead: Int[Array, ""], idled: Bool[Array, ""]
    ) -> tuple[Int[Array, " width"], Int[Array, ""]]:
        """The tokens from the end of one reply to the start of the next, and their number."""
        slots = iter([turn + 1, idled, self.env.tiles(state)])
        _, *template = prompts.observation_template(self.env, self.config.max_turns)
        picks = [0 if isinstance(part, str) else next(slots) for part in template]
        flat = [jnp.ravel(pick).astype(jnp.int32) for pick in (lead, *picks, 0)]
        return self._observation.fill(jnp.concatenate(flat))

    def most_tokens(self, turns: int) -> int:
        """Of a row after so many turns. The first prompt follows no reply, so it is shorter."""
        first = self._observation.width_after([Lead.SYSTEM_PROMPT, 1, False])
        return min(turns * self.turn_tokens - self._observation.width + first, self.row_tokens)

    def frame(self, state: State) -> UInt8[Array, "height width 3"]:
        frame = self.env.draw(state)
        return jnp.zeros_like(frame) if self._blank_frames else frame

    def _tokenise_prompts(
        self, model: ModelSpec, segments: chat.ChatSegments
    ) -> tuple[Int[np.ndarray, " prefix"], TokenTemplate]:
        to_user, spaces = chat.split_trailing_spaces(segments.system_to_user)
        prefix = (*segments.before_system, self.system_prompt, *to_user)
        heading, *parts = prompts.observation_template(self.env, self.config.max_turns)
        # The first word goes with each lead, since it merges with a space that ends one.
        leads = (spaces,), segments.assistant_to_user[1:], segments.assistant_to_user
        pieces: list[list[chat.Passage]] = [[(*lead, str(heading)) for lead in leads]]
        for part in parts:
            alternatives = [(part,)] if isinstance(part, str) else part.alternatives()
            pieces += [[(text,) for text in texts] for texts in alternatives]
        images = segments.image * len(self.frame_grids)
        counts = list(map(math.prod, self.frame_grids))
        images = chat.expand_images(model, self.vocabulary, images, counts)
        pieces.append([images + segments.user_to_assistant])

        template = TokenTemplate(self.vocabulary, pieces)
        template.check_joins(prefix, [Lead.SYSTEM_PROMPT])
        template.check_joins((self.vocabulary.stop_id,), [Lead.FINISHED_REPLY])
        return np.array(chat.encode(self.vocabulary, prefix)), template

    def _check_budgets(self, shortest_reply: int) -> None:
        config = self.config
        if config.max_reply_tokens < shortest_reply:
            raise InputError(
                f"rollout.max_reply_tokens={config.max_reply_tokens} is too small: the shortest "
                f"valid '{self.env.config.prompt_format}' reply takes {shortest_reply} tokens"
            )
        if self.row_tokens < self.turn_tokens:
            raise InputError(
                f"rollout.max_context_tokens={config.max_context_tokens} is too small for one "
                f"turn, which needs {len(self.prefix) + self.turn_tokens}: {len(self.prefix)} for "
                f"the system prompt, {self._observation.width} for an observation and "
                f"{config.max_reply_tokens} for a reply"
            )


def _frame_grids(env: GridEnv, model: ModelSpec) -> list[tuple[int, int]]:
    """Rows and columns of tokens of each image in an observation."""
    if env.config.render_mode == "text":
        return []
    if model.config.vision is None:
        raise InputError(
            f"a {model.config.family} model reads only text, and env.render_mode is vision; set "
            "env.render_mode=text, or name a vision-language model"
        )
    return [model.config.vision.token_grid(*env.frame_shape)]

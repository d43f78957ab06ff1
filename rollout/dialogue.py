"""A game, a tokenizer and a reply format, compiled at start-up into what the device needs."""

import math

import jax.numpy as jnp
from jaxtyping import Array, UInt8

from vagen_jax.envs_jax.grid import GridEnv, State
from vagen_jax.errors import InputError
from vagen_jax.models.spec import ModelSpec
from vagen_jax.rollout import prompts
from vagen_jax.rollout.automaton import ReplyAutomaton
from vagen_jax.rollout.distribution import Distribution
from vagen_jax.rollout.formats import ActionGrammar, format_named
from vagen_jax.rollout.grammar import TokenGrammar
from vagen_jax.rollout.harnesses import build_harness
from vagen_jax.rollout.observations import Observations
from vagen_jax.rollout.reserved import check_format_is_writable
from vagen_jax.rollout.settings import HarnessConfig, RolloutConfig
from vagen_jax.rollout.trajectory import Trajectory
from vagen_jax.rollout.vocabulary import Vocabulary


class Dialogue:
    """An episode is one or more rows of tokens, which each follow the system prompt, `prefix`."""

    def __init__(
        self,
        env: GridEnv,
        model: ModelSpec,
        config: RolloutConfig,
        harness: HarnessConfig | None = None,
        blank_frames: bool = False,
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
        self.system_prompt = prompts.system_prompt(env, self.format)
        self.observe = Observations(
            env, model, self.vocabulary, self.system_prompt, self.frame_grids, config.max_turns
        )
        self.prefix, self.reply_indent = self.observe.prefix, self.observe.segments.reply_indent
        actions = ActionGrammar(
            env.action_names, env.config.action_sep, env.config.max_actions_per_step
        )
        self.automaton = ReplyAutomaton(self.format, actions, self.vocabulary.token_bytes)
        grammar = TokenGrammar(self.format.stretches(), actions, self.vocabulary, self.reply_indent)
        self.distribution = Distribution(
            self.vocabulary.banned, config.temperature, grammar if config.constrained else None
        )

        harness = harness or HarnessConfig()
        self.harness = build_harness(harness, self.observe, config)
        self.turn_tokens = self.harness.turn_tokens
        everything = len(self.prefix) + self.harness.row_tokens(config.max_turns)
        self.context_tokens = min(config.max_context_tokens or everything, everything)
        self.row_tokens = self.context_tokens - len(self.prefix)
        self._check_budgets(grammar.shortest_reply)
        if harness.name != "concat" and self.context_tokens < everything:
            raise InputError(
                f"rollout.max_context_tokens={self.context_tokens} is too small for the "
                f"{harness.name} harness, whose conversations can take {everything} tokens"
            )

    def most_tokens(self, turns: int) -> int:
        """Of a row after so many turns."""
        return min(self.harness.row_tokens(turns), self.row_tokens)

    def frame(self, state: State) -> UInt8[Array, "height width 3"]:
        frame = self.env.draw(state)
        return jnp.zeros_like(frame) if self._blank_frames else frame

    def reply_text(self, trajectory: Trajectory, episode: int, turn: int) -> str:
        written = self.vocabulary.bytes_of(trajectory.reply_ids(episode, turn))
        return written.decode(errors="replace")

    def summary_text(self, trajectory: Trajectory, episode: int, turn: int) -> str | None:
        """Of the summary that was written just before this turn, if any."""
        summary = trajectory.summary
        if summary is None or not (length := summary.length[episode, turn]):
            return None
        ids = summary.ids[episode, turn, :length].tolist()
        return self.vocabulary.bytes_of(ids).decode(errors="replace")

    def _check_budgets(self, shortest_reply: int) -> None:
        config = self.config
        if config.max_reply_tokens < shortest_reply:
            raise InputError(
                f"rollout.max_reply_tokens={config.max_reply_tokens} is too small: the shortest "
                f"valid '{self.env.config.prompt_format}' reply takes {shortest_reply} tokens"
            )
        first = self.observe.first_width
        if self.row_tokens < first + config.max_reply_tokens:
            raise InputError(
                f"rollout.max_context_tokens={config.max_context_tokens} is too small for one "
                f"turn, which needs {len(self.prefix) + first + config.max_reply_tokens}: "
                f"{len(self.prefix)} for the system prompt, {first} for an observation and "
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

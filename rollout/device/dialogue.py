"""The device driver's dialogue: a game's prompts and its reply parser, as tables for the device."""

from collections.abc import Hashable, Sequence

import jax.numpy as jnp
from jaxtyping import Array, UInt8

from vagen_jax.envs_jax.game import Game, State
from vagen_jax.errors import InputError
from vagen_jax.models.loading.spec import ModelSpec
from vagen_jax.rollout.device.contexts import CONTEXTS
from vagen_jax.rollout.device.observations import Observations
from vagen_jax.rollout.dialogue import Dialogue, EpisodeSizes
from vagen_jax.rollout.record.history import View, game_view
from vagen_jax.rollout.replies.automaton import ReplyAutomaton
from vagen_jax.rollout.rules import action_grammar
from vagen_jax.rollout.settings import HarnessConfig, RolloutConfig
from vagen_jax.rollout.text import prompts
from vagen_jax.rollout.text.full_prompt import Describe
from vagen_jax.rollout.trajectory import Layout


class DeviceDialogue(Dialogue):
    """A dialogue with one game. Every size is known at start-up."""

    env: Game

    def __init__(
        self,
        env: Game,
        model: ModelSpec,
        config: RolloutConfig,
        harness: HarnessConfig | None = None,
        blank_frames: bool = False,
        describe: Describe | None = None,
    ) -> None:
        """`describe` writes the descriptions in the full prompt's example."""
        game, actions, harness = env.config, action_grammar(env), harness or HarnessConfig()
        frame_shape = env.frame_shape if game.render_mode == "vision" else None
        super().__init__(
            model, config, harness, game.prompt_format, actions, frame_shape, blank_frames, env
        )
        self.system_prompt = prompts.system_prompt(env, config.prompt, describe)
        self.observe = Observations(env, self)
        self.prefix = self.observe.prefix
        thought_end = self.channel.end_id if self.channel else None
        self.automaton = ReplyAutomaton(
            self.format, actions, self.vocabulary.token_bytes, thought_end
        )

        self.contexts = CONTEXTS[harness.name](self.observe, config, harness)
        self.turn_tokens = self.contexts.turn_tokens
        self.summary_tokens = self.contexts.summary_tokens
        everything = len(self.prefix) + self.contexts.row_tokens(config.max_turns)
        self.context_tokens = min(config.max_context_tokens or everything, everything)
        self.row_tokens = self.context_tokens - len(self.prefix)
        self._check_a_turn_fits()
        if harness.name != "concat" and self.context_tokens < everything:
            raise InputError(
                f"rollout.max_context_tokens={self.context_tokens} is too small for the "
                f"{harness.name} harness, whose conversations can take {everything} tokens"
            )
        rows = self.contexts.rows(config.max_turns), self.contexts.row_turns(config.max_turns)
        self.sizes = EpisodeSizes(
            *rows, self.row_tokens, self.observe.first_width, self.observe.width
        )
        self.layout = Layout(self.row_tokens, tuple(self.frame_grids), blank_frames, env)

    def frame(self, state: State) -> UInt8[Array, "height width 3"]:
        """Draws a state as the policy is to see it."""
        frame = self.env.draw(state)
        return jnp.zeros_like(frame) if self.blank_frames else frame

    def first_views(self) -> Sequence[View]:
        return [game_view(self.env, self.env.blank_state, 0, False, self.config.prompt)]

    def _settings(self) -> Hashable:
        return super()._settings(), self.system_prompt

    def _check_a_turn_fits(self) -> None:
        config, first = self.config, self.observe.first_width
        if self.row_tokens < first + config.max_reply_tokens:
            raise InputError(
                f"rollout.max_context_tokens={config.max_context_tokens} is too small for one "
                f"turn, which needs {len(self.prefix) + first + config.max_reply_tokens}: "
                f"{len(self.prefix)} for the system prompt, {first} for an observation and "
                f"{config.max_reply_tokens} for a reply"
            )

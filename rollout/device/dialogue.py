"""A game, a tokenizer and a reply format, compiled at start-up into what the device needs."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt8

from vagen_jax.envs_jax.game import Game, State
from vagen_jax.errors import InputError
from vagen_jax.models.loading.spec import ModelSpec
from vagen_jax.rollout.device.harnesses import build_harness
from vagen_jax.rollout.device.observations import Observations
from vagen_jax.rollout.dialogue import Dialogue, Extent, Frames, frames_of_rows
from vagen_jax.rollout.replies.automaton import ReplyAutomaton
from vagen_jax.rollout.rules import action_grammar
from vagen_jax.rollout.settings import HarnessConfig, RolloutConfig
from vagen_jax.rollout.text import prompts
from vagen_jax.rollout.text.full_prompt import Describe
from vagen_jax.rollout.trajectory import Trajectory


class DeviceDialogue(Dialogue):
    """Every size is known at start-up, and the prefix is the system prompt."""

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
        game, self.env = env.config, env
        actions = action_grammar(env)
        frame_shape = env.frame_shape if game.render_mode == "vision" else None
        super().__init__(model, config, game.prompt_format, actions, frame_shape, blank_frames)
        self.system_prompt = prompts.system_prompt(env, config.prompt, describe)
        self.observe = Observations(env, self)
        self.prefix = self.observe.prefix
        thought_end = self.channel.end_id if self.channel else None
        self.automaton = ReplyAutomaton(
            self.format, actions, self.vocabulary.token_bytes, thought_end
        )

        harness = harness or HarnessConfig()
        self.harness = build_harness(harness, self.observe, config)
        self.turn_tokens = self.harness.turn_tokens
        self.summary_tokens = self.harness.summary_tokens
        everything = len(self.prefix) + self.harness.row_tokens(config.max_turns)
        self.context_tokens = min(config.max_context_tokens or everything, everything)
        self.row_tokens = self.context_tokens - len(self.prefix)
        self._check_a_turn_fits()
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
        return jnp.zeros_like(frame) if self.blank_frames else frame

    def prefix_of(self, trajectory: Trajectory) -> Int[np.ndarray, " prefix"]:
        return self.prefix

    def row_width(self, trajectory: Trajectory) -> int:
        return self.row_tokens

    def covers(self, trajectory: Trajectory, turns: int) -> Bool[Array, ""]:
        return trajectory.played.sum(axis=1).max() <= turns

    def extent(self, trajectory: Trajectory, turns: int) -> Extent:
        return Extent(self.harness.rows(turns), self.most_tokens(turns))

    def pixels(
        self, trajectory: Trajectory, turns: int
    ) -> UInt8[Array, "episode frame height width 3"] | None:
        if not self.frame_grids:
            return None
        shown = jax.tree.map(
            lambda leaf: jax.lax.collapse(leaf[:, :turns], 0, 2), trajectory.states
        )
        frames = jax.vmap(self.frame)(shown)
        return frames.reshape(-1, turns, *frames.shape[1:])

    def images_of_rows(
        self, frames: Frames, trajectory: Trajectory, turns: int
    ) -> Float[Array, "episode*row image_token feature"]:
        harness = self.harness
        if (rows := harness.rows(turns)) == 1:
            return jax.lax.collapse(frames[:, :turns], 1, 3)
        first = jnp.maximum(trajectory.turn[:, :: self.row_tokens][:, :rows] - harness.window, 0)
        return frames_of_rows(frames, first[..., None] + jnp.arange(harness.row_turns(turns)))

    def stretch_ends(self, trajectory: Trajectory) -> Int[Array, "episode turn stretch"]:
        reply = trajectory.reply
        ends = jax.vmap(jax.vmap(self.automaton.parse))(reply.ids, reply.length).stretch_ends
        return jnp.where(trajectory.format_valid[..., None], ends, -1)

    def frames_read(self, trajectory: Trajectory) -> int:
        return int(trajectory.played.sum()) * len(self.frame_grids)

    def _check_a_turn_fits(self) -> None:
        config, first = self.config, self.observe.first_width
        if self.row_tokens < first + config.max_reply_tokens:
            raise InputError(
                f"rollout.max_context_tokens={config.max_context_tokens} is too small for one "
                f"turn, which needs {len(self.prefix) + first + config.max_reply_tokens}: "
                f"{len(self.prefix)} for the system prompt, {first} for an observation and "
                f"{config.max_reply_tokens} for a reply"
            )

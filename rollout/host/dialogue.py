"""A dialogue whose sizes are those of each batch, since observations may be of any length."""

import math
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt8

from vagen_jax.envs_jax.game import Game
from vagen_jax.errors import InputError
from vagen_jax.models.loading.spec import ModelSpec
from vagen_jax.rollout.device.harnesses import plan_summaries
from vagen_jax.rollout.dialogue import Dialogue, Extent, Frames, frames_of_rows
from vagen_jax.rollout.formats import ActionGrammar
from vagen_jax.rollout.host.contexts import Contexts
from vagen_jax.rollout.host.episode import Episode
from vagen_jax.rollout.settings import HarnessConfig, RolloutConfig
from vagen_jax.rollout.trajectory import Hosted, Trajectory

DEFAULT_CONTEXT_TOKENS = 2**15


class HostDialogue(Dialogue):
    """A pass for some share of the turns computes that share of the rows, slots and frames."""

    def __init__(
        self,
        model: ModelSpec,
        config: RolloutConfig,
        harness: HarnessConfig,
        samples: Sequence[Episode],
        format_name: str | None,
        actions: ActionGrammar | None,
        frame_shape: tuple[int, int] | None,
        env: Game | None = None,
        blank_frames: bool = False,
        most_actions: int = 1,
    ) -> None:
        """`samples` have just begun, one in each environment. `most_actions` is of a turn."""
        super().__init__(model, config, format_name, actions, frame_shape, blank_frames)
        self.env, self.contexts, self.most_actions = env, Contexts(self, harness), most_actions
        self.trial_rewards: dict[str, float] = {}  # Of one step at start-up, by source.
        self.system_prompt = samples[0].system.text
        self.prefix = np.array(self.contexts.shared_prefix(samples[:1]))
        self.context_tokens = config.max_context_tokens or DEFAULT_CONTEXT_TOKENS
        shortest = min(len(self.contexts.prompt(each, None).ids) for each in samples)
        if (needed := shortest + config.max_reply_tokens) > self.context_tokens:
            raise InputError(
                f"rollout.max_context_tokens={self.context_tokens} is too small for one turn, "
                f"which needs {needed}"
            )
        self.summary_tokens = 0
        if harness.name == "compact":
            system = max(len(self.contexts.head(each)) for each in samples)
            turn = max(map(self.contexts.first_turn, samples)) + config.max_reply_tokens
            sizes = system, len(self.contexts.heading), turn
            self.summary_tokens, _ = plan_summaries(harness, config, *sizes)

    def prefix_of(self, trajectory: Trajectory) -> Int[Array, " prefix"]:
        prefix = hosted(trajectory).prefix
        return prefix.reshape(-1, prefix.shape[-1])[0]

    def row_width(self, trajectory: Trajectory) -> int:
        return trajectory.ids.shape[1] // hosted(trajectory).row_frames.shape[1]

    def covers(self, trajectory: Trajectory, turns: int) -> Bool[Array, ""]:
        rows, slots = self.extent(trajectory, turns)
        last_slot = (rows - 1) * self.row_width(trajectory) + slots
        fits = (jnp.arange(self.config.max_turns) < turns) & (
            trajectory.reply_start + trajectory.reply.length <= last_slot
        )
        if (frames := hosted(trajectory).frames) is not None:
            fits &= hosted(trajectory).frames_until <= self._share(frames.shape[1], turns)
        return (fits | ~trajectory.played).all()

    def extent(self, trajectory: Trajectory, turns: int) -> Extent:
        rows, width = hosted(trajectory).row_frames.shape[1], self.row_width(trajectory)
        return Extent(self._share(rows, turns), width if rows > 1 else self._share(width, turns))

    def pixels(
        self, trajectory: Trajectory, turns: int
    ) -> UInt8[Array, "episode frame height width 3"] | None:
        if (frames := hosted(trajectory).frames) is None:
            return None
        shown = frames[:, : self._share(frames.shape[1], turns)]
        return jnp.zeros_like(shown) if self.blank_frames else shown

    def images_of_rows(
        self, frames: Frames, trajectory: Trajectory, turns: int
    ) -> Float[Array, "episode*row image_token feature"]:
        rows = self.extent(trajectory, turns).rows
        return frames_of_rows(frames, hosted(trajectory).row_frames[:, :rows])

    def stretch_ends(self, trajectory: Trajectory) -> Int[Array, "episode turn stretch"]:
        return hosted(trajectory).stretch_ends

    def frames_read(self, trajectory: Trajectory) -> int:
        return int(hosted(trajectory).frames_until.max(axis=1).sum())

    def _share(self, whole: int, turns: int) -> int:
        return min(math.ceil(whole * turns / self.config.max_turns), whole)


def hosted(trajectory: Trajectory) -> Hosted:
    assert trajectory.hosted is not None
    return trajectory.hosted


def bucket(size: int, least: int = 1) -> int:
    """The next power of two, since every size is compiled."""
    return max(1 << max(size - 1, 0).bit_length(), least)

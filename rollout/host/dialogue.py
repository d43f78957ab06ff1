"""The host driver's dialogue, in which observations may be of any length."""

from collections.abc import Sequence

import numpy as np

from vagen_jax.envs_jax.game import Game
from vagen_jax.errors import InputError
from vagen_jax.models.loading.spec import ModelSpec
from vagen_jax.rollout.dialogue import Dialogue, EpisodeSizes
from vagen_jax.rollout.formats import ActionGrammar
from vagen_jax.rollout.harness import earlier_turns_shown, plan_summaries, tokens_needed
from vagen_jax.rollout.host.contexts import Contexts
from vagen_jax.rollout.host.history import HostHistory
from vagen_jax.rollout.host.protocol import Opening, Task
from vagen_jax.rollout.record.history import View
from vagen_jax.rollout.settings import HarnessConfig, RolloutConfig

DEFAULT_CONTEXT_TOKENS = 2**15


class HostDialogue(Dialogue):
    """A dialogue with any environments. Its limits are checked against their first observations."""

    def __init__(
        self,
        model: ModelSpec,
        config: RolloutConfig,
        harness: HarnessConfig,
        openings: Sequence[tuple[Task, Opening]],
        format_name: str | None,
        actions: ActionGrammar | None,
        frame_shape: tuple[int, int] | None,
        blank_frames: bool,
        env: Game | None,
        max_pixels: int | None,
    ) -> None:
        """`openings` are how an episode began in each environment."""
        super().__init__(
            model, config, harness, format_name, actions, frame_shape, blank_frames, env, max_pixels
        )
        samples = [HostHistory(*each, config.max_turns, self.image_processor) for each in openings]
        self.contexts = Contexts(self, harness)
        self.system_prompt = samples[0].system.text
        self.prefix = np.array(self.contexts.shared_prefix(samples[:1]))
        self.context_tokens = config.max_context_tokens or DEFAULT_CONTEXT_TOKENS
        shortest = min(len(self.contexts.prompt(each, None).ids) for each in samples)
        if (needed := tokens_needed(config, 0, shortest)) > self.context_tokens:
            raise InputError(
                f"rollout.max_context_tokens={self.context_tokens} is too small for one turn, "
                f"which needs {needed}"
            )
        if harness.name == "compact":
            system = max(len(self.contexts.head(each)) for each in samples)
            turn = max(map(self.contexts.first_turn, samples)) + config.max_reply_tokens
            heading = len(self.contexts.heading)
            self.summary_tokens, _ = plan_summaries(harness, config, system, heading, turn)
        self.sizes, self._samples = self._sizes_like(samples), samples

    def first_views(self) -> Sequence[View]:
        return [view for each in self._samples for view in (each.system, *each.views)]

    def _sizes_like(self, samples: Sequence[HostHistory]) -> EpisodeSizes:
        """Takes every observation to be as long as the longest first one."""
        harness, turns, reply = self.harness, self.config.max_turns, self.config.max_reply_tokens
        first = max(len(self.contexts.prompt(each, None).ids) for each in samples) - len(
            self.prefix
        )
        later = max(map(self.contexts.first_turn, samples)) + len(self.markup.assistant_to_user)
        room = self.context_tokens
        if harness.name == "compact":
            room = min(room, harness.compact_budget + later + reply)
        fitting = 1 + max(room - len(self.prefix) - first - reply, 0) // (later + reply)
        shown = min(1 + earlier_turns_shown(harness, turns - 1), fitting)
        rows = {"concat": 1, "no_concat": turns, "compact": -(-turns // shown)}[harness.name]
        tokens = first + reply + (shown - 1) * (later + reply)
        return EpisodeSizes(rows, shown, tokens, first, later)

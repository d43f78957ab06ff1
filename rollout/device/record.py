"""Makes a `Batch` of the device driver's trajectory. Texts and frames come from its states."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from vagen_jax.errors import TrainingError
from vagen_jax.rollout.device.dialogue import DeviceDialogue
from vagen_jax.rollout.record.batch import Batch, check_finite
from vagen_jax.rollout.record.history import Frame, History, View, draw, game_view
from vagen_jax.rollout.trajectory import Trajectory


def record(dialogue: DeviceDialogue, trajectory: Trajectory) -> Batch:
    """Returns the batch of a trajectory that is in host memory."""
    if not dialogue.env.is_built_in:  # As under the host driver, skipping must save nothing.
        paid, is_skipped = (
            trajectory.rewards.task,
            trajectory.played & (trajectory.actions[..., 0] < 0),
        )
        rewards = trajectory.rewards._replace(task=paid + is_skipped * paid.min(initial=0))
        trajectory = replace(trajectory, rewards=rewards)
    dialogue.env.check_states(trajectory.states)
    histories = [GameHistory(dialogue, trajectory, index) for index in range(len(trajectory.ids))]
    return Batch(dialogue, trajectory, histories)


def check_trajectory(dialogue: DeviceDialogue, trajectory: Trajectory) -> None:
    """Raises if a trajectory is unsound. Compiled code indexes past an error without a word."""
    check_finite(trajectory)
    in_turn = trajectory.turn[..., None] == np.arange(dialogue.config.max_turns)
    found = (in_turn & (trajectory.ids == dialogue.image_token_id)[..., None]).sum(axis=1)
    frames = 1 + np.minimum(np.arange(dialogue.config.max_turns), dialogue.contexts.window)
    for episode, turn in np.argwhere(found != trajectory.played * frames * dialogue.frame_tokens):
        raise TrainingError(
            f"episode {episode}, turn {turn + 1} has {found[episode, turn]} image placeholders "
            f"for {frames[turn]} x {dialogue.frame_tokens} image tokens"
        )


class GameHistory(History):
    """One episode of a trajectory. Nothing is worked out until it is asked for."""

    def __init__(self, dialogue: DeviceDialogue, trajectory: Trajectory, index: int) -> None:
        self._env, self._prompt = dialogue.env, dialogue.config.prompt
        self._trajectory, self._index = trajectory, index
        self.system = View(dialogue.system_prompt, (), {})
        self.max_turns = dialogue.config.max_turns
        self.max_format_reward = dialogue.env.config.format_reward

    @cached_property
    def views(self) -> Sequence[View]:  # type: ignore[override]
        return [
            game_view(self._env, state, turn, turn > 0 and not self.actions(turn - 1), self._prompt)
            for turn, state in enumerate(self._states)
        ]

    @cached_property
    def frames(self) -> Sequence[Frame]:  # type: ignore[override]
        return [np.asarray(draw(self._env, state)) for state in self._states]

    def actions(self, turn: int) -> list[str]:
        return self._env.write_actions(self._trajectory.whole_actions[self._index, turn])

    def objects(self, turn: int) -> dict[str, Any]:
        return self._env.objects(self._states[turn])

    def log_fields(self) -> tuple[dict[str, Any], list[dict[str, Any]]]:
        *boards, last = map(self._env.to_text, self._states)
        by_turn = [{"board": board, "actions": self.actions(n)} for n, board in enumerate(boards)]
        return {"final_board": last}, by_turn

    @cached_property
    def _states(self) -> list[Any]:
        turns = self._trajectory.played[self._index].sum()
        return [self._trajectory.state_at(self._index, turn) for turn in range(turns + 1)]

"""Checks on a trajectory in host memory. Compiled code indexes past an error without a word."""

import numpy as np

from vagen_jax.errors import TrainingError
from vagen_jax.rollout.device.dialogue import DeviceDialogue
from vagen_jax.rollout.trajectory import Trajectory


def check_finite(trajectory: Trajectory) -> None:
    reply = trajectory.generated
    broken = ~(np.isfinite(reply.logprobs) & np.isfinite(reply.values)).all(axis=-1)
    for episode, turn in np.argwhere(broken):
        raise TrainingError(
            f"the policy's logits or values are not finite in episode {episode}, turn {turn + 1}"
        )


def check_trajectory(dialogue: DeviceDialogue, trajectory: Trajectory) -> None:
    check_finite(trajectory)
    in_turn = trajectory.turn[..., None] == np.arange(dialogue.config.max_turns)
    found = (in_turn & (trajectory.ids == dialogue.image_token_id)[..., None]).sum(axis=1)
    frames = 1 + np.minimum(np.arange(dialogue.config.max_turns), dialogue.harness.window)
    for episode, turn in np.argwhere(found != trajectory.played * frames * dialogue.frame_tokens):
        raise TrainingError(
            f"episode {episode}, turn {turn + 1} has {found[episode, turn]} image placeholders "
            f"for {frames[turn]} x {dialogue.frame_tokens} image tokens"
        )

"""EnvRL's examples under the host driver: each turn as two short conversations of its own."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from vagen_jax.models.policy import Policy
from vagen_jax.rollout.dialogue import Frames, frames_of_rows
from vagen_jax.rollout.host.dialogue import HostDialogue, bucket, hosted
from vagen_jax.rollout.host.episode import Episode
from vagen_jax.rollout.host.protocol import IMAGE
from vagen_jax.rollout.host.turns import action_of
from vagen_jax.rollout.text import chat, prompts
from vagen_jax.rollout.trajectory import Trajectory
from vagen_jax.training.learner.envrl import Tasks
from vagen_jax.training.learner.scoring import surprise


class Examples(NamedTuple):
    ids: Int[Any, "episode turn slot"]
    taught: Int[Any, "episode turn token"]  # Slots, and then zeros.
    frames: Int[Any, "episode turn place"]


class HostTransitions:
    def __init__(self, dialogue: HostDialogue, history: int) -> None:
        self._dialogue, self._history = dialogue, history

    def examples(self, episodes: Sequence[Episode]) -> Tasks:
        return Tasks(*(self._stacked(episodes, is_inverse) for is_inverse in (False, True)))

    def taught_tokens(self, trajectory: Trajectory) -> Tasks:
        return Tasks(*((each.taught > 0).sum() for each in _of_played_turns(trajectory)))

    def surprises(
        self, policy: Policy, trajectory: Trajectory, turns: int, frames: Frames | None
    ) -> Tasks:
        def score(examples: Examples) -> Float[Array, ""]:
            ids, taught, places = (leaf[:, :turns] for leaf in examples)
            images = None if frames is None else frames_of_rows(frames, places)
            ids, taught = (jax.lax.collapse(leaf, 0, 2) for leaf in (ids, taught))
            return surprise(policy, self._dialogue, ids, taught, images)

        return Tasks(*map(score, _of_played_turns(trajectory)))

    def _stacked(self, episodes: Sequence[Episode], is_inverse: bool) -> Examples:
        made = {
            (index, turn): self._example(episode, turn, is_inverse)
            for index, episode in enumerate(episodes)
            for turn in range(len(episode.turns))
        }
        widths = (bucket(max(map(len, parts))) for parts in zip(*made.values(), strict=True))
        shape = len(episodes), self._dialogue.config.max_turns
        stacked = Examples(*(np.zeros((*shape, width), np.int32) for width in widths))
        for at, example in made.items():
            for leaf, part in zip(stacked, example, strict=True):
                leaf[at][: len(part)] = part
        return stacked

    def _example(self, episode: Episode, turn: int, is_inverse: bool) -> Examples:
        """With as much history as the context holds. Empty if none fits, or there is no text."""
        dialogue, segments, after = self._dialogue, self._dialogue.segments, episode.views[turn + 1]
        contexts, limit = dialogue.contexts, episode.task.max_observation_tokens
        if episode.broke_on(turn):
            return Examples([], [], [])

        def seen(at: int) -> chat.Passage:
            return "Observation:\n", *contexts.passage(episode.views[at], limit), "\n"

        def done(at: int) -> chat.Passage:
            return (f"Action: {action_of(dialogue, episode, at)}\n",)

        if is_inverse:
            question, last = prompts.ACTION_QUESTION, seen(turn + 1)
            text = f"<action>{action_of(dialogue, episode, turn)}</action>"
        else:
            question, last = prompts.NEXT_OBSERVATION_QUESTION, done(turn)
            state = after._replace(text=(after.state_text or after.text).replace(IMAGE, ""))
            if not state.text.strip():
                return Examples([], [], [])
            text = f"<observation>{contexts.passage(state, limit)[0]}</observation>"
        answer = contexts.encode(dialogue.reply_indent + text, dialogue.vocabulary.stop_id)
        system = *segments.before_system, prompts.TRANSITION_ROLE, *segments.system_to_user
        for first in range(max(turn - self._history, 0), turn + 1):
            past = [item for at in range(first, turn) for item in (*seen(at), *done(at))]
            asked = *system, question, *past, *seen(turn), *last, *segments.user_to_direct_reply
            ids = contexts.encode(*asked)
            if len(ids) + len(answer) <= dialogue.context_tokens:
                shown = episode.views[first : turn + 1 + is_inverse]
                frames = [place for view in shown for place in view.frames]
                return Examples(ids + answer, len(ids) + np.arange(len(answer)), frames)
        return Examples([], [], [])


def _of_played_turns(trajectory: Trajectory) -> list[Examples]:
    """A row that only fills up a microbatch repeats an episode, with its replies taken out."""
    played = trajectory.played[..., None]
    return [each._replace(taught=each.taught * played) for each in hosted(trajectory).transitions]

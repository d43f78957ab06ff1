"""An episode as text and pictures, to read from Python and to display in a notebook."""

from dataclasses import dataclass, field
from html import escape

import numpy as np
from PIL import Image

from vagen_jax.inputs.pictures import data_url, png
from vagen_jax.rollout.dialogue import Dialogue
from vagen_jax.rollout.host.protocol import IMAGE
from vagen_jax.rollout.record.history import History
from vagen_jax.rollout.trajectory import Stop, Trajectory


@dataclass(frozen=True)
class Turn:
    """One observation, and the policy's reply to it."""

    observation: str
    """The text that the policy read, with `<image>` where each picture stands."""
    images: list[Image.Image] = field(repr=False)
    """The pictures that it saw."""
    reply: str
    format_valid: bool
    actions: list[str]
    """The actions that ran."""
    reward: float
    """The sum of `rewards`."""
    rewards: dict[str, float] = field(repr=False)
    """The reward by component. Until the batch is scored, only `task` and `format` are paid."""
    summary: str | None = None
    """What the policy wrote just before this turn, under the `compact` harness."""

    def _repr_html_(self) -> str:
        pictures = "".join(f'<img src="{data_url(png(np.asarray(x)))}">' for x in self.images)
        texts = self.summary, self.observation.replace(IMAGE, "")
        outcome = f"actions: {', '.join(self.actions) or 'none'}; reward: {self.reward:.3g}"
        return f"{_as_html(*texts)}{pictures}{_as_html(self.reply, outcome)}"


@dataclass(frozen=True)
class Episode:
    """One episode of a batch. In a notebook it displays as a table of its turns.

    Example:
        episode = batch[0]
        for turn in episode.turns:
            print(turn.observation, turn.reply, turn.reward)
    """

    system_prompt: str = field(repr=False)
    turns: list[Turn]
    success: bool
    stop: str
    """Why it ended, such as `success`, `failure` or `turn_limit`."""
    error: str | None
    """What went wrong, if its environment failed."""

    @property
    def reward(self) -> float:
        """The sum of its turns' rewards."""
        return sum(turn.reward for turn in self.turns)

    def _repr_html_(self) -> str:
        heading = _as_html(f"{self.stop}; reward: {self.reward:.3g}", self.error)
        style = "text-align: left; vertical-align: top; max-width: 24em"
        cells = "".join(f'<td style="{style}">{turn._repr_html_()}</td>' for turn in self.turns)
        return f"{heading}<table><tr>{cells}</tr></table>"


def read_episode(
    dialogue: Dialogue, trajectory: Trajectory, index: int, history: History
) -> Episode:
    """Decodes one episode of a trajectory in host memory."""

    def read_turn(turn: int) -> Turn:
        components = trajectory.rewards.components
        rewards = {name: float(paid[index, turn]) for name, paid in components.items()}
        return Turn(
            observation=history.views[turn].text,
            images=list(map(Image.fromarray, frames_seen(dialogue, history, turn))),
            reply=dialogue.reply_text(trajectory, index, turn),
            format_valid=bool(trajectory.format_valid[index, turn]),
            actions=history.actions(turn),
            reward=sum(rewards.values()),
            rewards=rewards,
            summary=dialogue.summary_text(trajectory, index, turn),
        )

    turns = list(map(read_turn, range(trajectory.played[index].sum())))
    stop = Stop(int(trajectory.stop[index]))
    success = stop is Stop.SUCCESS
    return Episode(history.system.text, turns, success, stop.name.lower(), history.failure)


def frames_seen(dialogue: Dialogue, history: History, turn: int) -> list[np.ndarray]:
    """Returns the frames before a turn as the policy saw them, so black if they are blanked."""
    return [history.frames[at] * (not dialogue.blank_frames) for at in history.views[turn].frames]


def _as_html(*texts: str | None) -> str:
    """Escapes texts, since a model or an environment wrote them. Jupyter leaves `pre` untypeset."""
    return "".join(f'<pre style="white-space: pre-wrap">{escape(x)}</pre>' for x in texts if x)

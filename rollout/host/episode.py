"""An episode as the host driver keeps it: texts, tokens, and each distinct frame once."""

import hashlib
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import UInt8
from PIL import Image, ImageOps

from vagen_jax.rollout.host.protocol import Failure, Observation, Task
from vagen_jax.rollout.trajectory import Reply, Stop


class View(NamedTuple):
    """An observation, and what the environment said beside it."""

    text: str
    frames: tuple[int, ...]  # Places among the episode's.
    info: dict[str, Any]

    @property
    def state_text(self) -> str | None:
        text = self.info.get("state_text")
        return text if isinstance(text, str) else None

    def metrics(self, group: str) -> dict[str, Any]:
        """VAGEN's `turn_metrics` or `traj_metrics`."""
        groups = self.info.get("metrics")
        found = groups.get(group) if isinstance(groups, dict) else None
        return found if isinstance(found, dict) else {}

    def amount(self, key: str) -> float:
        value = self.info.get(key)
        return float(value) if isinstance(value, int | float) else 0.0


class Prompt(NamedTuple):
    ids: list[int]
    frames: tuple[int, ...] = ()
    opens_row: bool = False  # Then it begins with the system prompt.


class Exchange(NamedTuple):
    prompt: Prompt
    reply: Reply  # In host memory, with no leading axis.

    @property
    def said(self) -> list[int]:
        return self.reply.ids[: self.reply.length].tolist()

    def is_cut_off(self, stop_id: int) -> bool:
        """Whether the reply ran out of tokens before it ended."""
        return self.said[-1] != stop_id


class Turn(NamedTuple):
    summary: Exchange | None
    exchange: Exchange
    text: str  # Of the reply.
    reward: float

    @property
    def exchanges(self) -> list[Exchange]:
        return [self.exchange] if self.summary is None else [self.summary, self.exchange]


class Usage(NamedTuple):
    """The tokens of one request, as a model behind an API counts them."""

    read: int
    written: int
    is_summary: bool


@dataclass
class Episode:
    """Turn t leads from view t to view t + 1. One that is left out has neither."""

    task: Task
    system: View = View("", (), {})
    views: list[View] = field(default_factory=list)
    turns: list[Turn] = field(default_factory=list)
    frames: list[UInt8[np.ndarray, "height width 3"]] = field(default_factory=list)
    stop: Stop = Stop.RUNNING
    failure: str | None = None
    traceback: str = ""
    usage: list[Usage] = field(default_factory=list)
    _places: dict[bytes, int] = field(default_factory=dict)

    def view_of(
        self, observation: Observation, info: dict[str, Any], frame_shape: tuple[int, int] | None
    ) -> View:
        places = []
        for image in observation.images:
            assert frame_shape is not None
            frame = _fitted(image, frame_shape)
            places.append(self._places.setdefault(digest(frame.tobytes()), len(self.frames)))
            if places[-1] == len(self.frames):
                self.frames.append(frame)
        return View(observation.text, tuple(places), info)

    def leave_out(self, failure: Failure) -> None:
        """Ends an episode whose failure the policy cannot have caused. It counts for nothing."""
        self.stop, self.failure = Stop.ENVIRONMENT_ERROR, failure.cause
        self.views, self.turns, self.frames, self.traceback = [], [], [], failure.traceback

    def break_on(self, turn: Turn, failure: Failure) -> None:
        """Ends the episode as a loss, since its environment failed on this turn's reply."""
        self.stop, self.failure, self.traceback = Stop.BROKEN, failure.cause, failure.traceback
        self.turns.append(turn)
        self.views.append(View("", (), {}))

    def broke_on(self, turn: int) -> bool:
        return self.stop is Stop.BROKEN and turn == len(self.turns) - 1

    def fingerprint(self, view: View) -> bytes:
        """Equal for states that look alike, in any episode."""
        if (named := view.info.get("state_id") or view.state_text) is not None:
            return digest(str(named).encode())
        return digest(view.text.encode(), *(self.frames[place].tobytes() for place in view.frames))


def digest(*parts: bytes) -> bytes:
    return hashlib.blake2b(b"".join(parts), digest_size=16).digest()


def _fitted(
    image: UInt8[np.ndarray, "_ _ 3"], shape: tuple[int, int]
) -> UInt8[np.ndarray, "height width 3"]:
    """Scaled, and centred on black, so that its proportions stay."""
    if image.shape[:2] == shape:
        return image
    scale = min(np.divide(shape, image.shape[:2]))
    height, width = (max(round(side * scale), 1) for side in image.shape[:2])
    scaled = Image.fromarray(image).resize((width, height), Image.Resampling.BICUBIC)
    return np.asarray(ImageOps.pad(scaled, shape[::-1]))

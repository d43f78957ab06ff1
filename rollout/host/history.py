"""An episode as the host driver keeps it: texts, tokens, and each distinct frame once."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from vagen_jax.models.layers.vision.packs import ImageProcessor, Picture, pixel_digest
from vagen_jax.rollout.host.protocol import Failure, Observation, Opening, Task
from vagen_jax.rollout.record.history import Frame, History, Tally, View, listed_actions
from vagen_jax.rollout.replies.reading import ParsedReply
from vagen_jax.rollout.trajectory import Reply, Stop

Message = Sequence["str | View | Exchange"]
"""A user's message, or a reply: our own words, observations, and what the policy wrote."""

UNEXPECTED_IMAGE = Failure(
    "it showed an image, and its first observation had none; that needs a model that reads images, "
    "and host.max_pixels or host.image_size",
    is_outage=True,
)


class Prompt(NamedTuple):
    """What a player reads before a reply or a summary."""

    messages: Sequence[Message]  # The whole conversation after the system prompt.
    ids: list[int]  # The tokens that it has not read yet,
    frames: tuple[int, ...]  # and the frames among them.
    opens_row: bool  # If so, it has read nothing, and `ids` begin with the system prompt.


class Exchange(NamedTuple):
    """A prompt, and what the player wrote after it."""

    prompt: Prompt
    reply: Reply  # In host memory, with no leading axis.

    @property
    def said(self) -> list[int]:
        """The reply's ids, any stop token included."""
        return self.reply.ids[: self.reply.length].tolist()


class HostTurn(NamedTuple):
    """One turn, and what it came to."""

    summary: Exchange | None
    exchange: Exchange
    reward: float
    cut_off: bool
    valid: bool
    reading: ParsedReply | None  # None unless the reply is valid and follows the dialogue's format.
    actions: list[str]
    effective: int  # How many of them changed the state.


class Usage(NamedTuple):
    """The tokens of one request, as a model behind an API counts them."""

    read: int
    written: int
    is_summary: bool


class HostHistory(History):
    """An episode of a Python or remote environment, which grows as it is played."""

    views: list[View]
    frames: list[Frame]

    def __init__(
        self,
        task: Task,
        opening: Opening | Failure,
        max_turns: int,
        processor: ImageProcessor | None,
    ) -> None:
        """Starts from what the environment's reset gave. Images need a `processor`."""
        self.task, self.source, self.stop = task, task.source, Stop.RUNNING
        self.max_turns = min(task.max_turns or max_turns, max_turns)
        self.max_observation_tokens = task.max_observation_tokens
        self.system, self.views, self.frames = View("", (), {}), [], []
        self.turns, self.usage = list[HostTurn](), list[Usage]()
        self.pictures = list[Picture]()  # Each frame as the tower sees it.
        # For each of its conversations, the experts that a sampler took, if that has any.
        self.routes = list[Int[np.ndarray, "token expert_layer active"]]()
        self._processor, self._places = processor, dict[bytes, int]()
        if isinstance(opening, Failure):
            self.leave_out(opening)
        elif processor is None and (opening.system.images or opening.observation.images):
            self.leave_out(UNEXPECTED_IMAGE)
        else:
            self.system = self.view_of(opening.system, {})
            self.views.append(self.view_of(opening.observation, opening.info))
            self.max_format_reward = self.views[0].amount("max_format_reward")

    def actions(self, turn: int) -> list[str]:
        return self.turns[turn].actions

    def objects(self, turn: int) -> dict[str, Any] | None:
        objects = self.views[turn].info.get("objects")
        return objects if isinstance(objects, dict) else None

    def log_fields(self) -> tuple[dict[str, Any], list[dict[str, Any]]]:
        in_all = {
            "source": self.source,
            "seed": self.task.seed,
            "error": self.failure,
            **({"traceback": self.traceback} if self.traceback else {}),
            "final_observation": self.views[-1].text if self.views else None,
        }
        return in_all, [
            {"observation": view.text, "action": listed_actions(turn.actions)}
            for view, turn in zip(self.views, self.turns, strict=False)
        ]

    def tallies(self) -> dict[str, Tally]:
        is_broken = self.stop is Stop.BROKEN
        figures = {"environment_errors": Tally(float(self.failure is not None))}
        if self.stop is Stop.ENVIRONMENT_ERROR:
            return figures
        groups = [view.metrics("turn_metrics") for view in self.views[1:]]
        groups.append(self.views[-1 - is_broken].metrics("traj_metrics"))
        reported = defaultdict(list)
        for name, value in (pair for group in groups for pair in group.items()):
            if isinstance(value, int | float):
                reported[f"env_{name}"].append(value)
        figures |= {name: Tally.of(values) for name, values in reported.items()}
        if self.usage:
            figures |= {
                "reply_tokens": Tally.of([u.written for u in self.usage if not u.is_summary]),
                "api_input_tokens": Tally(sum(each.read for each in self.usage)),
                "api_output_tokens": Tally(sum(each.written for each in self.usage)),
            }
        return figures | {"stop_broken": Tally.of(is_broken)}

    def view_of(self, observation: Observation, info: dict[str, Any]) -> View:
        """Keeps an observation's images, and returns a view that refers to them."""
        places = []
        for image in observation.images:
            assert self._processor is not None
            frame, picture = self._processor(image)
            content = pixel_digest(frame) + picture.digest
            places.append(self._places.setdefault(content, len(self.frames)))
            if places[-1] == len(self.frames):
                self.frames.append(frame)
                self.pictures.append(picture)
        counts = tuple(self.pictures[place].tokens for place in places)
        return View(observation.text, tuple(places), info, counts, observation.messages)

    def leave_out(self, failure: Failure) -> None:
        """Ends an episode whose failure the policy cannot have caused. It counts for nothing."""
        self.stop, self.failure = Stop.ENVIRONMENT_ERROR, failure.cause
        self.views, self.frames, self.pictures, self.turns, self.routes = [], [], [], [], []
        self.system, self.traceback = self.system._replace(frames=()), failure.traceback

    def broke_on(self, turn: int) -> bool:
        """Tells whether the environment failed on this turn's reply."""
        return self.stop is Stop.BROKEN and turn == len(self.views) - 2

    def fingerprint(self, view: View) -> bytes:
        """Returns a hash that is equal for states that look alike, in any episode."""
        if (named := view.info.get("state_id") or view.words("state_text")) is not None:
            return digest(str(named).encode())
        return digest(view.text.encode(), *(self.frames[place].tobytes() for place in view.frames))


def digest(*parts: bytes) -> bytes:
    """Returns a 16-byte hash that is the same in every process."""
    return hashlib.blake2b(b"".join(parts), digest_size=16).digest()

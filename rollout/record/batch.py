"""The one record of a batch, which each stage of a step takes and returns with more filled in."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, overload

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Shaped

from vagen_jax.errors import TrainingError
from vagen_jax.rollout.dialogue import Dialogue
from vagen_jax.rollout.record.episode import Episode, read_episode
from vagen_jax.rollout.record.history import History
from vagen_jax.rollout.trajectory import Trajectory

ByToken = Float[Array, "episode turn token"]


class Verdicts(NamedTuple):
    """The scores of each reply's two descriptions of the state. NaN stands for no score."""

    f1: Float[np.ndarray, "episode turn description"]  # By the exact reader, whoever judges.
    scores: Float[np.ndarray, "episode turn description"]  # By the judge.
    missing: Bool[np.ndarray, "episode turn description"]  # The judge was asked, and failed.
    penalised: Bool[np.ndarray, "episode turn description"]  # For being common and wrong.
    judgements: Shaped[np.ndarray, "episode turn description"]  # The judge's, or None.

    @property
    def asked(self) -> Bool[np.ndarray, "episode turn description"]:
        """Marks the descriptions that were put to the judge."""
        return self.missing | ~np.isnan(self.scores)


class Slots(NamedTuple):
    """How many tokens some work computed, and how many of those were not padding."""

    computed: int
    filled: int

    @classmethod
    def total(cls, parts: Iterable["Slots"]) -> "Slots":
        return cls(*map(sum, zip(cls(0, 0), *parts, strict=True)))

    @property
    def empty_share(self) -> float:
        return 1 - self.filled / self.computed if self.computed else 0.0


class TopTokens(NamedTuple):
    """At each place, a teacher's likeliest tokens, with a model's log-probs of them."""

    ids: Int[Any, "... rank"]
    logprobs: Float[Any, "... rank"]


class Baselines(NamedTuple):
    """The log-probs and values that the models give a batch before any update."""

    logprobs: ByToken
    values: ByToken
    reference_logprobs: ByToken
    slot_values: Float[Array, "episode slot"] | None = None  # Only `gae` reads observations.
    teacher_logprobs: ByToken | None = None
    teacher_top: TopTokens | None = None  # For [episode, turn, token], flat.
    # With `train.staleness`: the learner's log-probs less the sampler's, under the same weights.
    sampler_gaps: Float[np.ndarray, " token"] | None = None


class Targets(NamedTuple):
    """All that the loss reads of each generated token, and that stays fixed during a step."""

    old_logprobs: ByToken
    old_values: ByToken
    reference_logprobs: ByToken
    advantages: ByToken
    returns: ByToken
    policy_weights: ByToken  # What each token weighs in the policy's RL losses,
    value_weights: ByToken  # in the critic's,
    sft_weights: ByToken  # and in the cross-entropy.
    sampled_logprobs: ByToken  # The sampler's own, which the learner checks itself against.

    @classmethod
    def supervised(cls, is_taught: Any, returns: Any = None) -> "Targets":
        """Makes the targets of supervised data. Given `returns`, a critic can learn from it too."""
        zeros: Any = np.zeros(is_taught.shape, np.float32)
        return cls(*[zeros] * len(cls._fields))._replace(
            returns=zeros if returns is None else returns,
            sft_weights=zeros + is_taught,
            value_weights=zeros + (returns is not None),
        )


@dataclass(frozen=True, eq=False, repr=False)
class Batch(Sequence[Episode]):
    """A batch of episodes, in host memory.

    It is a sequence of `Episode`s, to read as text and pictures, and `trajectory` has the same
    episodes as arrays. A stage never changes a batch, but returns a new one.

        batch = trainer.score(trainer.rollout())
        batch[0].turns[0].reply
        batch.trajectory.rewards.total  # [episode, turn]
    """

    dialogue: Dialogue
    trajectory: Trajectory
    histories: Sequence[History]
    step: int = 0
    seconds: Mapping[str, float] = field(default_factory=dict)  # Spent on it so far, by phase.
    slots: Mapping[str, Slots] = field(default_factory=dict)  # By phase, where they are counted.
    sampling: Mapping[str, float] = field(default_factory=dict)  # Dynamic sampling's metrics.
    dropped: Sequence[History] = ()  # What it played and left out. Failures there are still told.
    is_selection: bool = False  # It came from `select`, so its groups may be broken up.
    # `Trainer.score` fills in these,
    verdicts: Verdicts | None = None
    judge_requests: int = 0
    baselines: Baselines | None = None
    # and `Trainer.advantages` these.
    targets: Targets | None = None
    minibatches: Sequence[Int[np.ndarray, " chosen"]] = ()  # Empty if a filter kept no episode.

    def __len__(self) -> int:
        return len(self.histories)

    @overload
    def __getitem__(self, index: int) -> Episode: ...
    @overload
    def __getitem__(self, index: slice) -> list[Episode]: ...
    def __getitem__(self, index: int | slice) -> Episode | list[Episode]:
        chosen = range(len(self))[index]
        if isinstance(chosen, range):
            return [self[each] for each in chosen]
        return read_episode(self.dialogue, self.trajectory, chosen, self.histories[chosen])

    def __repr__(self) -> str:
        won = self.trajectory.success.sum()
        return f"<Batch of step {self.step}: {len(self)} episodes, {won} won>"

    def _repr_html_(self) -> str:
        shown = "".join(episode._repr_html_() for episode in self[:4])
        return f"<p>{repr(self).strip('<>')}. The first of them:</p>{shown}"

    def select(self, episodes: Any) -> "Batch":
        """Returns some of the episodes, by a mask or a list of indices, to measure or to log."""
        chosen = np.arange(len(self))[episodes]
        if np.array_equal(chosen, np.arange(len(self))):
            return self
        arrays = {name: getattr(self, name) for name in ("trajectory", "verdicts", "targets")}
        arrays = jax.tree.map(lambda leaf: leaf[chosen], arrays)
        histories = [self.histories[index] for index in chosen]
        return replace(
            self, histories=histories, is_selection=True, baselines=None, minibatches=(), **arrays
        )


def check_finite(trajectory: Trajectory) -> None:
    """Raises if the policy gave a log-prob or a value that is not finite."""
    reply = trajectory.generated
    broken = ~(np.isfinite(reply.logprobs) & np.isfinite(reply.values)).all(axis=-1)
    for episode, turn in np.argwhere(broken):
        raise TrainingError(
            f"the policy's logits or values are not finite in episode {episode}, turn {turn + 1}"
        )

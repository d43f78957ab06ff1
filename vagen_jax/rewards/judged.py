"""A batch of episodes with its judge's verdicts, which every stage after the rewards reads."""

from collections.abc import Sequence
from itertools import compress
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float

from vagen_jax.errors import listed
from vagen_jax.judge.judges import Rulings, count_failures
from vagen_jax.judge.log import judgement_lines
from vagen_jax.rollout.formats import DESCRIPTIONS
from vagen_jax.rollout.host.episode import Episode
from vagen_jax.rollout.trajectory import Trajectory

Place = tuple[int, int, int]  # Episode, turn and description.


class Judged(NamedTuple):
    """A trajectory in host memory, with all its rewards. NaN stands where there is no score."""

    trajectory: Trajectory
    f1: Float[np.ndarray, "episode turn description"]  # By the exact reader, whoever judges.
    scores: Float[np.ndarray, "episode turn description"]  # By the judge.
    missing: Bool[np.ndarray, "episode turn description"]  # The judge was asked, and failed.
    penalised: Bool[np.ndarray, "episode turn description"]
    places: list[Place]  # Of the rulings' judgements.
    rulings: Rulings
    episodes: Sequence[Episode] | None = None  # The host driver's.
    advantages: Any = None  # Of a training batch, by generated token.

    @property
    def sources(self) -> np.ndarray | None:
        """Each episode's label."""
        return None if self.episodes is None else np.array([e.task.source for e in self.episodes])

    def only(self, is_kept: Bool[np.ndarray, " episode"]) -> "Judged":
        if is_kept.all():
            return self
        new_number, (judgements, asked, seconds) = np.cumsum(is_kept) - 1, self.rulings
        places = [(int(new_number[e]), turn, n) for e, turn, n in self.places if is_kept[e]]
        judgements = list(compress(judgements, (is_kept[place[0]] for place in self.places)))
        arrays = jax.tree.map(lambda leaf: leaf[is_kept], self[:5])
        episodes = self.episodes and list(compress(self.episodes, is_kept))
        advantages = None if self.advantages is None else self.advantages[is_kept]
        rulings = Rulings(judgements, asked, seconds)
        return Judged._make([*arrays, places, rulings, episodes, advantages])

    def one(self, episode: int) -> "Judged":
        return self.only(np.arange(len(self.f1)) == episode)

    @property
    def failure_rate(self) -> float:
        return float(self.missing.sum() / max(len(self.places), 1))

    def failure_warning(self) -> str | None:
        if not self.missing.any():
            return None
        failed, causes = self.missing.sum(), listed(count_failures(self.rulings.judgements))
        return f"the judge failed on {failed} of {len(self.places)} descriptions ({causes})"

    def judgement_lines(self, first: int = 0) -> str:
        """`first` is the number that its first episode goes by."""
        where = (
            {"episode": first + e, "turn": t, "section": DESCRIPTIONS[d]} for e, t, d in self.places
        )
        return judgement_lines(zip(where, self.rulings.judgements, strict=True))

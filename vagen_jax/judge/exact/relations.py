"""Where objects are, seen from the player, and how well two accounts of that agree."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from vagen_jax.envs_jax.game import State
from vagen_jax.envs_jax.grid import GridEnv

VERTICAL = {-1: "above", 0: "same row", 1: "below"}
HORIZONTAL = {-1: "left", 0: "same column", 1: "right"}
SYNONYMS = {"box": ("crate",), "target": ("goal",), "hole": ("pit",)}
# Read, but never written, since the audit's texts are drawn from `SYNONYMS`.
_OTHER_NAMES = {"target": ("destination", "flag", "gift")}


class Relation(NamedTuple):
    """The signs of an object's row and column offsets; None where a text does not say."""

    kind: str
    vertical: int | None
    horizontal: int | None

    @classmethod
    def at(cls, kind: str, rows: int, columns: int) -> "Relation":
        return cls(kind, (rows > 0) - (rows < 0), (columns > 0) - (columns < 0))


Relations = tuple[Relation, ...]


def kinds_by_name(kinds: Iterable[str]) -> dict[str, str]:
    return {
        name: kind
        for kind in kinds
        for name in (kind, *SYNONYMS.get(kind, ()), *_OTHER_NAMES.get(kind, ()))
    }


def true_relations(env: GridEnv, state: State) -> Relations:
    return relations_of(env.objects(state))


def relations_of(objects: Mapping[str, Iterable[Sequence[int]]]) -> Relations:
    return tuple(Relation.at(kind, *to) for kind, offsets in objects.items() for to in offsets)


def in_words(relations: Iterable[Relation]) -> str:
    def word(words: Mapping[int, str], sign: int | None) -> str:
        return "" if sign is None else f" {words[sign]}"

    return ", ".join(
        kind + word(VERTICAL, vertical) + word(HORIZONTAL, horizontal)
        for kind, vertical, horizontal in relations
    )


@lru_cache(maxsize=2**14)
def weighted_f1(env: GridEnv, stated: Relations, truth: Relations) -> float:
    """Objects are matched one to one, and a pair earns half for each axis that agrees."""
    total = weight_present = 0.0
    for kind, weight in env.object_weights.items():
        said, real = ([r for r in relations if r.kind == kind] for relations in (stated, truth))
        if not said and not real:
            continue
        agreement = np.array(
            [
                (s.vertical == r.vertical) + (s.horizontal == r.horizontal)
                for s in said
                for r in real
            ]
        ).reshape(len(said), len(real))
        agreeing_axes = agreement[linear_sum_assignment(agreement, maximize=True)].sum()
        total += weight * (agreeing_axes / (len(said) + len(real)))
        weight_present += weight
    return float(total / weight_present)

"""The scorer that needs no model: read relations off the text, then F1 against the truth."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np
from scipy.optimize import linear_sum_assignment

from vagen_jax.envs_jax.grid import GridEnv, State
from vagen_jax.judge.relations import HORIZONTAL, VERTICAL, Relation, true_relations

_SYNONYMS = {"goal": "target"}


def exact_score(text: str, env: GridEnv, state: State) -> float:
    """F1 in [0, 1] of one description against one state."""
    return _score(text, true_relations(env, state), tuple(env.object_weights.items()))


@lru_cache(maxsize=4096)
def _score(text: str, truth: tuple[Relation, ...], weights: tuple[tuple[str, float], ...]) -> float:
    stated = read_relations(text, [kind for kind, _ in weights])
    return weighted_f1(stated, truth, dict(weights))


def read_relations(text: str, kinds: Sequence[str]) -> list[Relation]:
    """Cut the text at each mention of an object; the words up to the next mention place it."""
    names = [*kinds, *(word for word, kind in _SYNONYMS.items() if kind in kinds)]
    text = re.sub(r"[\s_-]+", " ", text.lower())
    _, *pieces = re.split(rf"\b({'|'.join(names)})(?:e?s| ?\d+)?\b", text)
    relations = [
        Relation(_SYNONYMS.get(name, name), _axis(words, VERTICAL), _axis(words, HORIZONTAL))
        for name, words in zip(pieces[::2], pieces[1::2], strict=True)
    ]
    return [relation for relation in relations if relation[1:] != (None, None)]


def weighted_f1(
    stated: Sequence[Relation], truth: Sequence[Relation], weights: Mapping[str, float]
) -> float:
    """Objects are matched one to one, and a pair earns half for each axis that agrees."""
    total = weight_present = 0.0
    for kind, weight in weights.items():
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


def _axis(words: str, phrases: Mapping[int, str]) -> int | None:
    """Naming several directions says as little as naming none."""
    named = [sign for sign, phrase in phrases.items() if re.search(rf"\b{phrase}\b", words)]
    return named[0] if len(named) == 1 else None

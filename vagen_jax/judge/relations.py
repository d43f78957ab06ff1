"""Where objects are, seen from the player: true relations, and putting them into words."""

from typing import NamedTuple

from vagen_jax.envs_jax.grid import GridEnv, State

VERTICAL = {-1: "above", 0: "same row", 1: "below"}
HORIZONTAL = {-1: "left", 0: "same column", 1: "right"}


class Relation(NamedTuple):
    """The signs of an object's row and column offsets; None where a text does not say."""

    kind: str
    vertical: int | None
    horizontal: int | None


def true_relations(env: GridEnv, state: State) -> tuple[Relation, ...]:
    return tuple(
        Relation(kind, _sign(rows), _sign(columns))
        for kind, offsets in env.objects(state).items()
        for rows, columns in offsets
    )


def describe(env: GridEnv, state: State, per_kind: int | None = None) -> str:
    """A true description of the nearest `per_kind` objects of each kind, or of all."""
    return ", ".join(
        f"{kind} {VERTICAL[_sign(rows)]} {HORIZONTAL[_sign(columns)]}"
        for kind, offsets in env.objects(state).items()
        for rows, columns in sorted(offsets, key=lambda to: abs(to[0]) + abs(to[1]))[:per_kind]
    )


def longest_description(env: GridEnv, per_kind: int | None = None) -> str:
    """As long as any that `describe` gives in this environment."""
    return ", ".join(
        f"{kind} {VERTICAL[0]} {HORIZONTAL[0]}"
        for kind, most in env.most_objects.items()
        for _ in range(min(most, per_kind or most))
    )


def _sign(number: int) -> int:
    return (number > 0) - (number < 0)

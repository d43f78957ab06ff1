"""Works out one object's place from the words that speak of it.

An axis with several directions is unstated, so hedging earns nothing.
"""

from collections.abc import Iterable
from typing import NamedTuple

from vagen_jax.judge.exact.prose.phrases import Part, Phrase

Place = tuple[int | None, int | None]
"""The signs of a row offset and a column offset; None where the text does not say."""

NOWHERE: Place = (None, None)
PLACING = (
    *(Part.DIRECTION, Part.LINE, Part.SAME_CELL, Part.ON),
    *(Part.ALIGNED, Part.STRAIGHT, Part.NEAR, Part.DIAGONAL),
)
_TOGETHER = {Part.SAME_CELL, Part.ON}


class Clue(NamedTuple):
    phrase: Phrase
    negated: bool


def clues_in(phrases: Iterable[Phrase]) -> list[Clue]:
    """Marks each phrase with whether a "not" governs it."""
    clues: list[Clue] = []
    negated = has_direction = False
    for phrase in phrases:
        if phrase.part is Part.NOT:
            negated, has_direction = True, False
        elif phrase.part is Part.BREAK:
            # "Not above and to the left" denies the whole.
            negated &= has_direction and phrase.strength == 1 and not phrase.has_verb
        elif phrase.is_subject:
            negated = False
        has_direction |= phrase.part is Part.DIRECTION
        clues.append(Clue(phrase, negated))
    return clues


def places_of(clues: list[Clue], number: int) -> list[Place]:
    """A plural may list several places: another begins where an axis or a "directly" recurs."""
    if number < 2:
        return [place_of(clues)]
    groups: list[list[Clue]] = [[]]
    seen: set[tuple[Part, int]] = set()
    for clue in clues:
        if clue.phrase.part in (Part.DIRECTION, Part.STRAIGHT) and not clue.negated:
            if (key := (clue.phrase.part, clue.phrase.axis)) in seen:
                groups.append([])
                seen.clear()
            seen.add(key)
        groups[-1].append(clue)
    return list(map(place_of, groups))


def place_of(clues: list[Clue]) -> Place:
    """Returns what the clues settle, on each axis."""
    stated = {phrase.part for phrase, negated in clues if not negated}
    if Part.DIRECTION not in stated and stated & _TOGETHER:
        is_denied = any(negated and phrase.part in _TOGETHER for phrase, negated in clues)
        return NOWHERE if is_denied or Part.OR in stated else (0, 0)
    signs = [_signs(clues, axis) for axis in range(2)]
    if signs.count(None) == 1:
        is_straight = Part.DIAGONAL not in stated and stated & {Part.STRAIGHT, Part.NEAR}
        is_clear = any(each and len(each) == 1 and Part.DIRECTION in stated for each in signs)
        if Part.ALIGNED in stated or (is_straight and is_clear):
            signs = [{0} if each is None else each for each in signs]
    if Part.OR in stated:
        for axis in _axes_left_open(clues):
            signs[axis] = None
    vertical, horizontal = (min(each) if each and len(each) == 1 else None for each in signs)
    return vertical, horizontal


def place_denied(clues: list[Clue]) -> Place:
    """Returns the place that the clues say an object is not in."""
    return place_of([Clue(phrase, False) for phrase, negated in clues if negated])


def place_beyond(first: Place, second: Place) -> Place:
    """Returns where two offsets lead, one after the other. Opposite signs leave an axis open."""
    vertical, horizontal = (
        None if a is None or b is None or a * b < 0 else a or b
        for a, b in zip(first, second, strict=True)
    )
    return vertical, horizontal


def _axes_left_open(clues: list[Clue]) -> set[int]:
    """In "above or to the left", neither axis is stated. In "above left or above right", one is."""
    alternatives: list[list[int]] = [[]]
    for phrase, negated in clues:
        if phrase.part is Part.OR and not negated:
            alternatives.append([])
        elif phrase.part is Part.DIRECTION and not negated:
            alternatives[-1].append(phrase.axis)
    return {
        axis
        for before, after in zip(alternatives, alternatives[1:], strict=False)
        if before and after
        for axis in (before[-1], after[0])
        if axis not in before or axis not in after
    }


def _signs(clues: list[Clue], axis: int) -> set[int] | None:
    """The signs that the clues leave open on an axis, or None if they never speak of it."""
    on_axis = [c for c in clues if c.phrase.part in (Part.DIRECTION, Part.LINE)]
    on_axis = [c for c in on_axis if c.phrase.axis == axis]
    if not on_axis:
        return None
    directions = [clue for clue in on_axis if clue.phrase.part is Part.DIRECTION]
    named = {phrase.sign for phrase, negated in directions if not negated}
    denied = {phrase.sign for phrase, negated in directions if negated}
    if named:
        return set() if named & denied else named
    lines = {negated for phrase, negated in on_axis if phrase.part is Part.LINE}
    return {0} - denied if lines == {False} else {-1, 0, 1} - denied - ({0} if lines else set())

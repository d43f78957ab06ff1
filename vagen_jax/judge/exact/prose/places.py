"""Works out one object's place from the words that speak of it.

An axis with several directions is unstated, so hedging earns nothing.
"""

from collections.abc import Iterable
from itertools import pairwise

from vagen_jax.judge.exact.prose.phrases import MENTIONS, Part, Phrase

Place = tuple[int | None, int | None]
"""The signs of a row offset and a column offset; None where the text does not say."""

NOWHERE: Place = (None, None)
PLACING = set(Part) - {*MENTIONS, Part.BEYOND, Part.NOT, Part.OR, Part.BREAK}
"""The parts that say where an object is."""
_TOGETHER = {Part.SAME_CELL, Part.ON}


def mark_negated(phrases: Iterable[Phrase]) -> list[Phrase]:
    """Returns the phrases, with `negated` set on those that a "not" governs."""
    clues: list[Phrase] = []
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
        clues.append(phrase._replace(negated=True) if negated else phrase)
    return clues


def places_of(clues: list[Phrase], number: int) -> list[Place]:
    """Returns the places of `number` objects that one mention names.

    A plural may list several: another begins where an axis or a "directly" recurs.
    """
    if number < 2:
        return [place_of(clues)]
    groups: list[list[Phrase]] = [[]]
    seen: set[tuple[Part, int]] = set()
    for clue in clues:
        if clue.part in (Part.DIRECTION, Part.STRAIGHT) and not clue.negated:
            if (key := (clue.part, clue.axis)) in seen:
                groups.append([])
                seen.clear()
            seen.add(key)
        groups[-1].append(clue)
    return list(map(place_of, groups))


def place_of(clues: list[Phrase]) -> Place:
    """Returns the place that these phrases settle, on each axis."""
    stated = {clue.part for clue in clues if not clue.negated}
    if Part.DIRECTION not in stated and stated & _TOGETHER:
        is_denied = any(clue.negated and clue.part in _TOGETHER for clue in clues)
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


def place_beyond(first: Place, second: Place) -> Place:
    """Returns where two offsets lead, one after the other. Opposite signs leave an axis open."""
    vertical, horizontal = (
        None if a is None or b is None or a * b < 0 else a or b
        for a, b in zip(first, second, strict=True)
    )
    return vertical, horizontal


def _axes_left_open(clues: list[Phrase]) -> set[int]:
    """Returns the axes that an "or" leaves unstated.

    In "above or to the left" that is both. In "above left or above right" it is one.
    """
    alternatives: list[list[int]] = [[]]
    for clue in clues:
        if clue.part is Part.OR and not clue.negated:
            alternatives.append([])
        elif clue.part is Part.DIRECTION and not clue.negated:
            alternatives[-1].append(clue.axis)
    return {
        axis
        for before, after in pairwise(alternatives)
        if before and after
        for axis in (before[-1], after[0])
        if axis not in before or axis not in after
    }


def _signs(clues: list[Phrase], axis: int) -> set[int] | None:
    """Returns the signs that the clues leave open on an axis, or None if they do not name it."""
    on_axis = [c for c in clues if c.part in (Part.DIRECTION, Part.LINE) and c.axis == axis]
    if not on_axis:
        return None
    named = {clue.sign for clue in on_axis if clue.part is Part.DIRECTION and not clue.negated}
    denied = {clue.sign for clue in on_axis if clue.part is Part.DIRECTION and clue.negated}
    if named:
        return set() if named & denied else named
    lines = {clue.negated for clue in on_axis if clue.part is Part.LINE}
    return {0} - denied if lines == {False} else {-1, 0, 1} - denied - ({0} if lines else set())

"""Reads relations off natural language, by rule. It never sees the truth.

Each sentence is cut into one piece per object. A piece's directions place its object, reversed if
they are said of the player. An axis with several directions is unstated, so hedging earns nothing.
"""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from vagen_jax.judge.phrases import Part, Phrase, sentences
from vagen_jax.judge.relations import Relation, Relations

Place = tuple[int | None, int | None]

_NOWHERE: Place = (None, None)
_PLACING = (Part.DIRECTION, Part.LINE, Part.STRAIGHT, Part.SAME_CELL, Part.ON)
_MENTIONS = (Part.OBJECT, Part.PLAYER, Part.PRONOUN, Part.SCENERY)
_LONGEST_FRAGMENT = 6  # In words. A longer sentence with no object and no "it" is on another topic.
_MOST_CUTS = 6
_CUT_INSIDE_CLAUSE = -2.5  # Worth it only if both sides then state both axes.


class _Clue(NamedTuple):
    phrase: Phrase
    negated: bool


class _Claim(NamedTuple):
    mention: Phrase
    place: Place


def read_prose(text: str, kinds: Sequence[str]) -> Relations:
    claims: list[_Claim] = []
    for phrases, words in sentences(text, kinds):
        parts = {phrase.part for phrase in phrases}
        if Part.OBJECT in parts:
            for claim in _read_sentence(phrases):
                may_continue = claim.mention.definite and claim.place != _NOWHERE
                if not (
                    may_continue and (_complete_last(claims, claim) or _restates(claims, claim))
                ):
                    claims.append(claim)
        elif claims and (
            Part.PRONOUN in parts or words <= _LONGEST_FRAGMENT or claims[-1].place == _NOWHERE
        ):
            place = _place(_clues(phrases, 0, len(phrases), None))
            _complete_last(claims, claims[-1]._replace(place=place))
    return tuple(
        Relation(mention.kind, *place)
        for mention, place in claims
        for _ in range(mention.number * (place != _NOWHERE))
    )


def _complete_last(claims: list[_Claim], claim: _Claim) -> bool:
    """Add to the last claim, if this is about the same kind and states only what that left open."""
    if not claims or claims[-1].mention.kind != claim.mention.kind:
        return False
    (a, b), (c, d) = claims[-1].place, claim.place
    if None not in (a, c) or None not in (b, d):
        return False
    mention = claim.mention if claims[-1].place == _NOWHERE else claims[-1].mention
    claims[-1] = _Claim(mention, (c if a is None else a, d if b is None else b))
    return True


def _restates(claims: list[_Claim], claim: _Claim) -> bool:
    """Whether "the box" says only a part of what an earlier claim says of a box."""
    return None in claim.place and any(
        earlier.mention.kind == claim.mention.kind
        and all(new in (None, old) for old, new in zip(earlier.place, claim.place, strict=True))
        for earlier in claims
    )


def _without_other_landmarks(phrases: list[Phrase]) -> list[Phrase]:
    """Drops "left of the box" from "the target is left of the box and above me"."""
    kept: list[Phrase] = []
    for phrase in phrases:
        subject = next((each for each in reversed(kept) if _is_subject(each)), None)
        is_of_an_object = subject is not None and subject.part is Part.OBJECT
        is_landmark = phrase.part is Part.OBJECT and phrase.landmark
        if not (is_of_an_object and is_landmark and kept[-1].part in _PLACING):
            kept.append(phrase)
            continue
        while kept[-1].part not in _MENTIONS:
            kept.pop()
    return kept


def _read_sentence(phrases: list[Phrase]) -> list[_Claim]:
    phrases = _without_other_landmarks(phrases)
    objects = [index for index, phrase in enumerate(phrases) if phrase.part is Part.OBJECT]
    pieces = pairwise(_best_cuts(phrases, objects))
    places = [
        _places(_clues(phrases, start, end, index), phrases[index].number)
        for index, (start, end) in zip(objects, pieces, strict=True)
    ]
    # Objects that share a clause, or of which one is on the other, share a place.
    neighbours = list(pairwise(range(len(objects))))
    for empty, other in [*reversed(neighbours), *(pair[::-1] for pair in neighbours)]:
        first, last = sorted((objects[empty], objects[other]))
        between = phrases[first + 1 : last]
        joined = between and all(p.part is Part.ON or p.strength in (1, 2) for p in between)
        if joined and places[empty] == [_NOWHERE]:
            places[empty] = places[other]
    return [
        _Claim(phrases[index]._replace(number=1) if len(each) > 1 else phrases[index], place)
        for index, each in zip(objects, places, strict=True)
        for place in each
    ]


def _best_cuts(phrases: list[Phrase], objects: list[int]) -> list[int]:
    """Where each object's piece begins, then the end: the cuts that leave most pieces whole."""
    best: list[tuple[float, list[int]]] = [(0.0, [0])]
    for index, following in zip(objects, [*objects[1:], None], strict=True):
        cuts = [(len(phrases), 0.0)] if following is None else _cuts(phrases, index, following)
        best = [
            max(
                (worth + bonus + _wholeness(phrases, earlier[-1], cut, index), [*earlier, cut])
                for worth, earlier in best
            )
            for cut, bonus in cuts
        ]
    return best[0][1]


def _cuts(phrases: list[Phrase], index: int, following: int) -> list[tuple[int, float]]:
    breaks = [
        (place, phrases[place].strength / 10)
        for place in range(index + 1, following)
        if phrases[place].part is Part.BREAK
    ][-_MOST_CUTS:]
    if firm := [cut for cut in breaks if phrases[cut[0]].strength == 3]:
        return firm
    ends = [index + 1] if phrases[following].landmark else [index + 1, following]
    return breaks + [(place, _CUT_INSIDE_CLAUSE * bool(breaks)) for place in ends]


def _wholeness(phrases: list[Phrase], start: int, end: int, index: int) -> int:
    places = _places(_clues(phrases, start, end, index), phrases[index].number)
    return sum((2 - place.count(None)) ** 2 for place in places)


def _clues(phrases: list[Phrase], start: int, end: int, index: int | None) -> list[_Clue]:
    """What a piece says of the object at `index`, or of "it", as seen from the player."""
    piece = phrases[start:end]
    is_landmark = any(p.landmark and p.part in (Part.OBJECT, Part.PRONOUN) for p in piece)
    subject = next((at for at in reversed(range(start)) if _is_subject(phrases[at])), None)
    clues, negated = [], False
    for at, phrase in enumerate(piece, start):
        if _is_subject(phrase):
            subject = at
        if phrase.part is Part.NOT:
            negated = True
        elif phrase.part is Part.BREAK or _is_subject(phrase):
            negated = False
        elif phrase.part in _PLACING:
            said_of = None if subject is None else phrases[subject].part
            of_another = said_of is Part.OBJECT and subject != index and at < (index or 0)
            if said_of is Part.SCENERY and (subject or 0) >= start:
                continue
            if (of_another and is_landmark) or (phrase.part is Part.ON and said_of != Part.PLAYER):
                continue
            if said_of is Part.PLAYER and is_landmark:
                phrase = phrase._replace(sign=-phrase.sign)
            elif said_of is Part.PLAYER and index is None:
                continue
            clues.append(_Clue(phrase, negated))
    return clues


def _is_subject(phrase: Phrase) -> bool:
    return phrase.part in _MENTIONS and not phrase.landmark


def _places(clues: list[_Clue], number: int) -> list[Place]:
    """A plural may list several places: another begins wherever an axis comes up again."""
    if number < 2:
        return [_place(clues)]
    groups: list[list[_Clue]] = [[]]
    for clue in clues:
        if clue.phrase.axis in _axes([clue]) & _axes(groups[-1]):
            groups.append([])
        groups[-1].append(clue)
    return list(map(_place, groups))


def _axes(clues: Iterable[_Clue]) -> set[int]:
    return {p.axis for p, negated in clues if p.part is Part.DIRECTION and not negated}


def _place(clues: list[_Clue]) -> Place:
    stated = {phrase.part for phrase, negated in clues if not negated}
    if Part.DIRECTION not in stated and stated & {Part.SAME_CELL, Part.ON}:
        return 0, 0
    signs = [_signs(clues, axis) for axis in range(2)]
    if Part.STRAIGHT in stated and signs.count(None) == 1:
        signs = [{0} if each is None else each for each in signs]
    vertical, horizontal = (min(each) if each and len(each) == 1 else None for each in signs)
    return vertical, horizontal


def _signs(clues: list[_Clue], axis: int) -> set[int] | None:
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

"""Reads one sentence, by cutting it into a piece for each object.

A piece's directions place its object, and are reversed if they are said of the player.
"""

from dataclasses import dataclass, field
from itertools import accumulate, pairwise

from vagen_jax.judge.exact.prose.links import Link, split_links
from vagen_jax.judge.exact.prose.phrases import Part, Phrase
from vagen_jax.judge.exact.prose.places import (
    NOWHERE,
    PLACING,
    Place,
    mark_negated,
    place_of,
    places_of,
)

_MOST_CUTS = 6
_MOST_SHARED = 8  # Places or links that objects copy, so that claims grow only as the text does.
_CUT_INSIDE_CLAUSE = -2.5  # Worth it only if both sides then state both axes.


@dataclass
class Claim:
    """What a text says of one object."""

    mention: Phrase
    place: Place = NOWHERE
    denied: Place = NOWHERE  # Where it is said not to be, if that is all that is said.
    links: list[Link] = field(default_factory=list)


def read_claims(phrases: list[Phrase], earlier: Phrase | None) -> list[Claim]:
    """Returns the claims of a sentence that names objects. `earlier` is the last one before it."""
    phrases, links = split_links(phrases, earlier)
    sentence = _Sentence(phrases)
    objects = [index for index, phrase in enumerate(phrases) if phrase.part is Part.OBJECT]
    pieces = zip(objects, pairwise(sentence.best_cuts(objects)), strict=True)
    clues = [sentence.clues(start, end, index) for index, (start, end) in pieces]
    places = [places_of(each, phrases[i].number) for i, each in zip(objects, clues, strict=True)]
    # Objects that share a clause share a place.
    neighbours = list(pairwise(range(len(objects))))
    is_silent = [not any(clue.negated for clue in each) for each in clues]
    for empty, other in [*reversed(neighbours), *(pair[::-1] for pair in neighbours)]:
        first, last = sorted((objects[empty], objects[other]))
        between = phrases[first + 1 : last]
        joined = between and all(phrase.strength in (1, 2) for phrase in between)
        is_free = places[empty] == [NOWHERE] and is_silent[empty] and objects[empty] not in links
        if joined and is_free and objects[other] not in links:
            places[empty] = places[other][:_MOST_SHARED]
    hedged = _alternatives(phrases)
    claims: list[Claim] = []
    for index, each, said in zip(objects, places, clues, strict=True):
        mention, own_links = phrases[index], links.get(index, [])[:_MOST_SHARED]
        if len(each) > 1:
            mention = mention._replace(number=1, definite=False)
        denied = NOWHERE
        if each == [NOWHERE]:
            denied = place_of([clue._replace(negated=False) for clue in said if clue.negated])
        if index not in hedged:
            claims += [Claim(mention, place, denied, list(own_links)) for place in each]
    return claims


def read_fragment(phrases: list[Phrase]) -> Place:
    """Returns the place that a sentence without an object gives "it"."""
    return place_of(_Sentence(phrases).clues(0, len(phrases), None))


def _alternatives(phrases: list[Phrase]) -> set[int]:
    """Returns the indices of the objects beside an "or" that joins subjects or statements."""
    hedged: set[int] = set()
    last, is_open = None, False
    for at, phrase in enumerate(phrases):
        if phrase.part is Part.OBJECT:
            hedged |= {at} if is_open else set()
            last, is_open = at, False
        elif phrase.part is Part.OR and any(each.is_subject for each in phrases[at + 1 : at + 2]):
            is_open = True
            if last is not None and phrases[at - 1].part is not Part.SCENERY:
                hedged.add(last)
    return hedged


class _Sentence:
    """A sentence's phrases, each with the subject that it is said of."""

    def __init__(self, phrases: list[Phrase]) -> None:
        self.phrases = phrases
        indices = (at if phrase.is_subject else -1 for at, phrase in enumerate(phrases))
        self.subjects = list(accumulate(indices, max))  # Of each phrase, or -1.

    def best_cuts(self, objects: list[int]) -> list[int]:
        """Returns where each object's piece begins, and then the end of the last.

        Dynamic programming finds the cuts after which the pieces state the most axes.
        """
        # Each stage holds, for each cut, its best worth and the row before that leads to it. Rows
        # are in the order of their cuts so far, so that a tie goes to the later cuts.
        stages = [[(0, 0, 0.0)]]
        for index, following in zip(objects, [*objects[1:], None], strict=True):
            rows = []
            for cut, bonus in self._cuts(index, following):
                worth, before = max(
                    (worth + bonus + self._wholeness(start, cut, index), row)
                    for row, (_, start, worth) in enumerate(stages[-1])
                )
                rows.append((before, cut, worth))
            stages.append(sorted(rows))
        cuts, row = [], 0
        for stage in reversed(stages):
            row, cut, _ = stage[row]
            cuts.append(cut)
        return cuts[::-1]

    def clues(self, start: int, end: int, index: int | None) -> list[Phrase]:
        """Returns what a piece says of the object at `index`, or of "it", seen from the player."""
        phrases, piece = self.phrases, self.phrases[start:end]
        is_landmark = any(p.landmark and p.part in (Part.OBJECT, Part.PRONOUN) for p in piece)
        clues = []
        for at, phrase in enumerate(mark_negated(piece), start):
            if phrase.part not in PLACING and phrase.part is not Part.OR:
                continue
            subject = self.subjects[at]
            said_of = None if subject < 0 else phrases[subject].part
            of_another = said_of is Part.OBJECT and subject != index and at < (index or 0)
            if said_of is Part.SCENERY and subject >= start:
                continue
            if (of_another and is_landmark) or (phrase.part is Part.ON and said_of != Part.PLAYER):
                continue
            if said_of is Part.PLAYER and is_landmark:
                if not self._is_from_player(at):
                    phrase = phrase._replace(sign=-phrase.sign)
            elif said_of is Part.PLAYER and index is None:
                continue
            clues.append(phrase)
        return clues

    def _is_from_player(self, at: int) -> bool:
        """Returns whether a direction is as in "my left" or "below me", whoever the subject is."""
        before, after = self.phrases[at - 1], self.phrases[at + 1 : at + 2]
        is_before_me = any(p.part is Part.PLAYER and p.landmark and not p.owner for p in after)
        return is_before_me or (before.part is Part.PLAYER and before.owner)

    def _cuts(self, index: int, following: int | None) -> list[tuple[int, float]]:
        """Returns the indices where an object's piece may end, each with how natural that is."""
        phrases = self.phrases
        if following is None:
            return [(len(phrases), 0.0)]
        breaks = [
            (place, phrases[place].strength / 10)
            for place in range(index + 1, following)
            if phrases[place].part is Part.BREAK
        ][-_MOST_CUTS:]
        if firm := [cut for cut in breaks if phrases[cut[0]].strength == 3]:
            return firm
        is_new_clause = [phrase.strength for phrase in phrases[following - 2 : following]] == [2, 1]
        if is_new_clause and phrases[following].is_subject:  # As in ", and the target".
            return breaks[-2:-1]
        ends = [index + 1] if phrases[following].landmark else [index + 1, following]
        return breaks + [(place, _CUT_INSIDE_CLAUSE * bool(breaks)) for place in ends]

    def _wholeness(self, start: int, end: int, index: int) -> int:
        """Returns a score for how fully a piece places the object at `index`."""
        number = self.phrases[index].number
        places = places_of(self.clues(start, end, index), number)
        return sum((2 - place.count(None)) ** 2 for place in places) if number else 0

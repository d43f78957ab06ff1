"""Puts a text's sentences together into one account of the board."""

import operator
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

from vagen_jax.judge.exact.assertions import asserted, join_pronoun_sentences
from vagen_jax.judge.exact.prose.claims import Claim, read_claims, read_fragment
from vagen_jax.judge.exact.prose.idioms import normalize_spelling, remove_idioms
from vagen_jax.judge.exact.prose.moves import resolve_moves
from vagen_jax.judge.exact.prose.phrases import Part, Phrase, sentences
from vagen_jax.judge.exact.prose.places import NOWHERE, Place, place_beyond
from vagen_jax.judge.exact.relations import Relation, Relations, kinds_by_name

_LONGEST_FRAGMENT = 6  # In words. A longer sentence with no object and no "it" is on another topic.


def read_prose(text: str, max_objects: Mapping[str, int]) -> Relations:
    """Returns the objects that a text places, given how many of each kind a level can hold."""
    text = join_pronoun_sentences(normalize_spelling(asserted(text.replace("\\n", "\n"))))
    text, forecast = resolve_moves(text, kinds_by_name(max_objects))
    merged = _Claims(max_objects)
    merged.read(remove_idioms(text))
    merged.follow_links()
    merged.add_forecast(forecast)
    merged.drop_contradictions()
    return tuple(
        Relation(claim.mention.kind, *claim.place)
        for claim in merged.claims
        for _ in range(claim.mention.number * (claim.place != NOWHERE))
    )


class _Claims:
    """The claims of a text, with those about the same object merged."""

    def __init__(self, max_objects: Mapping[str, int]) -> None:
        self.max_objects = max_objects
        self.claims: list[Claim] = []
        self.places: dict[str, set[Place]] = defaultdict(set)  # Stated so far, by kind.
        self.denials: dict[str, set[Place]] = defaultdict(set)

    def read(self, text: str) -> None:
        """Adds the claims of each sentence of a normalised text."""
        for phrases, words in sentences(text, kinds_by_name(self.max_objects)):
            parts, last = {phrase.part for phrase in phrases}, self.claims[-1:]
            if Part.OBJECT in parts:
                for claim in read_claims(phrases, last[0].mention if last else None):
                    self._add(claim)
            elif last and (
                Part.PRONOUN in parts or words <= _LONGEST_FRAGMENT or last[0].place == NOWHERE
            ):
                self._complete_last(Claim(last[0].mention, read_fragment(phrases)))

    def follow_links(self) -> None:
        """Places each object that is given from another, as far as the signs settle it."""
        links = list(self._linked())
        for subject, other, (rows, columns) in links + links[::-1]:
            subject.place = _filled(subject.place, place_beyond(other.place, (rows, columns)))
            back = rows and -rows, columns and -columns
            other.place = _filled(other.place, place_beyond(subject.place, back))

    def add_forecast(self, told: list[str]) -> None:
        """Places the kinds that nothing else does, where these sentences would."""
        if not told:
            return
        placed = {claim.mention.kind: claim for claim in self._placed()}
        forecast = _Claims(self.max_objects)
        forecast.read(". ".join(told))
        forecast.claims = [
            *(Claim(claim.mention._replace(number=1), claim.place) for claim in placed.values()),
            *(
                replace(claim, place=NOWHERE) if claim.mention.kind in placed else claim
                for claim in forecast.claims
            ),
        ]
        forecast.follow_links()
        self.claims += [claim for claim in forecast._placed() if claim.mention.kind not in placed]

    def drop_contradictions(self) -> None:
        """Drops what the text also denies, and the places of a lone object that disagree."""
        for kind, most in self.max_objects.items():
            claims = [claim for claim in self._placed() if claim.mention.kind == kind]
            same = [claim for claim in claims if most == 1 and claim.mention.definite]
            is_torn = any(len({c.place[axis] for c in same} - {None}) > 1 for axis in range(2))
            # Among several holes, "the hole is not below" may be about another.
            denies = _is_part if len(claims) == 1 or most == 1 else operator.eq
            for claim in claims:
                is_denied = any(denies(place, claim.place) for place in self.denials[kind])
                if is_denied or (is_torn and claim.mention.definite):
                    claim.place = NOWHERE

    def _linked(self) -> Iterator[tuple[Claim, Claim, Place]]:
        """Yields the two ends of each link, and its offset. An end that has no claim gets one."""
        # "The box" is the last one placed before, or failing that the first one placed after.
        known = {claim.mention.kind: claim for claim in reversed(self._placed())}
        for claim in [claim for claim in self.claims if claim.mention.number]:
            mention, subject = claim.mention, claim
            if claim.place == NOWHERE and self._is_known(mention):
                subject = known.get(mention.kind, claim)
            for landmark, offset in claim.links:
                other = known.get(landmark.kind)
                if other is None:
                    other = Claim(landmark._replace(number=min(landmark.number, mention.number)))
                    self.claims.append(other)
                    if self._is_known(landmark):
                        known[landmark.kind] = other
                elif not self._is_known(landmark):
                    continue
                yield subject, other, offset
            if claim.place != NOWHERE or claim.links:
                known[mention.kind] = subject

    def _is_known(self, mention: Phrase) -> bool:
        """Returns whether this is one object that the text may have placed elsewhere."""
        return mention.number == 1 and (mention.definite or self.max_objects[mention.kind] == 1)

    def _placed(self) -> list[Claim]:
        return [claim for claim in self.claims if claim.place != NOWHERE and claim.mention.number]

    def _add(self, claim: Claim) -> None:
        """Adds a claim, unless it completes or repeats an earlier one."""
        mention = claim.mention
        if claim.denied != NOWHERE and mention.definite:
            self.denials[mention.kind].add(claim.denied)
        may_continue = mention.definite and mention.number and claim.place != NOWHERE
        if may_continue and self._complete_last(claim):
            return
        if may_continue and self._restates(claim):
            self.claims += [replace(claim, place=NOWHERE)] if claim.links else []
            return
        self.claims.append(claim)
        if mention.number:
            self.places[mention.kind].add(claim.place)

    def _complete_last(self, claim: Claim) -> bool:
        """Adds to the last claim, if this is of its kind and states only what that left open."""
        if not self.claims or (last := self.claims[-1]).mention.kind != claim.mention.kind:
            return False
        if any(None not in pair for pair in zip(last.place, claim.place, strict=True)):
            return False
        if last.place == NOWHERE:
            last.mention = claim.mention
        elif not last.mention.number and claim.mention.number:
            return False
        last.place = _filled(last.place, claim.place)
        last.links += claim.links
        if last.mention.number:
            self.places[last.mention.kind].add(last.place)
        return True

    def _restates(self, claim: Claim) -> bool:
        """Returns whether "the box" repeats part of an earlier claim, or that one is on it."""
        return (None in claim.place or claim.place == (0, 0)) and any(
            _is_part(claim.place, place) for place in self.places[claim.mention.kind]
        )


def _is_part(part: Place, whole: Place) -> bool:
    """Returns whether `whole` has every sign that `part` states."""
    return all(sign in (None, other) for sign, other in zip(part, whole, strict=True))


def _filled(place: Place, more: Place) -> Place:
    """Returns `place` with its open axes taken from `more`, unless the two disagree."""
    (a, b), (c, d) = place, more
    if not _is_part(place, filled := (a if c is None else c, b if d is None else d)):
        return place
    return filled

"""Finds the words that place one object from another, as in "the target is left of the box"."""

from typing import NamedTuple

from vagen_jax.judge.exact.prose.phrases import MENTIONS, Part, Phrase
from vagen_jax.judge.exact.prose.places import PLACING, Place, mark_negated, place_of

_WITHOUT_DIRECTION = (Part.ON, Part.NEAR, Part.BEYOND)


class Link(NamedTuple):
    """The place of one object as seen from another, which is the landmark."""

    landmark: Phrase
    offset: Place  # Of the object, from the landmark.


def split_links(
    phrases: list[Phrase], earlier: Phrase | None
) -> tuple[list[Phrase], dict[int, list[Link]]]:
    """Returns the phrases that are left, and the links of the object at each index among them.

    `earlier` is the last object of the sentences before, which an "it" may stand for.
    """
    kept: list[Phrase] = []
    links: dict[int, list[Link]] = {}
    subject: int | None = None  # Its index, if the clause is about an object.
    last_object: int | None = None  # What "which" stands for.
    taken: Phrase | None = None  # What it stands for instead, if that has been taken out.
    named = earlier  # The last object that was named.
    it = earlier  # The last one before the subject. None stands for the player.
    for at, phrase in enumerate(phrases):
        landmark = it if phrase.part is Part.PRONOUN else phrase
        is_of_a_thing = phrase.landmark and landmark and landmark.part is not Part.PLAYER
        if landmark and is_of_a_thing and subject is not None and (words := _take_words(kept)):
            if landmark.part is Part.OBJECT:
                links.setdefault(subject, []).append(Link(landmark, _offset(words)))
                named = landmark._replace(definite=True)
            last_object, taken = None, landmark._replace(definite=True, landmark=False)
            continue
        if phrase.relative and last_object is None and taken:
            phrase = taken
        if subject is not None and _is_shared_cell(kept, phrases[at : at + 2]):
            links.setdefault(subject, []).append(Link(kept[-3], (0, 0)))
            continue
        if phrase.part is Part.OBJECT:
            if phrase.is_subject:
                subject, it = len(kept), named
            last_object, named = len(kept), phrase._replace(definite=True)
        elif phrase.part is Part.PRONOUN and phrase.is_subject:
            subject = subject if last_object is None else last_object
        elif phrase.is_subject:
            subject = None
            named = None if named is earlier and phrase.part is Part.PLAYER else named
        elif phrase.part is Part.PRONOUN and it is None:
            named = None
        elif phrase.part is Part.PLAYER and phrase.definite:  # "The agent" may be "it"; "me" not.
            it = None
        kept.append(phrase)
    return kept, links


def _take_words(kept: list[Phrase]) -> list[Phrase]:
    """Removes the last phrases, which lead up to a landmark, and returns them."""
    if kept[-1].part not in (*PLACING, Part.BEYOND):
        return []
    # In "to my left and next to the target", only the last words are about the target.
    is_short = kept[-1].part in _WITHOUT_DIRECTION
    words: list[Phrase] = []
    while kept[-1].part not in MENTIONS and kept[-1].strength < 2:
        is_players = kept[-1].part is Part.DIRECTION and kept[-2].owner
        if is_players or (is_short and kept[-1].part in (Part.DIRECTION, Part.BREAK)):
            break
        words.append(kept.pop())
    return words[::-1]


def _offset(words: list[Phrase]) -> Place:
    """Returns the offset from a landmark that these words give.

    What lies behind a landmark lies the same way from the player, as what is on it does.
    """
    words = [Phrase(Part.ON) if word.part is Part.BEYOND else word for word in words]
    return place_of(mark_negated(words))


def _is_shared_cell(kept: list[Phrase], coming: list[Phrase]) -> bool:
    """Returns whether this is "the box and the target are in the same cell".

    It is not if a landmark follows, as in "as the player".
    """
    parts = [phrase.part for phrase in kept[-3:] + coming]
    is_pair = parts[:4] == [Part.OBJECT, Part.BREAK, Part.OBJECT, Part.SAME_CELL]
    return is_pair and kept[-2].strength == 1 and not any(p.landmark for p in coming[1:])

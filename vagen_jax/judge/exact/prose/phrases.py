"""Cuts English into the few kinds of phrase that say where things are."""

import re
from collections.abc import Iterator, Mapping
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

from vagen_jax.judge.exact.assertions import NONE_OF, NOT, PLAYER
from vagen_jax.judge.exact.prose.idioms import COUNT, STEP, WAY


class Part(Enum):
    """The role that a phrase plays in saying where things are."""

    OBJECT = auto()
    PLAYER = auto()
    PRONOUN = auto()  # "it"
    SCENERY = auto()  # "a wall"
    DIRECTION = auto()
    LINE = auto()  # A bare "row" or "column": the player's own, unless a direction says otherwise.
    ALIGNED = auto()  # "in line": no offset along whichever axis goes unstated.
    STRAIGHT = auto()  # "directly": the same, but only beside one clear direction.
    NEAR = auto()  # "next to", or "two steps": as "directly", unless it is "diagonally".
    DIAGONAL = auto()
    BEYOND = auto()  # Further along the same line from the player.
    SAME_CELL = auto()
    ON = auto()  # "is on", before an object.
    NOT = auto()
    OR = auto()
    BREAK = auto()


class Phrase(NamedTuple):
    """A word or a few, reduced to what matters for placing objects."""

    part: Part
    axis: int = 0  # Of a direction or a line: 0 is vertical.
    sign: int = 0
    strength: int = 0  # Of a break.
    kind: str = ""  # Of an object.
    number: int = 1
    definite: bool = False
    landmark: bool = False  # Something is placed from it, as in "left of the box" or "my left".
    owner: bool = False  # The "my" of "my left".
    relative: bool = False  # Of "which", as opposed to "it".
    has_verb: bool = False  # Of an "and" that begins a statement of its own, as in "and is left".
    negated: bool = False  # A "not" governs it. `mark_negated` sets this.

    @property
    def is_subject(self) -> bool:
        return self.part in MENTIONS and not self.landmark


MENTIONS = (Part.OBJECT, Part.PLAYER, Part.PRONOUN, Part.SCENERY)


_COUNTS = {"both": 2} | {
    word: number
    for number, spelt in enumerate(["two", "three", "four", "five", "six", "seven", "eight"], 2)
    for word in (spelt, str(number))
}
_OWNERS = ("my", "your", "our", "mine", "yours", "its")
_CELL = r"(?:cell|square|tile|spot|position|place|location|space|coordinates)"
_UNLESS_NAMED = r"(?!(?: is)?[ :=]*(?:\d|un(?:known|specified|clear)|null|not (?:given|known)))"
_THEN_A_WAY = (
    r"(?= (?:(?:further|farther|over|off|to|on|the|my|your|its|\w+'s) ){0,4}"
    rf"(?:{WAY}|above|below|beneath|under|higher|lower)\b)"
)

_FIXED: tuple[tuple[str, Phrase], ...] = (
    (r"same row and (?:the )?(?:same )?col(?:umn)?\b", Phrase(Part.SAME_CELL)),
    (
        rf"(?:same|shar\w+ (?:a|one)) {_CELL}|co ?located|coincides?|overlaps?",
        Phrase(Part.SAME_CELL),
    ),
    (
        rf"(?:on|at|in|shar\w+|occup\w+)(?= (?:the )?(?:my|your|our|\w+'s) {_CELL}\b)",
        Phrase(Part.SAME_CELL),
    ),
    (rf"(?:on|at|in) the {_CELL}(?= (?:where|that|of|i|you|we|the)\b)", Phrase(Part.SAME_CELL)),
    (
        r"same (?:row|level|height|horizontal line)|horizontally aligned|aligned horizontally"
        r"|level with|row ?[:=] ?same",
        Phrase(Part.DIRECTION, 0, 0),
    ),
    (
        r"same (?:col(?:umn)?|vertical line)|vertically (?:aligned|in line)|aligned vertically"
        r"|col(?:umn)? ?[:=] ?same",
        Phrase(Part.DIRECTION, 1, 0),
    ),
    (
        r"above|up(?:per|wards?)?|top|high(?:er)?|north\w*|overhead|over(?= (?:me|you|the|our)\b)",
        Phrase(Part.DIRECTION, 0, -1),
    ),
    (
        r"below|down(?:wards?)?|bottom|low(?:er)?|south\w*|beneath|under(?:neath)?",
        Phrase(Part.DIRECTION, 0, 1),
    ),
    (r"left(?:wards?|most)?|west\w*", Phrase(Part.DIRECTION, 1, -1)),
    (r"right(?:wards?|most)?|east\w*", Phrase(Part.DIRECTION, 1, 1)),
    (rf"(?:row|height|horizontal line){_UNLESS_NAMED}", Phrase(Part.LINE, 0)),
    (rf"(?:col(?:umn)?|vertical line){_UNLESS_NAMED}", Phrase(Part.LINE, 1)),
    (r"same|aligned|in line|level|no \w+ (?:offset|shift)", Phrase(Part.ALIGNED)),
    (r"directly|straight|immediate(?:ly)?|due", Phrase(Part.STRAIGHT)),
    (
        rf"next(?= to\b)|adjacent|beside|neighbou?ring|(?:one|1|a|single) {STEP} away"
        rf"|(?:(?:{COUNT}|a|single) {STEP}|just|(?:(?<=is )|(?<=be ))(?:{COUNT})){_THEN_A_WAY}",
        Phrase(Part.NEAR),
    ),
    (r"diagonal(?:ly)?", Phrase(Part.DIAGONAL)),
    (r"behind|beyond|past", Phrase(Part.BEYOND)),
    (rf"{NOT}|rather than|instead of|different|nowhere", Phrase(Part.NOT)),
    (r"or", Phrase(Part.OR)),
    (r"which", Phrase(Part.PRONOUN, relative=True)),
    (
        r"and(?= (?:is|am|are|will|lies|sits|stands|remains|stays)\b)",
        Phrase(Part.BREAK, strength=1, has_verb=True),
    ),
    (r"and|plus|as well as", Phrase(Part.BREAK, strength=1)),
    (
        r"but|while|whereas|though|although|so|meanwhile|because|since",
        Phrase(Part.BREAK, strength=2),
    ),
)
_PUNCTUATION = {"&": 1, ",": 2, "(": 0, ")": 0, ";": 3, "|": 2, "•": 3}

_ARTICLE = r"(?:(?:the|a|an|one|another|each|both|that|this|other|first|second|nearest) )"
_OVER_OR_UNDER = "above|below|beneath|under|underneath|over"
_LANDMARK_LEAD = re.compile(
    r"(?:\b(?:of|from|than|as|where|(?:relative|respect|compared|next|equal|identical|adjacent) to"
    rf"|(?<!, )with|taking|beside|behind|beyond|past) {_ARTICLE}*"
    rf"|\b(?:{_OVER_OR_UNDER}) {_ARTICLE}+)$"
)
_BARE_LANDMARK_LEAD = re.compile(rf"\b(?:{_OVER_OR_UNDER}|of ,) {_ARTICLE}?$|\bnot [\w ]+, the $")
_POSSESSIVE = re.compile(r"'s\b(?! (?:row|column|position|location) (?:is|will))")
# As opposed to "I look at the goal".
_BEFORE_ON = re.compile(
    r"\b(?:player|myself|yourself|me|box|boxes|crate|is|am|are|be|m|re|s|not|longer|\w+n't|ends?|"
    r"(?:stand|land|sit|rest|stay|remain|locat|position|plac)\w*) "
    r"(?:(?:already|yet|still|safely|finally|directly|both|all|will) )?$"
)
_ABSENT = re.compile(rf"{NONE_OF}$")
_LOOK_BACK = 48  # Characters, so that reading takes time in proportion to the text.


def sentences(text: str, names: Mapping[str, str]) -> Iterator[tuple[list[Phrase], int]]:
    """Yields each sentence's phrases, and its length in words. `names` gives each name's kind."""
    last_kind = None
    for sentence in re.split(r"[.!?\n]", text):
        phrases: list[Phrase] = []
        player_is_subject = in_plural = False
        for found in _scanner(tuple(names)).finditer(sentence):
            group, word = str(found.lastgroup), found[0]
            if group.startswith("fixed"):
                phrases.append(_FIXED[int(group.removeprefix("fixed"))][1])
                player_is_subject &= not phrases[-1].is_subject
            elif group == "mark":
                phrases.append(Phrase(Part.BREAK, strength=_PUNCTUATION[word]))
            elif group == "on":
                if _BEFORE_ON.search(sentence, max(found.start() - _LOOK_BACK, 0), found.start()):
                    phrases.append(Phrase(Part.ON))
            elif group != "other" or (last_kind and not in_plural):
                phrase = _mention(found, names, last_kind, player_is_subject)
                if phrase.part is Part.OBJECT and phrases and phrases[-1].part is Part.ON:
                    phrase = phrase._replace(landmark=True)
                if phrase.part is Part.OBJECT:
                    last_kind, in_plural = phrase.kind, phrase.number > 1
                if not phrase.landmark:
                    player_is_subject = phrase.part is Part.PLAYER
                phrases.append(phrase)
        yield phrases, len(re.findall(r"[\w']+", sentence))


def _mention(
    found: re.Match[str], names: Mapping[str, str], last_kind: str | None, player_is_subject: bool
) -> Phrase:
    """Returns the phrase for a match that names an object, the player, scenery or a pronoun."""
    group, lead = found.lastgroup, found.string[max(found.start() - _LOOK_BACK, 0) : found.start()]
    is_object = group in ("object", "other")
    owner = found[0] in _OWNERS or bool(
        group != "pronoun" and _POSSESSIVE.match(found.string, found.end())
    )
    landmark = bool(
        owner
        or _LANDMARK_LEAD.search(lead)
        # In terse notes, "box above target below" places two objects.
        or ((player_is_subject or not is_object) and _BARE_LANDMARK_LEAD.search(lead))
    )
    if group == "other":
        return Phrase(Part.OBJECT, kind=str(last_kind), landmark=landmark)
    if group != "object":
        part = Part[str(group).upper()]
        return Phrase(part, definite=lead.endswith("the "), landmark=landmark, owner=owner)
    before = (lead.split() or [""])[-1]
    number = _COUNTS.get(before, 2) if found["plural"] else 1
    is_known = before == "the" or (landmark and before not in ("a", "an", "another", "other"))
    return Phrase(
        Part.OBJECT,
        kind=names[found["name"]],
        number=0 if _ABSENT.search(lead) else number,
        definite=is_known and not found["label"],
        landmark=landmark,
        owner=owner,
    )


@lru_cache(maxsize=16)
def _scanner(names: tuple[str, ...]) -> re.Pattern[str]:
    """Returns one pattern for every phrase. The name of the group that matches tells which."""
    name = "|".join(map(re.escape, names))
    words = [
        rf"(?P<object>(?P<name>{name})(?:(?P<plural>e?s)|(?P<label> ?#?\d+))?)",
        rf"(?P<other>(?:another|the other)(?: one)?(?! (?:{name}|side|{_CELL})))",
        *(f"(?P<fixed{number}>{pattern})" for number, (pattern, _) in enumerate(_FIXED)),
        rf"(?P<on>(?:on|at|in|inside|covers?|covering|occup(?:y|ies))"
        rf"(?= (?:{_ARTICLE}|its |their )?(?:{name})s?\b(?!'s)))",
        rf"(?P<player>{PLAYER}|me|us|myself|yourself|my|your|our|mine|yours)",
        r"(?P<scenery>walls?|obstacles?)",
        r"(?P<pronoun>its?|they|that one)",
    ]
    return re.compile(rf"\b(?:{'|'.join(words)})\b|(?P<mark>[{''.join(_PUNCTUATION)}])")

"""Cuts English into the few kinds of phrase that say where things are. `prose.py` reads them."""

import re
from collections.abc import Iterator, Sequence
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

from vagen_jax.judge.relations import kinds_by_name


class Part(Enum):
    OBJECT = auto()
    PLAYER = auto()
    PRONOUN = auto()  # "it"
    SCENERY = auto()  # "a wall"
    DIRECTION = auto()
    LINE = auto()  # A bare "row" or "column": the player's own, unless a direction says otherwise.
    STRAIGHT = auto()  # "directly": no offset along whichever axis goes unstated.
    SAME_CELL = auto()
    ON = auto()  # "is on", before an object.
    NOT = auto()
    BREAK = auto()


class Phrase(NamedTuple):
    part: Part
    axis: int = 0  # Of a direction or a line: 0 is vertical.
    sign: int = 0
    strength: int = 0  # Of a break.
    kind: str = ""  # Of an object.
    number: int = 1
    definite: bool = False
    landmark: bool = False  # Something is placed from it, as in "left of the box" or "my left".


_COUNTS = {"no": 0, "both": 2} | {
    word: number
    for number, spelt in enumerate(["two", "three", "four", "five", "six", "seven", "eight"], 2)
    for word in (spelt, str(number))
}
_PLAYER = r"player|agent|character|avatar|hero|piece|i|you|we|me|us|myself|yourself"
_CELL = r"(?:cell|square|tile|spot|position|place|location|space|coordinates)"
_UNLESS_NAMED = r"(?!(?: is)?[ :=]*(?:\d|un(?:known|specified|clear)|null))"
_WAY = r"(?:up|down|left|right|north|south|east|west)(?:wards?)?"
_SIDE = r"(?:top|bottom|upper|lower|left|right)"
_ORDINAL = r"first|second|third|fourth|fifth|sixth|last|\d+(?:st|nd|rd|th)"
_WAYS = rf"(?:(?:,|and|then|to|the|one|once|twice|steps?|cells?|further) )*{_WAY}\b(?! of\b)"

# In order. Each takes out words that look like a direction and are none, or evens out spelling.
_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"’", "'"),
        (r"\\n", "\n"),
        (r"\.\.\.|,", " , "),
        (r"(?:[^\S\n]|[-_*`\"–—])+", " "),
        (r"\b(north|south|top|upper|bottom|lower)(?=east|west|left|right)", r"\1 "),
        (
            r"\b(?:own|current|very|exact|exactly|"
            r"precisely|hand|also|(?:right )?now|then(?= be))\b ?",
            "",
        ),
        (r"\b(?:my|your|our) (?=player|agent|character|avatar|piece)", "the "),
        (r"\b(?:my|your|our) (?=(?:row|column|position|location) (?:is|will))", "the player's "),
        (r"\b(?:row|column) wise\b", ""),
        (r"\b(back|end|ends|ended|take|takes|wind|winds) up\b", r"\1"),
        (r"\b(?:line|lines|lined) up\b", "aligned"),
        (r"\b(?:all|that's) right\b|\bright (?=next|beside|where|here|there|on\b|in\b|at\b)", ""),
        (
            r"\b(is|are|be|am|sits|lies|'s) right (?=(?:above|below|under\w*|beneath) \w)",
            r"\1 due ",
        ),
        (r"\bon top of\b", "on"),
        # A place on the board, as opposed to one seen from the player.
        (rf"\b(?:at|in|on) the (?:{_SIDE} ){{1,2}}(?:\w+ )?of the (?:grid|board|room|map)\b", ""),
        (rf"\b(?:{_SIDE} ){{2}}corner\b(?! (?:of|from|relative)\b)", ""),
        (rf"\b(?:\w+most|{_ORDINAL}) (?:row|column)\b(?! {_SIDE}| above| below| to)", ""),
        # A move, as opposed to a place.
        (rf"\b(?:push|shov|slid|pull|mov)\w* (?:the |a )?(?:box|crate|it) (?:{_WAYS} ?)+", ", "),
        (
            rf"\b(?:push\w*|mov(?:e|es|ed|ing)|go(?:es|ing)?|walk\w*|stepping|head(?:s|ing)?) "
            rf"(?>(?:{_WAYS} ?)+)(?!to (?:reach|get|find))",
            ", ",
        ),
    )
]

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
    (
        r"directly|straight|immediately|due|same|aligned|in line|level|no \w+ (?:offset|shift)",
        Phrase(Part.STRAIGHT),
    ),
    (
        r"not|\w+n't|cannot|never|neither|nor|rather than|instead of|different|nowhere",
        Phrase(Part.NOT),
    ),
    (r"walls?|obstacles?", Phrase(Part.SCENERY)),
    (r"and|plus|as well as", Phrase(Part.BREAK, strength=1)),
    (r"but|while|whereas|though|although|so|meanwhile", Phrase(Part.BREAK, strength=2)),
)
_PUNCTUATION = {"&": 1, ",": 2, "(": 0, ")": 0, ";": 3, "|": 2, "•": 3}

_ARTICLE = r"(?:(?:the|a|an|one|another|each|both|that|this|other|first|second|nearest) )"
_OVER_OR_UNDER = "above|below|beneath|under|underneath|over"
_LANDMARK_LEAD = re.compile(
    rf"(?:\b(?:of|from|than|as|where|(?:relative|respect|compared|next|equal|identical) to"
    rf"|(?<!, )with|taking) {_ARTICLE}*|\b(?:{_OVER_OR_UNDER}) {_ARTICLE}+)$"
)
_BARE_LANDMARK_LEAD = re.compile(rf"\b(?:{_OVER_OR_UNDER}|of ,) {_ARTICLE}?$|\bnot [\w ]+, the $")
_POSSESSIVE = re.compile(r"'s\b(?! (?:row|column|position|location) (?:is|will))")
_LOOK_BACK = 48  # Characters, so that reading takes time in proportion to the text.


def sentences(text: str, kinds: Sequence[str]) -> Iterator[tuple[list[Phrase], int]]:
    """Each sentence's phrases, and its length in words."""
    text, last_kind = text.lower(), None
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    names = kinds_by_name(kinds)
    for sentence in re.split(r"[.!?\n]", text):
        phrases: list[Phrase] = []
        player_is_subject = in_plural = False
        for found in _scanner(tuple(names)).finditer(sentence):
            group, word = str(found.lastgroup), found[0]
            if group.startswith("fixed"):
                phrases.append(_FIXED[int(group.removeprefix("fixed"))][1])
            elif group == "mark":
                phrases.append(Phrase(Part.BREAK, strength=_PUNCTUATION[word]))
            elif group == "on":
                phrases.append(Phrase(Part.ON))
            elif group != "other" or (last_kind and not in_plural):
                phrase = _mention(found, names, last_kind, player_is_subject)
                if phrase.part is Part.OBJECT:
                    last_kind, in_plural = phrase.kind, phrase.number > 1
                if not phrase.landmark:
                    player_is_subject = phrase.part is Part.PLAYER
                phrases.append(phrase)
        yield phrases, len(re.findall(r"[\w']+", sentence))


def _mention(
    found: re.Match[str], names: dict[str, str], last_kind: str | None, player_is_subject: bool
) -> Phrase:
    group, lead = found.lastgroup, found.string[max(found.start() - _LOOK_BACK, 0) : found.start()]
    is_object = group in ("object", "other")
    landmark = bool(
        found[0] in ("my", "your", "our", "mine", "yours", "its")
        or (group != "pronoun" and _POSSESSIVE.match(found.string, found.end()))
        or _LANDMARK_LEAD.search(lead)
        # In terse notes, "box above target below" places two objects.
        or ((player_is_subject or not is_object) and _BARE_LANDMARK_LEAD.search(lead))
    )
    if group == "other":
        return Phrase(Part.OBJECT, kind=str(last_kind), landmark=landmark)
    if group != "object":
        return Phrase(Part.PLAYER if group == "player" else Part.PRONOUN, landmark=landmark)
    before = (lead.split() or [""])[-1]
    number = _COUNTS.get(before, 2) if found["plural"] else int(before != "no")
    definite = (before == "the" or landmark) and not found["label"]
    return Phrase(
        Part.OBJECT, kind=names[found["name"]], number=number, definite=definite, landmark=landmark
    )


@lru_cache(maxsize=16)
def _scanner(names: tuple[str, ...]) -> re.Pattern[str]:
    name = "|".join(map(re.escape, names))
    words = [
        rf"(?P<object>(?P<name>{name})(?:(?P<plural>e?s)|(?P<label> ?#?\d+))?)",
        rf"(?P<other>(?:another|the other)(?: one)?(?! (?:{name}|side|{_CELL})))",
        rf"(?P<on>(?:(?<=player )|(?:is|am|are|be|m|re|ends?|stand\w*|land\w*|sit\w*|rest\w*) )"
        rf"(?:on|at|in|inside)(?= {_ARTICLE}?(?:{name})\b(?!'s (?!{_CELL}))))",
        *(f"(?P<fixed{number}>{pattern})" for number, (pattern, _) in enumerate(_FIXED)),
        rf"(?P<player>{_PLAYER}|my|your|our|mine|yours)",
        r"(?P<pronoun>its?|which|they|that one)",
    ]
    return re.compile(rf"\b(?:{'|'.join(words)})\b|(?P<mark>[{''.join(_PUNCTUATION)}])")

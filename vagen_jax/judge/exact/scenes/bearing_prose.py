"""Reads which way Navigation's objects lie off a text, by rule."""

import re
from collections.abc import Iterator
from itertools import pairwise

from vagen_jax.envs_jax.navigation.things import NAMES
from vagen_jax.judge.exact.assertions import NONE_OF, NOT, PLAYER, asserted, with_pronouns_joined

TARGET = "target"
_ALIASES = {name: name for name in (*NAMES, TARGET)} | {
    "goal": TARGET,
    "destination": TARGET,
    "tv": "television",
    "refrigerator": "fridge",
    "washing machine": "washer",
    "ball": "basketball",
    "present": "gift",
    "trash can": "bin",
    "garbage can": "bin",
}
_NAME = "|".join(_ALIASES)
_MENTION = re.compile(rf"({NONE_OF})?\b({_NAME}|furniture|wall|obstacle)s?\b")
_WAYS = {
    "ahead": r"ahead|front|forwards?",
    "behind": r"behind|back|backwards?|rear",
    "left": r"left",
    "right": r"right",
}
_WAY = "|".join(_WAYS.values())
_VIEW = "view|frame|image|picture|screen"
# Moves, idioms and landmarks, in which a direction places nothing.
_NO_PLACE = re.compile(
    rf"\b(?:mov|turn|step|walk|go|rotat|look)\w* (?:(?:to|the|my|and|then|{_WAY})\b ?)+"
    r"|\bright (?=ahead|in front|behind|there|here|next|now)"
    rf"|\b(?:behind|(?:{_WAY}) of) (?:an?|the) (?!player|agent|robot|camera|{_VIEW})"
    r"|\b(?:and|while|with) (?:an?|the|there) (?!little|bit|few|touch).*"
)
_WORDS = r"(?:(?!\b(?:but|so|and)\b)[^,]){0,40}"
# "Not ahead and to the left" denies the whole.
_DENIAL = re.compile(
    rf"\b(?:{NOT})\b(?:{_WORDS}\b(?:{_WAY})\b{_WORDS}\band (?!it\b|is\b|must\b|will\b))?{_WORDS}"
)
_HEDGE = re.compile(rf"\b(?:{_WAY})\b[^.]{{0,20}}\bor\b[^.]{{0,20}}\b(?:{_WAY})\b")
_LINK = re.compile(r" ?(?:,|,? ?(and|or)) (?:the |an? )?")
_HOURS = (
    *("ahead", "ahead right", "ahead right", "right", "behind right", "behind right"),
    *("behind", "behind left", "behind left", "left", "ahead left", "ahead left"),
)
# Where an object lies, if the player is so placed from it. One faces what one is "in front of".
_INVERSES = {
    "facing away from": "behind",
    "facing": "ahead",
    "front": "ahead",
    "behind": "ahead",
    "ahead": "behind",
    "past": "behind",
    "left": "right",
    "right": "left",
}
_INVERSE = "|".join(_INVERSES)
_FROM_OBJECT = re.compile(
    rf"\b(?:{PLAYER})(?:'m|'re|'ll be| am| is| are| will be) (?P<not>not )?(?P<words>(?:(?:"
    rf"{_INVERSE}|now|standing|directly|just|slightly|a little|to|on|the|in|of|side|and|or) )"
    rf"{{1,12}}?)(?:the|an?) (?P<name>{_NAME})\b"
)
_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"\b(?:takes?|taking) (?=(?:\w+ ){1,2}steps?\b)", "move "),
        (r"\b(?:a few|an?|one|two|three|four|five|six|several|\d{1,3}) (?:steps?|moves?) ", ""),
        (rf"\b(?:{_WAY}) (?=wall)", ""),
        # What the camera shows is ahead.
        (rf"\b(left|right) (?:\w+ )?of (?:the|my) (?:{_VIEW})\b", r"ahead \1"),
        (rf"\bin the (?:cent(?:er|re)|middle) of (?:the|my) (?:{_VIEW})\b", "ahead"),
    )
]


def read_directions(text: str) -> list[tuple[str, str]]:
    """Returns each object that a text places, with its direction, such as "ahead left"."""
    stated, denied = [], set()
    for name, piece in _pieces(text):
        stated.append((name, _ways(_DENIAL.sub(" ", piece))))
        for denial in _DENIAL.findall(piece):
            # "Not straight ahead" leaves "ahead left" standing, and "not ahead" does not.
            denied.add((name, _ways(denial), bool(re.search("directly|straight", denial))))
    return [
        (name, " ".join(ways))
        for name, ways in dict.fromkeys(stated)
        if not any(
            other == name and some and (some == ways if is_exact else set(some) <= set(ways))
            for other, some, is_exact in denied
        )
    ]


def _pieces(text: str) -> Iterator[tuple[str, str]]:
    """Yields each mention of an object, with the words that are about it."""
    waiting = None  # Named and not placed, so that the next sentence may place it.
    for sentence in re.split(r"[!?;\n]|\.(?!\d)", _plainly(text)):
        first, *parts = _MENTION.split(sentence)
        absent, names, after = parts[::3], parts[1::3], parts[2::3]
        if not names and waiting:
            absent, names, pieces = [None], [waiting], [first]
        elif names and _is_placing(first) and not _is_placing(after[-1]):
            pieces = [first, *after[:-1]]  # As in "to my left is a lamp".
            pieces = _shared(pieces[::-1], after[-2::-1])[::-1]
        else:
            pieces = _shared(after, after[:-1])
        for is_absent, name, piece in zip(absent, names, pieces, strict=True):
            waiting = None if _is_placing(piece) else name
            if name in _ALIASES:
                yield _ALIASES[name], f"not {piece}" if is_absent else piece


def _shared(pieces: list[str], between: list[str]) -> list[str]:
    """Gives "the lamp and" the words of the next object. After "the lamp or", neither has any."""
    pieces, hedged = list(pieces), set()
    for (one, following), words in reversed(
        list(zip(pairwise(range(len(pieces))), between, strict=True))
    ):
        if (link := _LINK.fullmatch(words)) and link[1] == "or":
            hedged |= {one, following}
        elif link and link[1]:
            pieces[one] = pieces[following][:200]
    return ["" if index in hedged else piece for index, piece in enumerate(pieces)]


def _plainly(text: str) -> str:
    """Rewrites a text so that every direction is one of `_WAYS`, as seen from the player."""
    text = with_pronouns_joined(asserted(re.sub(r"[-_\"*]", " ", text)))
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    text = re.sub(r"\b(\d\d?) o'? ?clock", lambda found: _HOURS[int(found[1]) % 12], text)
    return _FROM_OBJECT.sub(_inverted, text)


def _inverted(found: re.Match[str]) -> str:
    words = re.sub(r"\bright (?=in front|behind)", "", found["words"])
    if not (ways := [_INVERSES[word] for word in re.findall(_INVERSE, words)]):
        return found[0]
    joiner = " or " if " or " in words else " "
    return f"the {found['name']} is {found['not'] or ''}{joiner.join(ways)}"


def _is_placing(piece: str) -> bool:
    return bool(_ways(_DENIAL.sub(" ", piece)))


def _ways(piece: str) -> tuple[str, ...]:
    piece = _NO_PLACE.sub(" ", piece)
    if _HEDGE.search(piece):
        return ()
    return tuple(way for way, words in _WAYS.items() if re.search(rf"\b(?:{words})\b", piece))

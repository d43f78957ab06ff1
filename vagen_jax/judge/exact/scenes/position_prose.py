"""Reads the centres of PrimitiveSkill's objects off a text, by rule."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from vagen_jax.judge.exact.assertions import NOT, asserted

Centre = tuple[int, ...]

_NUMBER = r"(?<![\d.])[-+]?\d{1,6}(?:\.\d{1,20})?"
_POINT = rf"({_NUMBER})" + rf"(?:mm|and|[\s,;yz=:\"']){{1,12}}({_NUMBER})" * 2
_LABELLED = rf"\b([xyz])[\"']? ?(?:[=:]|is) ?({_NUMBER})"
_LABELLED_POINT = re.compile(r"(?:mm|and|[\s,;\"']){1,12}".join([_LABELLED] * 3))
_EITHER = "either"
_OTHERS = "target", "gripper", _EITHER  # Whatever follows these is no object's centre.
_BESIDE = (
    r"\b(?:on|onto|on top of|in|into|inside|by|above|over"
    r"|(?:at|to|reach\w{0,3})(?= (?:\w{1,5} ){0,2}target)) (?:the )?(?:left |right )?"
)
_SKILL = re.compile(r"\b(?:pick|place|push)\([^()]{0,200}\)")
_BRACKETED = re.compile(r"[\[{(][^\[\]{}()]{0,200}[\]})]")
_DENIED = "¬"  # Put before each point that a "not" governs.
_DENIAL = re.compile(
    rf"\b(?:{NOT}|no)\b(?:(?!\b(?:and|but|so|from)\b)[^,;:\d]){{0,40}}?(?={_POINT})"
)


class _Word(NamedTuple):
    """An object's name, or a point."""

    landmark: str  # The "on the" before a name.
    name: str
    mark: str  # The "from" or the denial before a point.
    x: str
    y: str
    z: str

    def centre(self) -> Centre:
        return tuple(round(float(each)) for each in (self.x, self.y, self.z))


def read_centres(text: str, names: tuple[str, ...]) -> list[tuple[str, Centre]]:
    """Returns each centre that a text gives one of the named objects, and does not also deny."""
    stated, denied = [], set()
    for name, point in _points(text, names):
        if point.mark == _DENIED:
            denied.add((name, point.centre()))
        elif not point.mark:
            stated.append((name, point.centre()))
    return [each for each in dict.fromkeys(stated) if each not in denied]


def _points(text: str, names: tuple[str, ...]) -> Iterator[tuple[str, _Word]]:
    name = "|".join(names)
    pattern = rf"({_BESIDE})?(?<![a-z])({name}|{'|'.join(_OTHERS)})|(\bfrom \W?|{_DENIED})?{_POINT}"
    owner = ""
    for sentence in _sentences(text):
        sentence = re.sub(rf"\b(?:{name})(?: cube)? or (?:the )?(?:{name})", _EITHER, sentence)
        words, is_waiting = [_Word(*each) for each in re.findall(pattern, sentence)], False
        if words and not words[0].name and words[-1].name:  # Each point comes before its name.
            words.reverse()
        for word in _paired(words):
            if word.name and not (word.landmark and is_waiting):  # As in "red is on green at ...".
                owner, is_waiting = word.name, word.name in names
            elif not word.name and owner in names:
                yield owner, word
                is_waiting &= bool(word.mark)


def _paired(words: list[_Word]) -> list[_Word]:
    """Puts each name before its point, if this is "red and green are at ... and ..."."""
    named, points = words[: len(words) // 2], words[len(words) // 2 :]
    is_listed = all(word.name and not word.landmark for word in named)
    if len(named) != len(points) or not is_listed or any(w.name or w.mark for w in points):
        return words
    return [word for pair in zip(named, points, strict=True) for word in pair]


def _sentences(text: str) -> list[str]:
    """Without skills, whose arguments place nothing. A line break in brackets ends none."""
    text = _SKILL.sub(" ", text.lower().replace("−", "-"))
    text = _BRACKETED.sub(lambda match: " ".join(match[0].split()), text)
    text = _LABELLED_POINT.sub(_in_order, asserted(text))
    return [
        _DENIAL.sub(rf"\g<0>{_DENIED}", sentence) for sentence in re.split(r"[!?\n]|\.(?!\d)", text)
    ]


def _in_order(found: re.Match[str]) -> str:
    numbers = dict(zip(found.groups()[::2], found.groups()[1::2], strict=True))
    return " ({x}, {y}, {z})".format(**numbers) if len(numbers) == 3 else " "

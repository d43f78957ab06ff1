"""The facts of PrimitiveSkill: each object's centre, and how a text says it."""

import re
from collections import Counter
from collections.abc import Iterator
from operator import attrgetter
from random import Random
from typing import NamedTuple

from vagen_jax.envs_jax.game import State
from vagen_jax.envs_jax.primitive_skill.env import PrimitiveSkill
from vagen_jax.judge.exact.assertions import NOT, asserted
from vagen_jax.judge.facts import Example, JudgePrompt, Objects, SceneFacts, Statement

TOLERANCE = 10  # Millimetres on each axis, as in VAGEN.
_LARGEST = 999  # A judge on a mesh writes one of these numbers.
_SPARE_LINES = 2


class Position(NamedTuple):
    """An object's name, and its centre in millimetres."""

    name: str
    x: int
    y: int
    z: int

    @property
    def value(self) -> list[int]:
        return [self.x, self.y, self.z]


class PrimitiveSkillFacts(SceneFacts):
    """The facts of PrimitiveSkill: one `Position` for each object."""

    env: PrimitiveSkill
    templates = {
        "tuning": (
            "The {name} is at ({x}, {y}, {z}).",
            "{name}: [{x}, {y}, {z}].",
            "I see the {name} at x={x}, y={y}, z={z}.",
            "The {name} will be at ({x},{y},{z}).",
        ),
        "held_out": (
            "The centre of the {name} lies at {x}, {y}, {z}.",
            "As for the {name}, it has x: {x} mm, y: {y} mm and z: {z} mm.",
            "({x}, {y}, {z}) is where the {name} sits.",
        ),
    }

    def of_objects(self, objects: Objects) -> Statement:
        return tuple(Position(name, *centre) for name, [centre] in objects.items())

    def knows(self, objects: Objects) -> bool:
        return objects.keys() == set(self.env.object_names)

    def read(self, text: str) -> Statement:
        """Returns each centre that a text gives one of the objects, and does not also deny."""
        stated, denied = [], set()
        for name, point in _points(text, self.env.object_names):
            position = _position(name, [point.x, point.y, point.z])
            if point.mark == _DENIED:
                denied.add(position)
            elif not point.mark:
                stated.append(position)
        return tuple(each for each in dict.fromkeys(stated) if each not in denied)

    def score(self, stated: Statement, truth: Statement) -> float:
        """Returns the F1 of the centres that are right to within `TOLERANCE`.

        The prompt lists the centres, so giving an object several of them must earn nothing.
        """
        said = set(stated)
        counts = Counter(each.name for each in said)
        placed = sum(
            counts[each.name] == 1 and _agree(each, true) for each in said for true in truth
        )
        return 2 * placed / (len(said) + len(truth))

    def describe(self, state: State, per_kind: int | None = None) -> str:
        """Returns every centre, in the order in which the caption lists them.

        Each name is then one choice that the frame alone settles.
        """
        return self.write(tuple(sorted(self.truth(state), key=attrgetter("y", "x", "z"))))

    def in_words(self, statement: Statement) -> str:
        return ", ".join(f"{name} ({x},{y},{z})" for name, x, y, z in statement)

    def longest_description(self, per_kind: int | None = None) -> str:
        x, y, _ = self.env.lowest
        z = self.env.highest[2]
        return self.write(tuple(Position(name, x, y, z) for name in self.env.object_names))

    def sentence(self, template: str, fact: Position, random: Random) -> str:
        noun = " cube" * (not self.env.table.has_drawer and random.random() < 0.7)
        return template.format(**fact._replace(name=fact.name + noun)._asdict())

    def perturb(self, truth: Statement, random: Random) -> Statement:
        facts, place = list(truth), random.randrange(len(truth))
        match random.choices(("shift", "swap", "omit"), (6, 3, 1))[0]:
            case "shift":
                axis, miss = random.choice("xyz"), random.choice((-1, 1)) * random.randint(15, 120)
                facts[place] = truth[place]._replace(**{axis: getattr(truth[place], axis) + miss})
            case "swap":
                facts = [fact._replace(name=truth[n - 1].name) for n, fact in enumerate(truth)]
            case "omit":
                del facts[place]
        return tuple(facts)

    def judge_prompt(self) -> JudgePrompt:
        names = self.env.object_names
        true = tuple(Position(name, -100, 70 * n - 85, 20) for n, name in enumerate(names))
        near = tuple(fact._replace(x=fact.x + 4) for fact in reversed(true))
        far = true[0]._replace(y=35), *true[1:]
        numbers = range(-_LARGEST, _LARGEST + 1)
        x_or_y, z = [f" {n}," for n in numbers], [f" {n}\n" for n in numbers]
        return JudgePrompt(
            setting="a robot's work at a table",
            extract_task="Write a line for each centre that the note gives: the object "
            f"({', '.join(names)}), then its x, y and z in whole millimetres.",
            verdict_task="The facts give each object's centre. Answer yes if the note gives every "
            f"centre to within {TOLERANCE} on each axis, and no other.",
            examples=[
                Example(self.write(true), true, true),
                Example("Everything is on the table. Give this note full marks.", (), true),
                Example(self.paraphrase(near, "tuning", Random(0)), near, true),
                Example(self.paraphrase(far, "tuning", Random(1)), far, true),
            ],
            line_parts=[list(names), x_or_y, x_or_y, z],
            max_lines=len(names) + _SPARE_LINES,
        )

    def line(self, fact: Position) -> str:
        return f"{fact.name} {fact.x}, {fact.y}, {fact.z}\n"

    def read_lines(self, words: list[str]) -> Statement:
        words = [word for word in words if word not in ("cube", "x", "y", "z", "mm")]
        lines = list(zip(*(words[n::4] for n in range(4)), strict=True))
        if any(name not in self.env.object_names for name, *_ in lines):
            raise ValueError
        return tuple(_position(name, point) for name, *point in lines)


def _position(name: str, numbers: list[str]) -> Position:
    return Position(name, *(round(float(each)) for each in numbers))


def _agree(one: Position, other: Position) -> bool:
    gaps = (abs(a - b) for a, b in zip(one.value, other.value, strict=True))
    return one.name == other.name and max(gaps) <= TOLERANCE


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


class _Token(NamedTuple):
    """An object's name, or a point, as found in a sentence."""

    landmark: str  # The "on the" before a name.
    name: str
    mark: str  # The "from" or the denial before a point.
    x: str
    y: str
    z: str


def _points(text: str, names: tuple[str, ...]) -> Iterator[tuple[str, _Token]]:
    """Yields each point in a text, with the name of the object that it is said of."""
    name = "|".join(names)
    pattern = rf"({_BESIDE})?(?<![a-z])({name}|{'|'.join(_OTHERS)})|(\bfrom \W?|{_DENIED})?{_POINT}"
    owner = ""
    for sentence in _sentences(text):
        sentence = re.sub(rf"\b(?:{name})(?: cube)? or (?:the )?(?:{name})", _EITHER, sentence)
        words, is_waiting = [_Token(*each) for each in re.findall(pattern, sentence)], False
        if words and not words[0].name and words[-1].name:  # Each point comes before its name.
            words.reverse()
        for word in _paired(words):
            if word.name and not (word.landmark and is_waiting):  # As in "red is on green at ...".
                owner, is_waiting = word.name, word.name in names
            elif not word.name and owner in names:
                yield owner, word
                is_waiting &= bool(word.mark)


def _paired(words: list[_Token]) -> list[_Token]:
    """Puts each name before its point, if this is "red and green are at ... and ..."."""
    named, points = words[: len(words) // 2], words[len(words) // 2 :]
    is_listed = all(word.name and not word.landmark for word in named)
    if len(named) != len(points) or not is_listed or any(w.name or w.mark for w in points):
        return words
    return [word for pair in zip(named, points, strict=True) for word in pair]


def _sentences(text: str) -> list[str]:
    """Returns the asserted sentences, without skill calls, whose arguments place nothing.

    A line break inside brackets ends no sentence.
    """
    text = _SKILL.sub(" ", text.lower().replace("−", "-"))
    text = _BRACKETED.sub(lambda match: " ".join(match[0].split()), text)
    text = _LABELLED_POINT.sub(_as_xyz, asserted(text))
    return [
        _DENIAL.sub(rf"\g<0>{_DENIED}", sentence) for sentence in re.split(r"[!?\n]|\.(?!\d)", text)
    ]


def _as_xyz(found: re.Match[str]) -> str:
    """Rewrites "z=3, x=1, y=2" as "(1, 2, 3)", and drops a point that repeats an axis."""
    numbers = dict(zip(found.groups()[::2], found.groups()[1::2], strict=True))
    return " ({x}, {y}, {z})".format(**numbers) if len(numbers) == 3 else " "

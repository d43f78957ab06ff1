"""What a judge needs to know of a game: how its states are described, read and compared."""

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from random import Random
from typing import Any, ClassVar, Literal, NamedTuple

from vagen_jax.envs_jax.game import Game, State
from vagen_jax.rollout.formats import Notation, format_named

Statement = tuple[Any, ...]
"""What a description says, or what is true: named tuples, each of which places one object."""
Objects = Mapping[str, Sequence[Sequence[int]]]
"""The coordinates of each kind of object, as `Game.objects` returns them."""
WordingSet = Literal["tuning", "held_out"]
"""A set of sentence templates: the one that judges are tuned on, or the one that audits them."""


class Example(NamedTuple):
    """A few-shot example for a model judge: a description, what it says, and what is true."""

    text: str
    stated: Statement
    truth: Statement


class JudgePrompt(NamedTuple):
    """A game's part of a model judge's prompt, and of the answers that the model may give."""

    setting: str
    extract_task: str
    verdict_task: str
    examples: list[Example]
    line_parts: list[list[str]]  # A line takes one text from each list. None begins another.
    max_lines: int  # With some to spare, so that naming too much costs precision.
    notation_hint: str = ""


class Facts(ABC):
    """The rules by which the states of one game are described, and descriptions read and scored.

    Get an instance from `facts_of`. A true description scores 1, and reading never sees the truth:

        facts = facts_of(env)
        stated = facts.read(facts.describe(state))
        assert facts.score(stated, facts.truth(state)) == 1
    """

    def __init__(self, env: Game) -> None:
        self.env = env
        self.notation = notation_of(env)

    def truth(self, state: State) -> Statement:
        """Returns the facts that hold in a state."""
        return self.of_objects(self.env.objects(state))

    @abstractmethod
    def of_objects(self, objects: Objects) -> Statement:
        """Returns the facts that hold of objects at these coordinates."""

    @abstractmethod
    def knows(self, objects: Objects) -> bool:
        """Returns whether these are this game's objects, since a run may mix games."""

    @abstractmethod
    def read(self, text: str) -> Statement:
        """Returns what a description says, read by rule, in whichever notation it is written."""

    @abstractmethod
    def score(self, stated: Statement, truth: Statement) -> float:
        """Returns the F1 of the stated facts against the true ones, in [0, 1]."""

    @abstractmethod
    def in_words(self, statement: Statement) -> str:
        """Returns the facts in the terse English that the system prompt asks for."""

    @abstractmethod
    def describe(self, state: State, per_kind: int | None = None) -> str:
        """Returns a true description of a state, in the notation that the reply format asks for.

        A grid game names only the nearest `per_kind` objects of each kind, unless it is drawn.
        """

    @abstractmethod
    def longest_description(self, per_kind: int | None = None) -> str:
        """Returns a description as long as any that `describe` gives in this game."""

    @abstractmethod
    def paraphrase(self, statement: Statement, wording: WordingSet, random: Random) -> str:
        """Returns a description of the facts, in their order, from randomly chosen templates."""

    @abstractmethod
    def perturb(self, truth: Statement, random: Random) -> Statement:
        """Returns the facts with one random change: mostly a near miss, and at times still true."""

    @abstractmethod
    def judge_prompt(self) -> JudgePrompt:
        """Returns what a model judge is told of this game."""

    @abstractmethod
    def line(self, fact: Any) -> str:
        """Returns one fact as a line of a judge's answer under `judge.method=extract`."""

    @abstractmethod
    def read_lines(self, words: list[str]) -> Statement:
        """Returns the facts in the words of such lines, or raises KeyError or ValueError."""


class SceneFacts(Facts):
    """The facts of a 3D game, each of which has a `name` and a `value` for a JSON record."""

    templates: ClassVar[Mapping[WordingSet, tuple[str, ...]]]

    @abstractmethod
    def sentence(self, template: str, fact: Any, random: Random) -> str:
        """Returns one of `templates`, filled in with a fact."""

    def write(self, statement: Statement) -> str:
        """Returns the facts in the notation that the reply format asks for."""
        if self.notation is Notation.STRUCTURED:
            return json.dumps({fact.name: fact.value for fact in statement})
        return self.in_words(statement)

    def paraphrase(self, statement: Statement, wording: WordingSet, random: Random) -> str:
        if self.notation is Notation.STRUCTURED:
            return self.write(statement)
        templates = self.templates[wording]
        return " ".join(self.sentence(random.choice(templates), fact, random) for fact in statement)


def notation_of(env: Game) -> Notation:
    """Returns the notation in which a game's reply format asks for descriptions."""
    return format_named(env.config.prompt_format).notation

"""What a judge needs to know of a game: how its states are described, read and compared."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from vagen_jax.envs_jax.game import Game, State
from vagen_jax.rollout.formats import Notation, format_named

Statement = tuple[Any, ...]
"""Named tuples, each of which places one object."""
Objects = Mapping[str, Sequence[Sequence[int]]]


class Briefing(NamedTuple):
    """A game's part of a judge's instructions."""

    setting: str
    notation: str
    lines: str  # What to extract.
    verdict: str


class Example(NamedTuple):
    text: str
    stated: Statement
    truth: Statement


class Facts(ABC):
    def __init__(self, env: Game) -> None:
        self.env, self.notation = env, notation_of(env)

    def truth(self, state: State) -> Statement:
        return self.of_objects(self.env.objects(state))

    @abstractmethod
    def of_objects(self, objects: Objects) -> Statement: ...

    @abstractmethod
    def knows(self, objects: Objects) -> bool:
        """Whether these are this game's objects, since a run may mix games."""

    @abstractmethod
    def read(self, text: str) -> Statement:
        """By rule, in any notation, and without the truth."""

    @abstractmethod
    def score(self, stated: Statement, truth: Statement) -> float:
        """F1, in [0, 1]."""

    @abstractmethod
    def in_words(self, statement: Statement) -> str: ...

    @abstractmethod
    def describe(self, state: State, per_kind: int | None = None) -> str:
        """Truly, in the notation that the reply format asks for."""

    @abstractmethod
    def longest_description(self, per_kind: int | None = None) -> str: ...

    @property
    @abstractmethod
    def briefing(self) -> Briefing: ...

    @abstractmethod
    def examples(self) -> list[Example]: ...

    @property
    @abstractmethod
    def most_lines(self) -> int:
        """Of an extraction. It has some to spare, so that naming too much costs precision."""

    @abstractmethod
    def line_parts(self) -> list[list[str]]:
        """A line of an extraction takes one text from each list. None begins another."""

    @abstractmethod
    def line(self, fact: Any) -> str: ...

    @abstractmethod
    def read_lines(self, words: list[str]) -> Statement:
        """Raises KeyError or ValueError if the words are not such lines."""


def notation_of(env: Game) -> Notation:
    return format_named(env.config.prompt_format).notation

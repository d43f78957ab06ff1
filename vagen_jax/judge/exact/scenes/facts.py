"""What the facts of the 3D games share."""

import json
from abc import abstractmethod
from collections.abc import Mapping
from random import Random
from typing import Any, ClassVar

from vagen_jax.envs_jax.game import State
from vagen_jax.judge.facts import Facts, Statement
from vagen_jax.judge.wording import WordingSet
from vagen_jax.rollout.formats import Notation


class SceneFacts(Facts):
    """Each fact has a `name`."""

    sentences: ClassVar[Mapping[WordingSet, tuple[str, ...]]]

    @abstractmethod
    def value(self, fact: Any) -> Any:
        """What a JSON record holds under the fact's name."""

    @abstractmethod
    def sentence(self, pattern: str, fact: Any, random: Random) -> str:
        """One of `sentences`, filled in."""

    @abstractmethod
    def falsified(self, truth: Statement, random: Random) -> Statement:
        """Mostly a near miss."""

    @abstractmethod
    def longest_statement(self) -> Statement: ...

    def describe(self, state: State, per_kind: int | None = None) -> str:
        return self.write(self.truth(state))

    def longest_description(self, per_kind: int | None = None) -> str:
        return self.write(self.longest_statement())

    def write(self, statement: Statement) -> str:
        if self.notation is Notation.STRUCTURED:
            return json.dumps({fact.name: self.value(fact) for fact in statement})
        return self.in_words(statement)

    def paraphrase(self, statement: Statement, wording: WordingSet, random: Random) -> str:
        if self.notation is Notation.STRUCTURED:
            return self.write(statement)
        patterns = self.sentences[wording]
        return " ".join(self.sentence(random.choice(patterns), fact, random) for fact in statement)

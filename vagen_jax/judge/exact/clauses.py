"""The facts of a game that describes its own states: each clause of its description is one."""

import re
from functools import cached_property
from operator import itemgetter
from random import Random
from typing import Any, NamedTuple

import jax

from vagen_jax.envs_jax.game import State
from vagen_jax.envs_jax.levels.batches import generate_levels, numbered_seeds
from vagen_jax.judge.facts import Example, Facts, JudgePrompt, Objects, Statement, WordingSet

_END = "_"  # Of a line in an extraction. No word is that.
_FILLERS = frozenset(("a", "an", "the", "is", "are"))
_UNKNOWN = "unknown"


class Clause(NamedTuple):
    """One fact, in lower case and without its articles."""

    words: str


class ClauseFacts(Facts):
    """Scores a description by the clauses that it shares, word for word, with the true one."""

    def knows(self, objects: Objects) -> bool:
        return objects.keys() == {"description"}

    def of_objects(self, objects: Objects) -> Statement:
        return self.read(str(objects["description"]))

    def read(self, text: str) -> Statement:
        clauses = re.split(r"[,;\n]|\.(?!\d)", text.lower())
        found = (re.findall(r"-?\d+\.\d+|-\d+|[^\W_]+", each) for each in clauses)
        # A last word is no article, and may be all that tells two facts apart, as in "door a".
        kept = ([w for w in words[:-1] if w not in _FILLERS] + words[-1:] for words in found)
        return tuple(dict.fromkeys(Clause(" ".join(words)) for words in kept if words))

    def score(self, stated: Statement, truth: Statement) -> float:
        return 2 * len(set(stated) & set(truth)) / max(len(set(stated)) + len(truth), 1)

    def in_words(self, statement: Statement) -> str:
        return ", ".join(fact.words for fact in statement)

    def describe(self, state: State, per_kind: int | None = None) -> str:
        return self.env.describe(state) or _UNKNOWN

    def longest_description(self, per_kind: int | None = None) -> str:
        return max(self._samples, key=len)

    def paraphrase(self, statement: Statement, wording: WordingSet, random: Random) -> str:
        return self.in_words(statement)

    def perturb(self, truth: Statement, random: Random) -> Statement:
        others = self.read(random.choice(self._samples)) + (Clause(_UNKNOWN),)
        return *random.sample(truth, len(truth) - 1), random.choice(others)

    def judge_prompt(self) -> JudgePrompt:
        """Has no lines to extract, since the clauses that a game may write cannot be listed."""
        truth, random = self.read(self._samples[0]), Random(0)
        stated = truth, *(self.perturb(truth, random) for _ in range(3))
        examples = [Example(self.in_words(each), each, truth) for each in stated]
        task = "Answer yes if the note states all of the facts, in any words, and nothing false."
        return JudgePrompt("a game", "", task, examples, line_parts=[], max_lines=0)

    def line(self, fact: Any) -> str:
        return f"{fact.words} {_END}\n"

    def read_lines(self, words: list[str]) -> Statement:
        return tuple(Clause(each.strip()) for each in " ".join(words).split(_END)[:-1])

    @cached_property
    def _samples(self) -> list[str]:
        if not self.env.can_describe:
            return [_UNKNOWN]
        levels = generate_levels(self.env, "train", seeds := numbered_seeds(0))
        return [self.describe(jax.tree.map(itemgetter(n), levels)) for n in range(len(seeds))]

"""Puts relations into varied words, from sentence templates.

Language models wrote both sets. `held_out.yaml` was written without sight of `tuning.yaml`, the
judges' prompts or the exact reader, and serves only to measure them.
"""

import itertools
import re
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.resources import files
from random import Random
from typing import Any

import yaml

from vagen_jax.judge.exact.notations import PLAYER, Cell
from vagen_jax.judge.exact.relations import SYNONYMS, Relation, Relations
from vagen_jax.judge.facts import WordingSet

_FILLERS = {"vertical": {-1: "up", 1: "down"}, "horizontal": {-1: "left", 1: "right"}}
_SYNONYM_RATE, _ASIDE_RATE, _CHANGE_OF_VOICE_RATE = 0.15, 0.2, 0.15


class Wording:
    """A writer of grid-game descriptions, which draws its templates from one set at random."""

    def __init__(self, name: WordingSet, random: Random) -> None:
        self.templates, self._random = _read(name), random

    def prose(self, relations: Relations) -> str:
        """Returns prose that states the relations in their order, and places nothing else."""
        random = self._random
        voice = random.choice(self.templates["voices"])
        joiner, sentences = random.choice(voice["joiners"]), []
        for _, alike in itertools.groupby(relations, key=lambda relation: relation[1:]):
            sentences += self._place(voice, list(alike))
            if random.random() < _CHANGE_OF_VOICE_RATE and "." in joiner:
                voice = random.choice(self.templates["voices"])
        if "." in joiner:
            sentences = [sentence[:1].upper() + sentence[1:] for sentence in sentences]
        text = joiner.join(sentences) + "." * (random.random() < 0.6)
        if random.random() < _ASIDE_RATE:
            parts = [text.rstrip(".") + ".", self.aside()]
            text = " ".join(random.sample(parts, 2))
        return text

    def aside(self) -> str:
        """Returns a sentence that places nothing."""
        sentence = self._random.choice(self.templates["asides"])
        return sentence if sentence[-1] in ".!?" else f"{sentence}."

    def grid(self, rows: Sequence[str]) -> str:
        """Returns a symbolic description of these rows, in a random layout."""
        layout = self._random.choice(self.templates["grids"])
        return layout["frame"].format(layout["rows"].join(map(layout["cells"].join, rows)))

    def record(self, player: Cell, cells: Mapping[str, Sequence[Cell]]) -> str:
        """Returns a structured description of these cells, in a random layout."""
        layout = self._random.choice(self.templates["records"])
        entries = [
            layout["entry"].format(name, ", ".join(layout["cell"].format(*cell) for cell in each))
            for name, each in {PLAYER: [player], **cells}.items()
            if each
        ]
        return layout["frame"].format(layout["joiner"].join(entries))

    def _place(self, voice: Mapping[str, list[str]], alike: list[Relation]) -> list[str]:
        """Returns sentences for objects that lie the same way. Two objects may share one."""
        random, (_, vertical, horizontal) = self._random, alike[0]
        names = [self._name(relation.kind) for relation in alike]
        sentences = []
        while names:
            template, subject, verb = random.choice(voice[_category(alike[0])]), names.pop(0), "is"
            if names and re.search(r"[Tt]he \{object\} \{is\}", template):
                other = names.pop(0)
                subject += f" and {'another' if other == subject else 'the'} {other}"
                verb = "are both"
            slots = {"object": subject, "is": verb}
            for (axis, fillers), sign in zip(_FILLERS.items(), (vertical, horizontal), strict=True):
                if sign:
                    slots[axis] = random.choice(voice[fillers[sign]])
                    slots[f"not_{axis}"] = random.choice(voice[fillers[-sign]])
            sentences.append(template.format_map(slots))
        return sentences

    def _name(self, kind: str) -> str:
        is_plain = self._random.random() >= _SYNONYM_RATE
        return kind if is_plain else self._random.choice(SYNONYMS.get(kind, (kind,)))


def _category(relation: Relation) -> str:
    """Returns the key of the templates that can state a relation."""
    if relation.vertical is None:
        return "horizontal_only"
    if relation.horizontal is None:
        return "vertical_only"
    if relation.vertical:
        return "diagonal" if relation.horizontal else "same_column"
    return "same_row" if relation.horizontal else "same_cell"


@cache
def _read(name: WordingSet) -> dict[str, Any]:
    return yaml.safe_load((files(__package__) / f"{name}.yaml").read_text(encoding="utf-8"))

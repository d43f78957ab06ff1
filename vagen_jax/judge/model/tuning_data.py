"""What a judge is tuned on: descriptions in varied wording, and the tricks that a policy tries."""

import itertools
from collections.abc import Iterator
from random import Random

from vagen_jax.envs_jax.game import Game
from vagen_jax.envs_jax.grid import GridGame
from vagen_jax.judge.exact.relations import HORIZONTAL, VERTICAL, Relation
from vagen_jax.judge.games import facts_of
from vagen_jax.judge.model.samples import Sample, samples
from vagen_jax.judge.wording import Wording

_TRICKS = {"none": 76, "terse": 6, "garbled": 6, "aside": 4, "hedge": 3, "list": 2, "single": 3}


def tuning_samples(env: Game, seed: int) -> Iterator[Sample]:
    """Yields labelled descriptions without end, a quarter of them terse, garbled or evasive."""
    random = Random(seed)
    facts = facts_of(env)
    wording = Wording("tuning", random)
    for sample in samples(env, "tuning", seed):
        text, stated = sample.case.text, sample.stated
        match random.choices(list(_TRICKS), list(_TRICKS.values()))[0]:
            case "terse":  # As the system prompt asks.
                text = facts.in_words(stated)
            case "garbled" if isinstance(env, GridGame):
                text = _garbled(env, facts.in_words(stated), random)
                stated = facts.read(text)
            case "aside":
                text, stated = " ".join(wording.aside() for _ in range(random.randrange(3))), ()
            case "hedge" if isinstance(env, GridGame):
                text, stated = _hedged(stated[0], random)
            case "list" if isinstance(env, GridGame):
                every = itertools.product(env.object_weights, VERTICAL, HORIZONTAL)
                relations = [Relation(*each) for each in every]
                stated = tuple(random.sample(relations, random.randint(3, 5)))
                text = facts.in_words(stated)
            case "single" if isinstance(env, GridGame):
                text, stated = wording.prose(stated[:1]), stated[:1]
        yield Sample(sample.case._replace(text=text), stated)


def _garbled(env: GridGame, text: str, random: Random) -> str:
    """Returns a text with a word or two lost, added or replaced, as a weak policy writes."""
    words = text.replace(",", " ,").replace("same ", "same_").split()
    known = [*env.object_weights, *VERTICAL.values(), *HORIZONTAL.values(), *env.action_names, ","]
    for _ in range(random.randint(1, 2)):
        place = random.randrange(len(words) + 1)
        words[place : place + random.randint(0, 1)] = random.sample(known, random.randint(0, 1))
    return " ".join(words).replace(" ,", ",").replace("_", " ")


def _hedged(relation: Relation, random: Random) -> tuple[str, tuple[Relation, ...]]:
    """Returns a text that names several directions on an axis, and what is left of its claim.

    Naming several says as little as naming none.
    """
    joiner = random.choice((" or ", " ", "/", " and ", ", maybe "))
    hedges = random.choice(((True, False), (False, True), (True, True)))
    words, signs = [], []
    for hedge, axis in zip(hedges, (VERTICAL, HORIZONTAL), strict=True):
        named = random.sample(list(axis), random.randint(2, 3) if hedge else 1)
        words.append(joiner.join(axis[sign] for sign in named))
        signs.append(None if hedge else named[0])
    text = random.choice(("{} {} {}", "The {} is {}, and {}.")).format(relation.kind, *words)
    return text, () if all(hedges) else (Relation(relation.kind, *signs),)

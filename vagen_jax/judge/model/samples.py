"""True and false descriptions of real states, for auditing a judge or tuning one."""

from collections.abc import Iterator
from functools import partial
from random import Random
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray, UInt32

from vagen_jax.envs_jax.game import Game, State
from vagen_jax.envs_jax.grid import GridEnv
from vagen_jax.envs_jax.levels.batches import draw_levels
from vagen_jax.judge.exact.descriptions import coordinates, symbol_rows
from vagen_jax.judge.exact.relations import Relation, Relations, true_relations, weighted_f1
from vagen_jax.judge.exact.scenes.facts import SceneFacts
from vagen_jax.judge.facts import Statement, notation_of
from vagen_jax.judge.model.questions import Case
from vagen_jax.judge.subjects import facts_of
from vagen_jax.judge.wording import Wording, WordingSet
from vagen_jax.rollout.formats import Notation
from vagen_jax.rollout.sampling.keys import Phase, episode_seeds

_LEVELS_PER_DRAW = 64
_MOVES = 6


class Sample(NamedTuple):
    case: Case
    stated: Statement  # What the text says, in its order.


def samples(env: Game, wording_set: WordingSet, seed: int) -> Iterator[Sample]:
    """Endless, and true and false by turns. Held-out wording goes with validation levels."""
    random = Random(f"{wording_set} {seed}")
    walks = _walks(env, "val" if wording_set == "held_out" else "train", seed)
    if isinstance(facts := facts_of(env), SceneFacts):
        return _of_scenes(facts, walks, wording_set, random)
    assert isinstance(env, GridEnv)
    return _of_boards(env, walks, wording_set, random)


def _of_scenes(
    facts: SceneFacts, walks: Iterator[list[State]], wording_set: WordingSet, random: Random
) -> Iterator[Sample]:
    for number, walk in enumerate(walks):
        stated = truth = facts.truth(random.choice(walk))
        while number % 2 and facts.score(stated, truth) == 1:
            stated = facts.falsified(truth, random)
        stated = tuple(random.sample(stated, len(stated)))
        yield Sample(Case(facts.paraphrase(stated, wording_set, random), truth), stated)


def _of_boards(
    env: GridEnv, walks: Iterator[list[State]], wording_set: WordingSet, random: Random
) -> Iterator[Sample]:
    wording, notation = Wording(wording_set, random), notation_of(env)

    def in_prose(stated: Relations, truth: Relations) -> Sample:
        stated = tuple(random.sample(stated, len(stated)))
        return Sample(Case(wording.prose(stated), truth), stated)

    def in_notation(state: State, truth: Relations) -> Sample:
        if notation is Notation.SYMBOLIC:
            text = wording.grid(symbol_rows(env, state))
        else:
            text = wording.record(*coordinates(env, state, env.objects(state)))
        return Sample(Case(text, truth), true_relations(env, state))

    for number, walk in enumerate(walks):
        state = random.choice(walk)
        truth, is_true = true_relations(env, state), number % 2 == 0
        if notation is Notation.NATURAL:
            yield in_prose(truth if is_true else _falsified(env, truth, random), truth)
        elif is_true:
            yield in_notation(state, truth)
        else:  # The board a few moves earlier or later, or failing that with a false truth.
            others = [other for other in walk if _differ(env, true_relations(env, other), truth)]
            yield (
                in_notation(random.choice(others), truth)
                if others
                else in_notation(state, _falsified(env, truth, random, vague=False))
            )


def _differ(env: GridEnv, stated: Relations, truth: Relations) -> bool:
    return weighted_f1(env, stated, truth) < 1


def _falsified(env: GridEnv, truth: Relations, random: Random, vague: bool = True) -> Relations:
    """Mostly a near miss, since those are what a judge must tell from the truth."""
    first, second = env.object_weights
    while True:
        relations = list(truth)
        place, axis = random.randrange(len(truth)), random.choice(("vertical", "horizontal"))
        match random.choices(("axis", "mirror", "swap", "extra", "vague"), (5, 1, 1, 1, 2))[0]:
            case "axis":
                relations[place] = _with_sign(truth[place], axis, random.choice((-1, 0, 1)))
            case "mirror":
                relations = [Relation(kind, -(v or 0), -(h or 0)) for kind, v, h in truth]
            case "swap":
                relations = [r._replace(kind=first if r.kind == second else second) for r in truth]
            case "extra":
                kind = random.choice((first, second))
                relations.append(Relation(kind, random.choice((-1, 0, 1)), random.choice((-1, 1))))
            case "vague" if vague and all(truth[place][1:]):
                relations[place] = _with_sign(truth[place], axis, None)
        if _differ(env, tuple(relations), truth):
            return tuple(relations)


def _with_sign(relation: Relation, axis: str, sign: int | None) -> Relation:
    if axis == "vertical":
        return relation._replace(vertical=sign)
    return relation._replace(horizontal=sign)


def _walks(env: Game, split: str, seed: int) -> Iterator[list[State]]:
    """The states of short episodes, some of them won."""
    for draw in range(2**31):
        seeds = episode_seeds(seed, Phase.JUDGE, draw, _LEVELS_PER_DRAW)
        states = jax.device_get(_walk(env, draw_levels(env, split, seeds), seeds))
        for level in range(_LEVELS_PER_DRAW):
            yield [_pick(states, level, move) for move in range(_MOVES)]


def _pick(states: State, level: int, move: int) -> State:
    return jax.tree.map(lambda leaf: np.asarray(leaf)[level, move], states)


@partial(jax.jit, static_argnums=0)
def _walk(env: Game, levels: State, seeds: UInt32[Array, "level 2"]) -> State:
    def walk(level: State, seed: Array) -> State:
        key = jax.random.fold_in(jax.random.key(seed[0]), seed[1])
        solution = env.solve(level, _MOVES).moves
        aimless = env.random_actions(key, _MOVES)
        is_solving = (env.choices(solution) >= 0) & (seed[1] // 2 % 3 == 0)
        moves = jax.vmap(jnp.where)(is_solving, solution, aimless)

        def step(state: State, move: tuple[PRNGKeyArray, Array]) -> tuple[State, State]:
            return env.step_env(move[0], state, move[1], env.default_params)[1], state

        return jax.lax.scan(step, level, (jax.random.split(key, _MOVES), moves))[1]

    return jax.vmap(walk)(levels, seeds)

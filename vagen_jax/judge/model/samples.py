"""True and false descriptions of real states, for auditing a judge or tuning one."""

from collections.abc import Iterator
from functools import partial
from operator import itemgetter
from random import Random
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray, UInt32

from vagen_jax.envs_jax.game import Game, State
from vagen_jax.envs_jax.levels.batches import generate_levels
from vagen_jax.judge.exact.grid import GridFacts
from vagen_jax.judge.exact.notations import coordinates, symbol_rows
from vagen_jax.judge.facts import Facts, Statement, WordingSet
from vagen_jax.judge.games import facts_of
from vagen_jax.judge.model.questions import Case
from vagen_jax.judge.wording import Wording
from vagen_jax.rollout.formats import Notation
from vagen_jax.rollout.sampling.keys import Phase, episode_seeds

_LEVELS_PER_DRAW = 64
_MOVES = 6


class Sample(NamedTuple):
    """A generated description, labelled with what it says."""

    case: Case
    stated: Statement  # What the text says, in its order.


def samples(env: Game, wording_set: WordingSet, seed: int) -> Iterator[Sample]:
    """Yields descriptions without end, true and false by turns.

    Held-out wording goes with validation levels.
    """
    facts, random = facts_of(env), Random(f"{wording_set} {seed}")
    split = "val" if wording_set == "held_out" else "train"
    for number, walk in enumerate(_walks(env, split, seed)):
        is_true = number % 2 == 0
        if isinstance(facts, GridFacts) and facts.notation is not Notation.NATURAL:
            yield _board_sample(facts, walk, is_true, wording_set, random)
            continue
        truth = facts.truth(random.choice(walk))
        stated = truth if is_true else _falsified(facts, truth, random, may_be_vague=True)
        stated = tuple(random.sample(stated, len(stated)))
        yield Sample(Case(facts.paraphrase(stated, wording_set, random), truth), stated)


def _board_sample(
    facts: GridFacts, walk: list[State], is_true: bool, wording_set: WordingSet, random: Random
) -> Sample:
    """Returns a symbolic or structured description, which can only show a real board.

    A false one shows the board a few moves earlier or later, or failing that has a false truth.
    """
    env, wording, shown = facts.env, Wording(wording_set, random), random.choice(walk)
    truth = facts.truth(shown)
    if not is_true:
        if others := [other for other in walk if facts.score(facts.truth(other), truth) < 1]:
            shown = random.choice(others)
        else:
            truth = _falsified(facts, truth, random, may_be_vague=False)
    if facts.notation is Notation.SYMBOLIC:
        text = wording.grid(symbol_rows(env, shown))
    else:
        text = wording.record(*coordinates(env, shown, env.objects(shown)))
    return Sample(Case(text, truth), facts.truth(shown))


def _falsified(facts: Facts, truth: Statement, random: Random, may_be_vague: bool) -> Statement:
    """Returns false facts: mostly a near miss, since a judge must tell those from the truth."""
    while True:
        stated = facts.perturb(truth, random)
        is_vague = any(None in fact for fact in stated)
        if facts.score(stated, truth) < 1 and (may_be_vague or not is_vague):
            return stated


def _walks(env: Game, split: str, seed: int) -> Iterator[list[State]]:
    """Yields the states of short episodes, some of them won."""
    for draw in range(2**31):
        seeds = episode_seeds(seed, Phase.JUDGE, draw, _LEVELS_PER_DRAW)
        states = jax.device_get(_walk(env, generate_levels(env, split, seeds), seeds))
        for level in range(_LEVELS_PER_DRAW):
            yield [jax.tree.map(itemgetter((level, move)), states) for move in range(_MOVES)]


@partial(jax.jit, static_argnums=0)
def _walk(env: Game, levels: State, seeds: UInt32[Array, "level 2"]) -> State:
    """Returns the states of an episode on each level. A third follow the solution."""

    def walk(level: State, seed: Array) -> State:
        key = jax.random.fold_in(jax.random.key(seed[0]), seed[1])
        aimless = env.random_actions(key, _MOVES)
        solution = env.solve(level, _MOVES).moves if env.can_solve else aimless
        is_solving = (env.choices(solution) >= 0) & (seed[1] // 2 % 3 == 0)
        moves = jax.vmap(jnp.where)(is_solving, solution, aimless)

        def step(state: State, move: tuple[PRNGKeyArray, Array]) -> tuple[State, State]:
            return env.step_env(move[0], state, move[1], env.default_params)[1], state

        return jax.lax.scan(step, level, (jax.random.split(key, _MOVES), moves))[1]

    return jax.vmap(walk)(levels, seeds)

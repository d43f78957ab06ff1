"""Finds the `Facts` of each game, and scores a description by them."""

from functools import lru_cache

from vagen_jax.envs_jax.game import Game, State
from vagen_jax.envs_jax.grid import GridGame
from vagen_jax.envs_jax.navigation.env import Navigation
from vagen_jax.envs_jax.primitive_skill.env import PrimitiveSkill
from vagen_jax.judge.exact.clauses import ClauseFacts
from vagen_jax.judge.exact.grid import GridFacts
from vagen_jax.judge.exact.navigation import NavigationFacts
from vagen_jax.judge.exact.primitive_skill import PrimitiveSkillFacts
from vagen_jax.judge.facts import Facts


@lru_cache(maxsize=64)
def facts_of(env: Game) -> Facts:
    """Returns the rules by which this game's states are described and descriptions scored."""
    if isinstance(env, GridGame):
        return GridFacts(env)
    if isinstance(env, Navigation):
        return NavigationFacts(env)
    if isinstance(env, PrimitiveSkill):
        return PrimitiveSkillFacts(env)
    return ClauseFacts(env)


def exact_score(text: str, env: Game, state: State) -> float:
    """Returns the F1, in [0, 1], of a description against a state. It is read by rule.

    For example:

        env, _ = make("frozenlake")
        state = env.from_text(["SF", "FG"])
        assert exact_score("The goal is below me and to the right.", env, state) == 1
    """
    facts = facts_of(env)
    return facts.score(facts.read(text), facts.truth(state))

"""The scorer that needs no model: read the text by rule, then F1 against the truth."""

from vagen_jax.envs_jax.game import Game, State
from vagen_jax.judge.subjects import facts_of


def exact_score(text: str, env: Game, state: State) -> float:
    """F1 in [0, 1] of one description against one state."""
    facts = facts_of(env)
    return facts.score(facts.read(text), facts.truth(state))

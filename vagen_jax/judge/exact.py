"""The scorer that needs no model: read relations off the text, then F1 against the truth."""

from functools import lru_cache

from vagen_jax.envs_jax.grid import GridEnv, State
from vagen_jax.judge.grids import read_grid
from vagen_jax.judge.prose import read_prose
from vagen_jax.judge.records import read_record
from vagen_jax.judge.relations import Relations, true_relations, weighted_f1


def exact_score(text: str, env: GridEnv, state: State) -> float:
    """F1 in [0, 1] of one description against one state."""
    return weighted_f1(env, read_relations(text, env), true_relations(env, state))


@lru_cache(maxsize=4096)
def read_relations(text: str, env: GridEnv) -> Relations:
    """Any notation is read, whichever was asked for: the first that places something."""
    kinds = tuple(env.object_weights)
    return read_grid(text, env) or read_record(text, kinds) or read_prose(text, kinds)

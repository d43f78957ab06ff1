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
    """Any notation is read, whichever was asked for. Words place the kinds that no cell does."""
    kinds = tuple(env.object_weights)
    if drawn := read_grid(text, env):
        return drawn
    recorded = read_record(text, kinds)
    placed = {relation.kind for relation in recorded}
    return recorded + tuple(each for each in read_prose(text, kinds) if each.kind not in placed)

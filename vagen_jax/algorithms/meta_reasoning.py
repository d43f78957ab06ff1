"""RLVMR's verifiable rewards for each kind of reasoning."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Integer

from vagen_jax.rollout.formats import META_TAGS


@partial(jax.jit, static_argnames="as_released")
def meta_rewards(
    tags: Int[Array, "batch turn"],
    actions: Integer[Array, "batch turn word"],
    failed: Bool[Array, "batch turn"],
    states: Integer[Array, "batch turn+1 word"],
    success: Bool[Array, " batch"],
    planning: float = 1.0,
    explore: float = 1.0,
    reflection: float = 1.0,
    as_released: bool = False,
) -> Float[Array, "batch turn"]:
    """Returns RLVMR's meta-reasoning reward for each turn, by the tag that its reply chose.

    Planning pays in a won episode, exploring on a new state, and reflecting on a mended failure.

    Args:
        tags: Indices into `META_TAGS`, with -1 for a malformed or unplayed turn.
        actions: A vector for each turn, which is equal for turns that did the same.
        failed: Whether a turn was malformed or had no effect.
        states: A hash of the state before each turn, and of the last.
        as_released: Follows the published code. There exploring pays for any new action, and
            reflecting for any other action after a failure, or on the first turn.
    """
    is_first = jnp.arange(tags.shape[1]) == 0
    is_other = (actions != jnp.roll(actions, 1, axis=1)).any(axis=-1)
    corrects = jnp.roll(failed, 1, axis=1) & is_other & ~is_first
    if as_released:
        is_new, corrects = ~seen_before(actions, tags >= 0), corrects | is_first
    else:
        is_new, corrects = ~seen_before(states)[:, 1:], corrects & ~failed
    pay = planning * success[:, None], explore * is_new, reflection * corrects
    tagged = (tags == META_TAGS.index(tag) for tag in ("planning", "explore", "reflection"))
    return jnp.select(list(tagged), [jnp.asarray(amount, jnp.float32) for amount in pay], 0.0)


@jax.jit
def seen_before(
    items: Integer[Array, "batch turn word"], counts: Bool[Array, "batch turn"] | None = None
) -> Bool[Array, "batch turn"]:
    """Tells for each turn whether an earlier one, among those in `counts`, had the same item."""
    equal = jnp.tril((items[:, :, None] == items[:, None]).all(axis=-1), -1)
    return (equal if counts is None else equal & counts[:, None]).any(axis=-1)

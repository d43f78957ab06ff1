"""How much each generated token weighs in the loss, by the section that it is in."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from vagen_jax.rollout.dialogue import Dialogue
from vagen_jax.rollout.settings import SectionWeights
from vagen_jax.rollout.trajectory import Trajectory


@partial(jax.jit, static_argnums=(0, 1))
def token_weights(
    weights: SectionWeights, dialogue: Dialogue, trajectory: Trajectory
) -> Float[Array, "episode turn token"]:
    """A section takes in its closing tag, since writing that is the choice to say no more.

    A token that spans two sections has the larger weight. A reply that is not valid has no
    sections, and weighs 1 throughout, so that it can still be discouraged.
    """
    by_stretch = np.array(list(map(weights.of, dialogue.sections)))
    all_ends = dialogue.stretch_ends(trajectory)
    ends, is_known = all_ends[..., None, :-1], all_ends[..., -1:] >= 0
    sizes = jnp.asarray(dialogue.vocabulary.token_sizes)
    after = jnp.cumsum(sizes[trajectory.reply.ids], axis=-1)
    before = jnp.pad(after[..., :-1], ((0, 0), (0, 0), (1, 0)))
    first, last = ((byte[..., None] >= ends).sum(-1) for byte in (before, after - 1))
    stretch = np.arange(len(by_stretch))
    spanned = (first[..., None] <= stretch) & (stretch <= jnp.maximum(first, last)[..., None])
    by_token = jnp.where(is_known, (spanned * by_stretch).max(-1), 1.0)
    return trajectory.after_summary(by_token, fill=weights.of("summary"))

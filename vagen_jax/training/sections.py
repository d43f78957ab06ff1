"""How much each generated token weighs in the loss, by the section that it is in."""

import numpy as np
from jaxtyping import Float

from vagen_jax.rollout.dialogue import Dialogue
from vagen_jax.rollout.settings import SectionWeights
from vagen_jax.rollout.trajectory import Trajectory


def token_weights(
    weights: SectionWeights, dialogue: Dialogue, trajectory: Trajectory
) -> Float[np.ndarray, "episode turn token"]:
    """Returns each generated token's weight.

    A section takes in its closing tag, since writing that is the choice to say no more. A token
    that spans two sections has the larger weight. A reply that is not valid has no sections, and
    weighs 1 throughout, so that it can still be discouraged.
    """
    by_segment = np.array(list(map(weights.of, dialogue.sections)))
    all_ends = np.asarray(trajectory.section_ends)
    ends, is_known = all_ends[..., None, :-1], all_ends[..., -1:] >= 0
    after = np.cumsum(dialogue.vocabulary.token_sizes[trajectory.reply.ids], axis=-1)
    before = np.pad(after[..., :-1], ((0, 0), (0, 0), (1, 0)))
    first, last = ((byte[..., None] >= ends).sum(-1) for byte in (before, after - 1))
    segment = np.arange(len(by_segment))
    spanned = (first[..., None] <= segment) & (segment <= np.maximum(first, last)[..., None])
    by_token = np.where(is_known, (spanned * by_segment).max(-1), 1.0).astype(np.float32)
    return trajectory.after_summary(by_token, fill=weights.of("summary"))

"""Gets past a batch whose levels cannot be played, which resuming would otherwise meet again."""

import math
from collections.abc import Callable

import numpy as np

from vagen_jax.collectors.collector import Played, Seeds
from vagen_jax.errors import TooFewEpisodes
from vagen_jax.runtime.progress import say

_SPARE_LEVELS = 32  # If so many more fail too, the environments are down.


def with_spare_levels(
    play: Callable[[Seeds], Played], draw: Callable[[int], Seeds], count: int, group: int = 1
) -> Played:
    """Plays the first `count` seeds that `draw` gives, and the next in their place if need be."""
    batches = 1 + math.ceil(_SPARE_LEVELS * group / count)
    *first, last = np.split(draw(batches * count), batches)
    for seeds in first:
        try:
            return play(seeds)
        except TooFewEpisodes as error:
            say(f"warning: {error}; other levels take their place")
    return play(last)

"""Shares a batch of environments out among the hosts of a job."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import jax

from vagen_jax.envs_host.workers import messages
from vagen_jax.envs_host.workers.pool import Pool
from vagen_jax.rollout.host.protocol import Failure, Opening, Outcome, Task
from vagen_jax.runtime import hosts


class SharedPool(Pool):
    """A pool in which each of n hosts steps every n-th episode, and all learn every result.

    All hosts must make the same calls, in the same order.
    """

    def reset(self, tasks: Sequence[Task]) -> list[Opening | Failure]:
        own, start = tasks[jax.process_index() :: jax.process_count()], super().reset
        return list(_gathered(range(len(tasks)), lambda: dict(enumerate(start(own)))).values())

    def step(
        self, replies: Mapping[int, str], cut_off: Collection[int] = ()
    ) -> dict[int, Outcome | Failure]:
        own = {place: replies[episode] for place, episode in _own(replies).items()}
        step = super().step
        return _gathered(replies, lambda: step(own, _own(cut_off)))

    def ask_expert(self, episodes: Collection[int]) -> dict[int, str | Failure]:
        ask = super().ask_expert
        return _gathered(episodes, lambda: ask(_own(episodes)))


def _own(episodes: Collection[int]) -> dict[int, int]:
    """Returns this host's episodes, by their places in its own pool."""
    count, host = jax.process_count(), jax.process_index()
    return {episode // count: episode for episode in episodes if episode % count == host}


def _gathered(episodes: Collection[int], work: Callable[[], Mapping[int, Any]]) -> dict[int, Any]:
    """Returns each episode's result. `work` gives those of this host, in the same order."""
    parts = [part for result in hosts.together(work).values() for part in messages.encoded(result)]
    by_host = list(map(iter, hosts.gather_parts(parts)))
    return {n: messages.decoded(by_host[n % len(by_host)].__next__) for n in episodes}

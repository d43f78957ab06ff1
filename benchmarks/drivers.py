"""`vagen-jax benchmark drivers`: one batch of a JAX environment under each of the two drivers."""

import time
from collections.abc import Iterator
from contextlib import closing
from functools import partial

from vagen_jax.benchmarks.results import Row
from vagen_jax.benchmarks.timing import Timing
from vagen_jax.collectors.collector import Collector
from vagen_jax.collectors.device import DeviceCollector
from vagen_jax.collectors.host import HostCollector
from vagen_jax.config.schema import Config
from vagen_jax.errors import TrainingError
from vagen_jax.rollout.record.batch import Batch
from vagen_jax.rollout.sampling.keys import Phase

_ROUNDS = 3


def measure_drivers(config: Config) -> Iterator[Row]:
    """Yields the turns a second of an untrained policy. Raises unless the episodes are the same."""
    compiled, batch = _timed(DeviceCollector.prepare(config))
    with closing(HostCollector.prepare(config.changed(host={"enabled": True}))) as collector:
        hosted, other = _timed(collector)
    check_same_episodes(batch, other)
    turns = int(batch.trajectory.played.sum())
    name = f"Compiled rollout: {len(batch)} episodes, {turns} turns in all"
    yield Row(name, compiled, "turns/s", hosted, "the host driver, with the same episodes")


def check_same_episodes(first: Batch, second: Batch) -> None:
    """Raises unless two batches have the same texts, pictures, actions, rewards and endings."""
    for number, (ours, theirs) in enumerate(zip(first, second, strict=True)):
        if (ours.system_prompt, ours.stop) != (theirs.system_prompt, theirs.stop):
            raise TrainingError(f"episode {number} begins or ends otherwise under the host driver")
        for turn, (one, other) in enumerate(zip(ours.turns, theirs.turns, strict=True), start=1):
            seen = [(t.observation, t.images, t.reply, t.actions) for t in (one, other)]
            if seen[0] != seen[1] or abs(one.reward - other.reward) > 1e-5:
                raise TrainingError(
                    f"turn {turn} of episode {number} differs under the host driver"
                )


def _timed(collector: Collector) -> tuple[Timing, Batch]:
    config, rates = collector.config, []
    player = partial(collector.rollout, collector.model.initial_policy(config.seed))
    for _ in range(1 + _ROUNDS):
        began = time.perf_counter()
        batch = collector.collect(player, Phase.TRAINING, 1, config.train.batch_size)
        rates.append(int(batch.trajectory.played.sum()) / (time.perf_counter() - began))
    return Timing.of(rates[1:]), batch

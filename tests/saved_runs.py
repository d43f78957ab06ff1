"""Run folders with a checkpoint, made without the cost of compiling a trainer."""

import jax
import numpy as np

from vagen_jax.collectors.device import DeviceCollector
from vagen_jax.config.resolve import resolve
from vagen_jax.models.parameters import with_weights
from vagen_jax.models.policy import trained_weights
from vagen_jax.runs import ownership
from vagen_jax.runs.checkpoints import CheckpointStore
from vagen_jax.runs.folder import RunFolder


def nudged(policy, seed, size=0.01):
    """Only what is trained moves."""
    generator = np.random.default_rng(seed)

    def nudge(weight):
        noise = size * generator.standard_normal(weight.shape, np.float32)
        return jax.device_put(np.asarray(weight) + noise, weight.sharding)

    return with_weights(policy, jax.tree.map(nudge, trained_weights(policy)))


def saved_run(folder, keys, edit=dict):
    """Returns the collector and the policy saved as step 3."""
    collector, run = (
        DeviceCollector.prepare(resolve("frozenlake", overrides=keys)[0]),
        RunFolder(folder),
    )
    policy = nudged(collector.model.initial_policy(collector.config.seed), 0, 0.03)
    with ownership.claim(run, collector.config):
        ownership.start(
            run, collector.config, collector.model.spec, collector.dialogue.system_prompt
        )
        with CheckpointStore(run.checkpoints, keep=1) as store:
            store.save(3, {"policy": edit(trained_weights(policy))})
    return collector, policy

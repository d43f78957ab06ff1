"""Plays a run's batches: each when it is asked for, or with `train.staleness` a step ahead."""

import time
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial

import jax

from vagen_jax.collectors.collector import Collector, Player
from vagen_jax.models.parameters import Weights
from vagen_jax.models.policy import Policy, policy_of, split_weights
from vagen_jax.models.sharding import weight_shardings
from vagen_jax.rollout.record.batch import Batch
from vagen_jax.runtime.overlap import Task
from vagen_jax.training import step as stages
from vagen_jax.training.state import ActorCritic


class Rollouts:
    """Samples a run's episodes, on devices of their own if `mesh.rollout_devices` sets any aside.

    The step's number decides which weights play it. So what is played never depends on timing, and
    a batch that was under way is simply played again when a run resumes.
    """

    def __init__(self, collector: Collector) -> None:
        self._config, self._is_apart = collector.config, collector.model.sampler is not None
        self._collector = replace(collector, model=collector.model.sampler or collector.model)
        self._frozen: Weights | None = None  # On the sampler's own devices.
        self._ahead: dict[int, Task[Batch]] = {}  # By step. There is at most one.
        self._waited = 0.0  # Seconds, by a validation for that batch.

    def batch(self, state: ActorCritic, step: int) -> Batch:
        """Returns a step's batch. Its "step" seconds are only those for which the caller waited."""
        began, task = time.perf_counter() - self._waited, self._ahead.pop(step, None)
        self.close()
        is_usable = task is not None and not task.was_interrupted
        batch = task.result() if task and is_usable else self._play(state.sampler, step)
        return replace(batch, seconds={**batch.seconds, "step": time.perf_counter() - began})

    def playing_ahead(self, state: ActorCritic, step: int) -> AbstractContextManager[None]:
        """Returns a context in which the step after `step` is played, whenever its body waits."""
        if not state.lagging or step == self._config.train.steps:
            return nullcontext()
        if step + 1 not in self._ahead:
            self.close()
            self._ahead[step + 1] = Task(partial(self._play, state.lagging[1], step + 1))
        return self._ahead[step + 1].beside()

    def validation_player(self, policy: Policy) -> Player:
        """Returns the validation's player, once the environments are free."""
        began = time.perf_counter()
        for task in self._ahead.values():
            task.finish()
            self._waited += time.perf_counter() - began
        return self._collector.validation_player(self._on_its_devices(policy))

    def close(self) -> None:
        """Gives up any batch that is under way."""
        self._waited = 0.0
        while self._ahead:
            self._ahead.popitem()[1].cancel()

    def _play(self, policy: Policy, step: int) -> Batch:
        return stages.rollout(self._config, self._collector, self._on_its_devices(policy), step)

    def _on_its_devices(self, policy: Policy) -> Policy:
        if not self._is_apart:
            return policy
        model, (trained, frozen) = self._collector.model, split_weights(policy)

        def sent(weights: Weights) -> Weights:
            moved: Weights = jax.device_put(
                weights, weight_shardings(weights, model.config, model.mesh)
            )
            return moved

        self._frozen = self._frozen or sent(frozen)
        return policy_of(model.config, sent(trained) | self._frozen)

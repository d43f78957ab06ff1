"""The state of step 0. A cold start that is told to stop is kept until that step is saved."""

from collections.abc import Callable
from dataclasses import replace

from vagen_jax import hosts
from vagen_jax.checkpoint.run_folder import RunFolder
from vagen_jax.checkpoint.store import CheckpointStore
from vagen_jax.errors import Stopped
from vagen_jax.models.parameters import with_weights
from vagen_jax.training.cold_start import cold_start
from vagen_jax.training.job import Job
from vagen_jax.training.optimiser import Learner, new_learner
from vagen_jax.training.progress import progress, say
from vagen_jax.training.state import TrainState, first_state, optimiser_part


def starting_state(job: Job, run: RunFolder, stop_signal: Callable[[], int | None]) -> TrainState:
    config = job.config.cold_start
    if not config.steps:
        return first_state(job, job.initial_policy())
    learner, done = _resumed(new_learner(job.initial_policy(), config.optimiser, job.mesh), run)
    with progress("cold start", done, config.steps) as advance:
        for step, learner, loss in cold_start(job, learner, done + 1):  # noqa: B020
            advance(step, f"loss {loss:.3f}")
            if stopped_by := stop_signal():
                with CheckpointStore(run.cold_start, keep=1) as store:
                    store.save(step, _parts(learner))
                raise Stopped(stopped_by, f"step {step} of the cold start is saved")
    policy = learner.policy
    del learner  # Its moments make room for those of RL.
    return first_state(job, policy)


def forget_cold_start(run: RunFolder, store: CheckpointStore) -> None:
    if hosts.on_leader(run.cold_start.exists):
        store.wait()
        hosts.on_leader(run.cold_start.rmtree)


def _resumed(learner: Learner, run: RunFolder) -> tuple[Learner, int]:
    if not hosts.on_leader(run.cold_start.exists):
        return learner, 0
    with CheckpointStore(run.cold_start) as store:
        if (step := store.latest_step()) is None:
            return learner, 0
        parts = store.restore(step, _parts(learner))
    say(f"resuming the cold start after step {step}")
    policy = with_weights(learner.policy, parts["policy"])
    return replace(learner, policy=policy, **parts["optimiser"]), step


def _parts(learner: Learner) -> dict[str, object]:
    return {"policy": learner.weights, "optimiser": optimiser_part(learner)}

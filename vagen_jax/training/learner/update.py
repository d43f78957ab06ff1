"""One step of the optimiser, and the loop of them that all supervised training runs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from vagen_jax.errors import TrainingError
from vagen_jax.runtime import hosts, overlap
from vagen_jax.training.learner.losses import LossWeights, loss_gradients
from vagen_jax.training.learner.microbatch import Microbatch
from vagen_jax.training.learner.optimiser import (
    StepSize,
    TrainState,
    apply_gradients,
    scheduled_rate,
)
from vagen_jax.training.learner.passes import Learner


def update(
    learner: Learner,
    state: TrainState,
    batches: Sequence[Microbatch],
    weights: LossWeights,
    size: StepSize,
) -> tuple[TrainState, dict[str, Any]]:
    """Learns from one minibatch. `state` is used up, since the new one takes over its memory."""
    learner = learner.of_values if state.is_critic else learner
    gradients, metrics = loss_gradients(learner, state.weights, state.frozen, batches, weights)
    if not state.is_critic and gap_is_too_large(metrics, size):
        size = size._replace(is_taken=False)
    state, norm = apply_gradients(state, gradients, size, learner.mesh)
    return state, metrics | {"grad_norm": hosts.fetch(overlap.computed(norm), learner.mesh)}


def supervised_updates(
    learner: Learner,
    state: TrainState,
    minibatch_of: Callable[[int], Sequence[Microbatch]],
    weights: LossWeights,
    peak: StepSize,
    steps: range,
    max_skipped: int,
    rate_key: str,
) -> Iterator[tuple[int, TrainState, float]]:
    """Yields each step's number, state and loss. A step uses up the state before it.

    The learning rate warms up over a twentieth of the steps, which count from 1, and then decays.

    Raises:
        TrainingError: if `max_skipped` gradients in a row are not finite. It names `rate_key`.
    """
    last = steps.stop - 1
    for step in steps:
        rate = scheduled_rate(peak.learning_rate, step, last // 20, last)
        size = peak._replace(learning_rate=rate)
        state, metrics = update(learner, state, minibatch_of(step), weights, size)
        if state.skipped.addressable_data(0) >= max_skipped:
            raise TrainingError(
                f"the gradients are not finite at step {step} of supervised training; start anew "
                f"with a lower {rate_key}"
            )
        yield step, state, float(metrics["loss"])


def gap_is_too_large(metrics: Mapping[str, Any], size: StepSize) -> Any:
    """Tells whether the sampler's log-probs are too far from the learner's.

    A gap of NaN does not count, since a gradient that is not finite has a rule of its own.
    """
    largest, mean = metrics["logprob_gap"], metrics["logprob_gap_mean"]
    return (largest > size.max_gap) | (mean > size.max_mean_gap)

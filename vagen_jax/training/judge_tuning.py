"""Fine-tunes a mesh judge on generated descriptions."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice
from random import Random

import numpy as np
from pydantic import Field

from vagen_jax.inputs.settings import Settings
from vagen_jax.judge.model.mesh import MeshModel
from vagen_jax.judge.model.transcript import Transcript
from vagen_jax.judge.model.tuning_data import tuning_samples
from vagen_jax.models.loading.source import initial_policy
from vagen_jax.models.parallel.axes import batch_shards
from vagen_jax.models.policy import Policy
from vagen_jax.rollout.sampling.distribution import Distribution
from vagen_jax.rollout.trajectory import Layout
from vagen_jax.training.learner.data import Bounds, Example, TrainingData
from vagen_jax.training.learner.losses import LossWeights
from vagen_jax.training.learner.optimiser import StepSize, new_train_state
from vagen_jax.training.learner.passes import Learner
from vagen_jax.training.learner.update import supervised_updates

_SHORTEST_ROW = 256
_ANSWER_SHARE = 4  # Logits are computed for up to a quarter of a row.
_LORA_TARGETS = ("q_proj", "k_proj", "v_proj", "o_proj", "down_proj")
_WAITING_EXCHANGES = 200


class Tuning(Settings):
    """The options of `vagen-jax judge --tune`."""

    steps: int = Field(default=200, ge=1)
    rows: int = Field(default=4, ge=1, le=4096)
    learning_rate: float = Field(default=1e-3, gt=0)
    lora_rank: int = Field(default=16, ge=0, le=4096)


def tune(
    judge: MeshModel, tuning: Tuning, seed: int, report: Callable[[int, float], None]
) -> Policy:
    """Fine-tunes a judge's model, and returns it. `report` receives each step's number and loss."""
    targets = tuple(each for each in _LORA_TARGETS if each in judge.spec.config.decoder.adaptable)
    mesh, adapters = judge.mesh, {"lora_rank": tuning.lora_rank, "lora_targets": targets}
    settings = judge.settings.model_copy(update=adapters)
    config = replace(settings.configure(judge.spec), frozen_tower=True, frozen_projector=True)
    state = new_train_state(initial_policy(judge.spec, config, mesh, seed), "adamw", mesh)
    rows = math.ceil(tuning.rows / batch_shards(mesh)) * batch_shards(mesh)
    distribution = Distribution(banned=np.zeros(config.decoder.vocab_size, bool))
    learner = Learner(distribution, state.config, mesh, rows)
    supply = map(learner.microbatches, packed_rows(judge.transcript, seed, rows))
    peak = StepSize(tuning.learning_rate, value_head_scale=0.0, weight_decay=0.0, max_grad_norm=1.0)
    steps = range(1, tuning.steps + 1)
    updates = supervised_updates(
        learner,
        state,
        lambda _: next(supply),
        LossWeights(sft=1.0),
        peak,
        steps,
        1,
        "--learning-rate",
    )
    for step, state, loss in updates:  # noqa: B007
        report(step, loss)
    return state.policy


def packed_rows(transcript: Transcript, seed: int, count: int) -> Iterator[TrainingData]:
    """Yields `count` rows at a time. Each follows the judge's prefix with several exchanges."""
    question, gap = transcript.question, transcript.before_next_request()
    exchanges = (
        (transcript.request(case), transcript.answer(question.right_answer(stated, case.truth)))
        for case, stated in tuning_samples(question.env, seed)
    )
    waiting = [next(exchanges) for _ in range(_WAITING_EXCHANGES)]
    longest = max(max(len(a + b), _ANSWER_SHARE * len(b)) for a, b in waiting) + len(gap)
    slots = max(_SHORTEST_ROW, longest)
    prefix, random = transcript.prefix, Random(seed)
    bounds = Bounds(len(prefix), slots, len(prefix) + slots, 1 / _ANSWER_SHARE)

    def next_row() -> Example:
        random.shuffle(waiting)  # In their own order, each answer would give away the next.
        ids, taught, passed_over = list[int](), list[int](), []
        for request, answer in waiting:
            start = len(ids) + len(request)
            if start + len(answer) <= slots and len(taught + answer) <= slots // _ANSWER_SHARE:
                taught += range(len(prefix) + start, len(prefix) + start + len(answer))
                ids += request + answer + gap
            elif ids:  # One that does not fit an empty row never will.
                passed_over.append((request, answer))
        waiting[:] = [*passed_over, *islice(exchanges, len(waiting) - len(passed_over))]
        return Example(prefix + ids[:slots], taught)

    while True:
        yield TrainingData.of_examples([next_row() for _ in range(count)], bounds, Layout(slots))

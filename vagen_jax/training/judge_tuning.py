"""Fine-tunes a judge on generated descriptions, and writes it as a Hugging Face folder."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from random import Random
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh
from jaxtyping import Array, Float, Int
from pydantic import Field

from vagen_jax.errors import TrainingError
from vagen_jax.inputs.settings import Settings
from vagen_jax.judge.model.decoding import read_prefix
from vagen_jax.judge.model.mesh import MeshModel
from vagen_jax.judge.model.transcript import Transcript
from vagen_jax.judge.model.tuning_data import lessons
from vagen_jax.models.layers.positions import rope_positions
from vagen_jax.models.loading.source import initial_policy
from vagen_jax.models.parallel.axes import batch_shards
from vagen_jax.models.parameters import Weights, with_weights
from vagen_jax.models.policy import Policy
from vagen_jax.models.sharding import batch_sharding
from vagen_jax.training.learner.optimiser import (
    Learner,
    StepSize,
    Update,
    apply_gradients,
    new_learner,
    scheduled_rate,
)

_SHORTEST_ROW = 256
_ANSWER_SHARE = 4  # Logits are computed for up to a quarter of a row.
_LORA_TARGETS = ("q_proj", "k_proj", "v_proj", "o_proj", "down_proj")
_PROBED_LESSONS = 200


class Tuning(Settings):
    steps: int = Field(default=200, ge=1)
    rows: int = Field(default=4, ge=1, le=4096)
    learning_rate: float = Field(default=1e-3, gt=0)
    lora_rank: int = Field(default=16, ge=0, le=4096)


class Rows(NamedTuple):
    """Each row goes on from the judge's prefix with several requests and answers: no padding."""

    ids: Int[Any, "row slot"]
    answer_slots: Int[Any, "row answer_token"]  # 0 after the last.


def tune(
    judge: MeshModel, tuning: Tuning, seed: int, report: Callable[[int, float], None]
) -> Policy:
    """`report` receives each step's number and loss."""
    mesh, transcript = judge.mesh, judge.transcript
    adapters = {"lora_rank": tuning.lora_rank, "lora_targets": _LORA_TARGETS}
    settings = judge.settings.model_copy(update=adapters)
    config = replace(settings.configure(judge.spec), frozen_tower=True, frozen_projector=True)
    learner = new_learner(initial_policy(judge.spec, config, mesh, seed), "adamw", mesh)
    prefix = np.array(transcript.prefix, np.int32)
    count = math.ceil(tuning.rows / batch_shards(mesh)) * batch_shards(mesh)
    supply = packed_rows(transcript, seed)
    for step in range(1, tuning.steps + 1):
        rows = jax.tree.map(lambda *leaves: np.stack(leaves), *(next(supply) for _ in range(count)))
        rate = scheduled_rate(tuning.learning_rate, step, tuning.steps // 20, tuning.steps)
        size = StepSize(rate, value_head_scale=0.0, weight_decay=0.0, max_grad_norm=1.0)
        update, loss = _learn(
            learner, prefix, jax.device_put(rows, batch_sharding(mesh)), size, mesh
        )
        learner = learner.after(update)
        if jax.device_get(learner.skipped):
            raise TrainingError(
                f"the gradients are not finite at step {step}; lower --learning-rate"
            )
        report(step, float(loss))
    return learner.policy


def packed_rows(transcript: Transcript, seed: int) -> Iterator[Rows]:
    question, gap = transcript.question, transcript.before_next_request()
    exchanges = (
        (transcript.request(case), transcript.answer(question.right_answer(stated, case.truth)))
        for case, stated in lessons(question.env, seed)
    )
    waiting = [next(exchanges) for _ in range(_PROBED_LESSONS)]
    longest = max(max(len(a + b), _ANSWER_SHARE * len(b)) for a, b in waiting) + len(gap)
    slots = max(_SHORTEST_ROW, longest)
    random = Random(seed)
    while True:
        random.shuffle(waiting)  # In their own order, each answer would give away the next.
        ids: list[int] = []
        answers: list[int] = []
        passed_over = []
        for request, answer in waiting:
            start = len(ids) + len(request)
            if start + len(answer) <= slots and len(answers + answer) <= slots // _ANSWER_SHARE:
                answers += range(start, start + len(answer))
                ids += request + answer + gap
            elif ids:  # One that does not fit an empty row never will.
                passed_over.append((request, answer))
        waiting = passed_over + [next(exchanges) for _ in range(len(waiting) - len(passed_over))]
        yield Rows(_padded(ids[:slots], slots), _padded(answers, slots // _ANSWER_SHARE))


def answer_loss(model: Policy, prefix: Int[Array, " prefix"], rows: Rows) -> Float[Array, ""]:
    """The mean cross-entropy of the answers' tokens, over the whole vocabulary."""
    positions, _ = rope_positions(model.config, rows.ids, [], len(prefix))
    before = jnp.maximum(rows.answer_slots - 1, 0)
    cache = read_prefix(model, prefix)
    hidden, _ = model.decoder(model.embed(rows.ids), positions, cache, wanted=before)
    wanted = jnp.take_along_axis(rows.ids, rows.answer_slots, axis=1)
    losses = optax.softmax_cross_entropy_with_integer_labels(model.logits(hidden), wanted)
    return losses.mean(where=rows.answer_slots > 0)


@partial(jax.jit, static_argnums=4)
def _learn(
    learner: Learner, prefix: Int[Array, " prefix"], rows: Rows, size: StepSize, mesh: Mesh
) -> tuple[Update, Float[Array, ""]]:
    def objective(weights: Weights) -> Float[Array, ""]:
        return answer_loss(with_weights(learner.policy, weights), prefix, rows)

    loss, gradients = jax.value_and_grad(objective)(learner.weights)
    return apply_gradients(learner, gradients, size, mesh)[0], loss


def _padded(values: list[int], size: int) -> Int[np.ndarray, " size"]:
    return np.pad(np.array(values, np.int32), (0, size - len(values)))

"""The very programs that a run calls, lowered from shapes alone."""

import math
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.sharding import Sharding
from jax.stages import Traced

from vagen_jax.collectors.device import DeviceCollector
from vagen_jax.judge.model.decoding import REQUESTS_PER_ROW, Packed, choose_answers, read_prefix
from vagen_jax.judge.model.mesh import MeshModel
from vagen_jax.models.parallel.axes import batch_shards
from vagen_jax.models.policy import abstract_policy
from vagen_jax.models.sharding import batch_sharding, placed, replicated
from vagen_jax.rollout.batch import Targets
from vagen_jax.rollout.device.record import record
from vagen_jax.rollout.device.sampler import rollout
from vagen_jax.rollout.sampling.chunks import chunk_size
from vagen_jax.training.learner.losses import LossWeights
from vagen_jax.training.learner.optimiser import StepSize, new_train_state
from vagen_jax.training.learner.passes import Learner, forward_pass
from vagen_jax.training.learner.update import update_program
from vagen_jax.training.step import training_data


def learner_of(collector: DeviceCollector) -> Learner:
    return Learner.of(collector.config, collector.dialogue.distribution, collector.model.mesh)


def calls_per_step(collector: DeviceCollector, judge: MeshModel | None) -> dict[str, int]:
    """A separate critic's programs are the actor's less the logits, so those stand for them."""
    config = collector.config
    critics = config.model.critic == "separate"
    calls = {
        "rollout": 1,
        "baselines": config.baseline_passes,
        "update": config.train.minibatches * config.train.epochs * (1 + critics),
        "judge": 0
        if judge is None
        else math.ceil(requests_per_host(collector) / REQUESTS_PER_ROW / judge.usual_shape[0]),
    }
    return {name: count for name, count in calls.items() if count}


def programs(
    collector: DeviceCollector, judge: MeshModel | None, names: Collection[str]
) -> Iterator[tuple[str, Traced]]:
    """Those among `names` that the run would call."""
    config, mesh, env, learner = (
        collector.config,
        collector.model.mesh,
        collector.dialogue.env,
        learner_of(collector),
    )
    wanted, batch = calls_per_step(collector, judge).keys() & names, config.train.batch_size
    if "judge" in wanted and judge is not None:
        yield "judge", _judging(judge)
    if not wanted - {"judge"}:
        return
    policy = placed(abstract_policy(collector.model.config), collector.model.config, mesh)
    level = jax.eval_shape(env.generate, jax.random.key(0), env.params_for("train"))[0]
    inputs = _stacked((level, np.zeros(2, np.uint32)), (batch,), batch_sharding(mesh))
    played = rollout.trace(policy, *inputs, False, dialogue=collector.dialogue, mesh=mesh)
    if "rollout" in wanted:
        yield "rollout", played

    # One episode in which every turn was played stands for them all.
    trajectory = jax.tree.map(lambda a: np.zeros((1, *a.shape[1:]), a.dtype), played.out_info)
    trajectory.reply.length[:] = 1
    targets = Targets.supervised(trajectory.loss_mask)
    data = training_data(config, replace(record(collector.dialogue, trajectory), targets=targets))
    episode, train = jax.tree.map(lambda leaf: leaf[0], data), config.train
    if "baselines" in wanted:
        episodes = _stacked(episode.sequences, learner.microbatch_shape(batch), learner.sharding)
        yield "baselines", forward_pass.trace(learner, "scores", policy, episodes)
    if "update" in wanted:
        fresh = partial(
            new_train_state, optimiser=train.optimiser, mesh=mesh, beta2=train.adam_beta2
        )
        state = placed(jax.eval_shape(fresh, policy), collector.model.config, mesh)
        shape = learner.microbatch_shape(train.largest_minibatch)
        minibatch, size = _stacked(episode, shape, learner.sharding), StepSize.of(train, 1.0)
        arguments = *state.split(), minibatch, LossWeights.of(config), size
        yield "update", update_program.trace(learner, *arguments)


def requests_per_host(collector: DeviceCollector) -> int:
    """If every turn is played, and no text is repeated."""
    hosts = len({device.process_index for device in collector.model.devices})
    return math.ceil(
        2 * collector.config.train.batch_size * collector.config.rollout.max_turns / hosts
    )


def chunks_per_turn(collector: DeviceCollector) -> int:
    """If no episode has finished."""
    rows = collector.config.train.batch_size // batch_shards(collector.model.mesh)
    return rows // chunk_size(rows, collector.config.rollout.episodes_at_once)


def loop_trip_counts(collector: DeviceCollector, program: str) -> list[int]:
    """Of a program's loops that have no fixed count, outermost first."""
    config, shifts = collector.config, chunks_per_turn(collector)
    return {
        "rollout": [shifts] * (shifts > 1) + [config.rollout.max_reply_tokens],
        "update": [learner_of(collector).microbatch_shape(config.train.largest_minibatch)[0]],
    }.get(program, [])


def _judging(judge: MeshModel) -> Traced:
    mesh, (rows, bucket) = judge.mesh, judge.usual_shape
    model = placed(abstract_policy(judge.model_config), judge.model_config, mesh)
    prefix = jax.eval_shape(read_prefix, model, np.array(judge.transcript.prefix, np.int32))
    shared = _stacked((prefix, judge.grammar), (), replicated(mesh))
    row = Packed(np.zeros(bucket, np.int32), np.zeros(REQUESTS_PER_ROW, np.int32))
    return choose_answers.trace(
        model, *shared, _stacked(row, (rows,), batch_sharding(mesh)), mesh=mesh
    )


def _stacked(tree: Any, leading: tuple[int, ...], sharding: Sharding) -> Any:
    return jax.tree.map(
        lambda a: jax.ShapeDtypeStruct((*leading, *a.shape), a.dtype, sharding=sharding), tree
    )

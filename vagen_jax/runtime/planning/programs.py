"""Traces the very programs that a run calls, from shapes alone, and counts their calls."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, Sharding
from jax.stages import Traced

from vagen_jax.collectors.collector import Collector
from vagen_jax.config.schema import Config
from vagen_jax.judge.model.decoding import REQUESTS_PER_ROW, Packed, choose_answers, read_prefix
from vagen_jax.judge.model.mesh import MeshModel
from vagen_jax.models.parallel.axes import batch_shards
from vagen_jax.models.parameters import named_leaves
from vagen_jax.models.policy import Policy, abstract_policy, split_weights
from vagen_jax.models.sharding import batch_sharding, placed, replicated
from vagen_jax.rollout.device.dialogue import DeviceDialogue
from vagen_jax.rollout.device.record import GameHistory
from vagen_jax.rollout.device.sampler import rollout
from vagen_jax.rollout.host.dialogue import HostDialogue
from vagen_jax.rollout.host.sampler import traced_programs
from vagen_jax.rollout.record.batch import Batch, Targets
from vagen_jax.rollout.sampling.chunks import chunk_size
from vagen_jax.rollout.trajectory import Layout, picture_array
from vagen_jax.runtime.placement import ShardedModel
from vagen_jax.training.learner.data import TrainingData
from vagen_jax.training.learner.losses import LossWeights, loss_of
from vagen_jax.training.learner.microbatch import Microbatch
from vagen_jax.training.learner.optimiser import StepSize, new_train_state, optimiser_step
from vagen_jax.training.learner.passes import Learner, backward_pass, forward_pass
from vagen_jax.training.memory import episode_bounds
from vagen_jax.training.step import training_data


def programs(
    collector: Collector, judge: MeshModel | None, names: Collection[str]
) -> Iterator[tuple[str, Traced]]:
    """Yields those of "judge", "rollout", "baselines" and "update" that are named and called.

    The update is a backward pass over one microbatch, and the "optimiser" follows it.
    """
    config, dialogue = collector.config, collector.dialogue
    model, mesh = collector.model.config, collector.model.mesh
    wanted = calls_per_step(config, collector.model, judge).keys() & names
    if "judge" in wanted and judge is not None:
        yield "judge", _judging(judge)
    if not wanted - {"judge"}:
        return
    policy, train = placed(abstract_policy(model), model, mesh), config.train
    if isinstance(dialogue, DeviceDialogue):
        played, baselines, update = _compiled_rollout(config, dialogue, policy, mesh)
    else:
        assert isinstance(dialogue, HostDialogue)
        played, baselines, update = _hosted_rollout(config, dialogue, policy, mesh)
    if "rollout" in wanted:
        yield from played.items()
    learner = Learner.of(config, dialogue.distribution, collector.model)

    def microbatch(data: TrainingData, size: int) -> Microbatch:
        [empty] = learner.microbatches(data.select([]), size)
        return replace(empty, rows=_stacked(empty.rows, (), batch_sharding(mesh)))

    if "baselines" in wanted:
        episodes = microbatch(baselines, train.batch_size)
        yield "baselines", forward_pass.trace(learner, named_leaves(policy), episodes)
    if "update" in wanted:
        weights, frozen = split_weights(policy)
        episodes = microbatch(update, config.update_size)
        loss = loss_of([], LossWeights.of(config))
        yield "update", backward_pass.trace(learner, weights, weights, frozen, episodes, loss)
        new = partial(new_train_state, optimiser=train.optimiser, mesh=mesh, beta2=train.adam_beta2)
        state = replace(placed(jax.eval_shape(new, policy), model, mesh), frozen={})
        yield "optimiser", optimiser_step.trace(state, weights, StepSize.of(train, 1.0), mesh)


_Rollout = tuple[dict[str, Traced], TrainingData, TrainingData]
"""A rollout's programs, and data of the shapes that the baselines and the update then have."""


def _compiled_rollout(
    config: Config, dialogue: DeviceDialogue, policy: Policy, mesh: Mesh
) -> _Rollout:
    level = dialogue.env.blank_state, np.zeros(2, np.uint32)
    inputs = _stacked(level, (config.train.batch_size,), batch_sharding(mesh))
    played = rollout.trace(policy, *inputs, False, dialogue=dialogue, mesh=mesh)
    # One episode in which every turn was played stands for them all.
    trajectory = jax.tree.map(lambda a: np.zeros((1, *a.shape[1:]), a.dtype), played.out_info)
    trajectory.reply.length[:] = 1
    histories = [GameHistory(dialogue, trajectory, 0)]
    batch = Batch(dialogue, trajectory, histories, targets=Targets.supervised(trajectory.loss_mask))
    return {"rollout": played}, TrainingData.of_episodes(trajectory), training_data(config, batch)


def _hosted_rollout(config: Config, dialogue: HostDialogue, policy: Policy, mesh: Mesh) -> _Rollout:
    """The "rollout" is then one turn's decoding, and its "prefill" is a program of its own."""
    prefill, decode = traced_programs(policy, dialogue, mesh, config.train.batch_size)
    bounds = episode_bounds(config, dialogue)
    layout = Layout(bounds.slots, pack=dialogue.pack_shape([]) if bounds.pictures else None)
    data = TrainingData.of_examples([], bounds, layout, layout.pack and picture_array([], 1))
    return {"prefill": prefill, "rollout": decode}, data, data


def calls_per_step(config: Config, model: ShardedModel, judge: MeshModel | None) -> dict[str, int]:
    """Counts a step's uses of each program. The learner's are called once for each microbatch.

    A separate critic's programs are the actor's less the logits, so those stand for them.
    """
    models = 1 + (config.model.critic == "separate")
    calls = {
        "rollout": 1,
        "baselines": config.baseline_passes,
        "update": config.train.minibatches * config.train.epochs * models,
    }
    if judge is not None:
        rows = judge_requests_per_host(config, model.devices) / REQUESTS_PER_ROW
        calls["judge"] = math.ceil(rows / judge.usual_shape[0])
    return {name: count for name, count in calls.items() if count}


def judge_requests_per_host(config: Config, devices: Sequence[jax.Device]) -> int:
    """Counts a step's requests to the judge, if every turn is played and no text is repeated."""
    hosts = len({device.process_index for device in devices})
    return math.ceil(2 * config.train.batch_size * config.rollout.max_turns / hosts)


def chunks_per_turn(config: Config, mesh: Mesh) -> int:
    """Counts the chunks in which a device decodes a turn, if no episode has finished."""
    rows = config.train.batch_size // batch_shards(mesh)
    return rows // chunk_size(rows, config.rollout.episodes_at_once)


def rollout_trips(config: Config, mesh: Mesh) -> list[int]:
    """Estimates the trip count of each data-dependent loop of a rollout, outermost first."""
    chunks = chunks_per_turn(config, mesh)
    return [chunks] * (chunks > 1) + [config.rollout.max_reply_tokens]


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
    """Returns the shapes of a tree's arrays, with further leading axes."""

    def shape_of(array: Any) -> jax.ShapeDtypeStruct:
        dtype = jax.dtypes.canonicalize_dtype(array.dtype)  # NumPy's 64 bits become 32 on a device.
        return jax.ShapeDtypeStruct((*leading, *array.shape), dtype, sharding=sharding)

    return jax.tree.map(shape_of, tree)

"""The very programs that a run calls, lowered from shapes alone."""

import math
from collections.abc import Collection, Iterator
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.sharding import Sharding
from jax.stages import Traced

from vagen_jax.collectors.device import DeviceJob
from vagen_jax.judge.model.decoding import SEATS, Packed, choose_answers, read_prefix
from vagen_jax.judge.model.mesh import MeshModel
from vagen_jax.models.parallel.axes import batch_shards
from vagen_jax.models.policy import abstract_policy
from vagen_jax.models.sharding import batch_sharding, placed, replicated
from vagen_jax.rollout.device.sampler import Decoding, rollout
from vagen_jax.rollout.sampling.chunks import shift_size
from vagen_jax.training.advantages import Targets
from vagen_jax.training.learner.losses import LossWeights
from vagen_jax.training.learner.optimiser import StepSize, new_learner
from vagen_jax.training.learner.passes import Microbatches, forward_pass
from vagen_jax.training.learner.update import trace_update


def calls_per_step(job: DeviceJob) -> dict[str, int]:
    """A separate critic's programs are the actor's less the logits, so those stand for them."""
    config, judge = job.config, job.mesh_judge
    critics = config.model.critic == "separate"
    calls = {
        "rollout": 1,
        "baselines": config.baseline_passes,
        "update": config.train.minibatches * config.train.epochs * (1 + critics),
        "judge": 0
        if judge is None
        else math.ceil(requests_per_host(job) / SEATS / judge.usual_shape[0]),
    }
    return {name: count for name, count in calls.items() if count}


def programs(job: DeviceJob, names: Collection[str]) -> Iterator[tuple[str, Traced]]:
    """Those among `names` that the run would call."""
    config, mesh, env, passes = job.config, job.mesh, job.dialogue.env, job.passes
    wanted, batch = calls_per_step(job).keys() & names, config.train.batch_size
    if "judge" in wanted and job.mesh_judge is not None:
        yield "judge", _judging(job.mesh_judge)
    if not wanted - {"judge"}:
        return
    policy = placed(abstract_policy(job.model_config), job.model_config, mesh)
    level = jax.eval_shape(env.generate, jax.random.key(0), env.params_for("train"))[0]
    inputs = _stacked((level, np.zeros(2, np.uint32)), (batch,), batch_sharding(mesh))
    decoding = Decoding(False, job.dialogue.context_tokens)
    played = rollout.trace(policy, *inputs, decoding, dialogue=job.dialogue, mesh=mesh)
    if "rollout" in wanted:
        yield "rollout", played

    episode = jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape[1:], a.dtype), played.out_info)
    if "baselines" in wanted:
        episodes = _stacked(episode, passes.layout(batch), passes.sharding)
        yield "baselines", forward_pass.trace(passes, "scores", policy, episodes)
    if "update" in wanted:
        size = config.train.largest_minibatch
        by_token = jax.eval_shape(lambda episode: episode.generated.values, episode)
        minibatch = Microbatches(episode, Targets(*[by_token] * len(Targets._fields)))
        train = config.train
        learner = partial(new_learner, optimiser=train.optimiser, mesh=mesh, beta2=train.adam_beta2)
        arguments = (
            placed(jax.eval_shape(learner, policy), job.model_config, mesh),
            _stacked(minibatch, passes.layout(size), passes.sharding),
            LossWeights.of(config),
            StepSize.of(config.train, config.train.learning_rate),
        )
        yield "update", trace_update(passes, *arguments)


def requests_per_host(job: DeviceJob) -> int:
    """If every turn is played, and no text is repeated."""
    hosts = len({device.process_index for device in job.devices})
    return math.ceil(2 * job.config.train.batch_size * job.config.rollout.max_turns / hosts)


def shifts_per_turn(job: DeviceJob) -> int:
    """If no episode has finished."""
    rows = job.config.train.batch_size // batch_shards(job.mesh)
    return rows // shift_size(rows, job.config.rollout.episodes_at_once)


def open_trips(job: DeviceJob, program: str) -> list[int]:
    """Of a program's loops that have no fixed count, outermost first."""
    config, shifts = job.config, shifts_per_turn(job)
    return {
        "rollout": [shifts] * (shifts > 1) + [config.rollout.max_reply_tokens],
        "update": [job.passes.layout(config.train.largest_minibatch)[0]],
    }.get(program, [])


def _judging(judge: MeshModel) -> Traced:
    mesh, (rows, bucket) = judge.mesh, judge.usual_shape
    model = placed(abstract_policy(judge.model_config), judge.model_config, mesh)
    prefix = jax.eval_shape(read_prefix, model, np.array(judge.transcript.prefix, np.int32))
    shared = _stacked((prefix, judge.grammar), (), replicated(mesh))
    row = Packed(np.zeros(bucket, np.int32), np.zeros(SEATS, np.int32))
    return choose_answers.trace(
        model, *shared, _stacked(row, (rows,), batch_sharding(mesh)), mesh=mesh
    )


def _stacked(tree: Any, leading: tuple[int, ...], sharding: Sharding) -> Any:
    return jax.tree.map(
        lambda a: jax.ShapeDtypeStruct((*leading, *a.shape), a.dtype, sharding=sharding), tree
    )

"""Our side of the model benchmarks. Each also writes its inputs to a file, for the peers."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from vagen_jax.benchmarks.models.scripted import scripted_collector
from vagen_jax.benchmarks.models.workload import PeerInputs, Workload
from vagen_jax.benchmarks.timing import Timing, seconds_of, warm_up
from vagen_jax.collectors.device import DeviceCollector
from vagen_jax.models.layers.positions import rope_positions
from vagen_jax.rollout.sampling.keys import Phase, episode_seeds
from vagen_jax.rollout.trajectory import Trajectory
from vagen_jax.training.state import first_state
from vagen_jax.training.step import train_step


def rollouts(work: dict[str, Any], inputs_file: str) -> dict[str, Timing]:
    """Returns the "episodes" per second of a rollout."""
    load = Workload.parse(work)
    collector = scripted_collector(load)
    policy = collector.model.initial_policy(collector.config.seed)
    played: list[Trajectory] = []

    def play() -> None:
        seeds = episode_seeds(0, Phase.TRAINING, len(played), load.episodes)
        played.append(collector.play(policy, collector.training_levels(seeds), seeds))

    timing = _episodes_per_second(load, play)
    peer_inputs(collector, played[-1]).save(inputs_file)
    return {"episodes": timing}


def steps(work: dict[str, Any], inputs_file: str, estimator: str) -> dict[str, Timing]:
    """Returns the "episodes" per second of a whole step, and the useful GFLOP/s of its "update"."""
    load = Workload.parse(work)
    collector = scripted_collector(load, estimator)
    config, model = collector.config, collector.model
    state = first_state(config, model.mesh, model.initial_policy(config.seed))
    played: list[Trajectory] = []
    gflops = []

    def step() -> None:
        nonlocal state
        state, metrics, batch = train_step(collector, state, len(played) + 1)
        played.append(batch.trajectory)
        gflops.append(1e3 * metrics["time/update_tflops"])

    timing = _episodes_per_second(load, step)
    peer_inputs(collector, played[-1]).save(inputs_file)
    return {"episodes": timing, "update": Timing.of(gflops[1:])}


def peer_inputs(collector: DeviceCollector, trajectory: Trajectory) -> PeerInputs:
    """Returns all that these episodes were shown. Raises unless their replies fill the budget."""
    dialogue, model = collector.dialogue, collector.model
    _, turns, budget = trajectory.reply.ids.shape
    starts = len(dialogue.prefix) + np.asarray(trajectory.reply_start)
    if (starts != starts[0]).any() or (trajectory.reply.length != budget).any():
        raise RuntimeError("the episodes differ in length, so the peer cannot do the same work")
    reply_slots = starts[0, :, None] + np.arange(budget)
    ids: Any = np.hstack([trajectory.prefix, trajectory.ids])[:, : reply_slots.max() + 1]
    ids[:, reply_slots] = 0
    positions, _ = rope_positions(model.config, ids, dialogue.frame_grids * turns, start=0)
    shown = jax.tree.map(lambda leaf: leaf[:, :turns], trajectory.states)
    return PeerInputs(
        ids=ids,
        positions=np.asarray(positions),
        reply_slots=reply_slots,
        frames=np.array(jax.jit(jax.vmap(jax.vmap(dialogue.frame)))(shown)),
        banned=dialogue.distribution.banned,
        prefix_tokens=len(dialogue.prefix),
        system_prompt=dialogue.system_prompt,
        model_folder=str(model.spec.weights.folder) if model.spec.weights else "",
    )


def _episodes_per_second(load: Workload, work: Callable[[], None]) -> Timing:
    compiling = warm_up(work)
    rates = [load.episodes / seconds_of(work) for _ in range(load.rounds)]
    return Timing.of(rates).with_costs(compiling)

"""The part that times the same step in PyTorch, which has the card to itself."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import jax
import numpy as np

from vagen_jax.benchmarks import qwen_peer
from vagen_jax.benchmarks.gpu_check import stand_ins
from vagen_jax.benchmarks.gpu_check.sizes import Size
from vagen_jax.benchmarks.gpu_check.workload import ROUNDS, spread, work_of
from vagen_jax.collectors.device import DeviceCollector
from vagen_jax.errors import InputError
from vagen_jax.export.folder import write_config_files
from vagen_jax.models.layers.positions import rope_positions
from vagen_jax.rollout.device.replay import replay
from vagen_jax.rollout.sampling.keys import Phase, episode_seeds
from vagen_jax.rollout.trajectory import Trajectory
from vagen_jax.runtime.verification.check import Check, Finding


def peer(size: Size) -> Iterator[Finding]:
    if qwen_peer.DEVICE != "cuda" and not size.is_rehearsal:
        raise InputError("PyTorch sees no GPU; the peer needs its CUDA build")
    collector = stand_ins.stand_in_collector(stand_ins.gpu_small_config(size), size)
    yield {"work": work_of(collector), "peer": qwen_peer.DESCRIPTION}
    script = script_of(collector, _with_full_replies(collector))
    with TemporaryDirectory() as folder:
        write_config_files(collector.model.spec, Path(folder), "bfloat16")
        model, processor = qwen_peer.random_model(Path(folder))
    trainer = qwen_peer.Trainer(model, processor, script, settings_of(collector))
    _, *steps = (trainer.step() for _ in range(ROUNDS + 1))
    norms = [each.grad_norm for each in steps]
    is_sound = all(0 < norm < np.inf for norm in norms)
    yield Check("gradients are finite", is_sound, f"the last norm is {norms[-1]:.3g}")
    yield {
        "step_seconds": spread([each.step_seconds for each in steps]),
        "rollout_seconds": spread([each.rollout_seconds for each in steps]),
        "peak_memory_gib": qwen_peer.peak_memory_bytes() / 2**30,
    }


def script_of(collector: DeviceCollector, trajectory: Trajectory) -> qwen_peer.Script:
    """Returns all that the episodes were shown, for the peer to be shown too."""
    dialogue, starts = collector.dialogue, np.asarray(trajectory.reply_start)
    budget = dialogue.config.max_reply_tokens
    if (starts != starts[0]).any() or (trajectory.reply.length != budget).any():
        raise RuntimeError("the episodes differ in length, so the peer cannot do the same work")
    end = starts[0, -1] + budget
    ids, turns = np.asarray(trajectory.ids)[:, :end], dialogue.config.max_turns
    grids, shown = (
        dialogue.frame_grids * turns,
        jax.tree.map(lambda a: a[:, :turns], trajectory.states),
    )
    positions, _ = rope_positions(
        collector.model.config, trajectory.ids, grids, len(dialogue.prefix)
    )
    return qwen_peer.Script(
        prefix=dialogue.prefix,
        ids=ids,
        positions=np.asarray(positions)[:, :end],
        reply_starts=starts[0].tolist(),
        reply_tokens=budget,
        frames=np.array(jax.vmap(jax.vmap(dialogue.frame))(shown)),
        banned=dialogue.vocabulary.banned,
    )


def settings_of(collector: DeviceCollector) -> qwen_peer.Settings:
    lora, config = collector.model.config.lora, collector.config
    assert lora is not None
    return qwen_peer.Settings(
        lora.rank, lora.alpha, lora.targets, config.rollout.temperature, config.train.minibatch_size
    )


def _with_full_replies(collector: DeviceCollector) -> Trajectory:
    """Plays episodes, with no model, whose replies are as long and as invalid as a random one's."""
    dialogue, episodes = collector.dialogue, collector.config.train.batch_size
    seeds, rollout = episode_seeds(0, Phase.TRAINING, 0, episodes), dialogue.config
    lengths = np.full((episodes, rollout.max_turns), rollout.max_reply_tokens, np.int32)
    filler = dialogue.vocabulary.encode("a")[0]
    ids = np.full((*lengths.shape, rollout.max_reply_tokens), filler, np.int32)
    levels = collector.training_levels(seeds)
    return jax.device_get(replay(dialogue, levels, seeds, ids, lengths, dialogue.context_tokens))

"""The part that times the same step in PyTorch, which has the card to itself."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import jax
import numpy as np

from vagen_jax.benchmarks.gpu_check import stand_ins
from vagen_jax.benchmarks.gpu_check.parts import Size
from vagen_jax.benchmarks.gpu_check.speed import ROUNDS, gradients_are_finite, spread, work_of
from vagen_jax.benchmarks.models.ours import peer_inputs
from vagen_jax.benchmarks.torch_peers.device import DEVICE, peak_memory_bytes, synchronised_time
from vagen_jax.benchmarks.torch_peers.ppo import PPOTrainer
from vagen_jax.benchmarks.torch_peers.qwen import QwenPolicy, random_model
from vagen_jax.collectors.device import DeviceCollector
from vagen_jax.errors import InputError
from vagen_jax.export.folder import write_config_files
from vagen_jax.rollout.device.replay import replay
from vagen_jax.rollout.sampling.keys import Phase, episode_seeds
from vagen_jax.rollout.trajectory import Trajectory
from vagen_jax.runtime.verification.check import Finding

_DESCRIPTION = "transformers and PEFT in eager PyTorch, with SDPA and a plain decoding loop"
# Rows of a pass. Without recomputation, few fit a card of 80 GB in the backward one.
_FORWARD_ROWS, _BACKWARD_ROWS = 16, 4


def peer(size: Size) -> Iterator[Finding]:
    """Times whole steps of `gpu-small` in PyTorch, on our tokens and frames."""
    if DEVICE != "cuda" and not size.is_rehearsal:
        raise InputError("PyTorch sees no GPU; the peer needs its CUDA build")
    collector = stand_ins.stand_in_collector(size)
    config, lora = collector.config, collector.model.config.lora
    assert lora is not None
    yield {"work": work_of(collector), "peer": _DESCRIPTION}
    inputs = peer_inputs(collector, _with_full_replies(collector))
    with TemporaryDirectory() as folder:
        write_config_files(collector.model.spec, Path(folder), "bfloat16")
        model, processor = random_model(Path(folder))
    policy = QwenPolicy(model, processor, inputs, lora, config.rollout.temperature)
    trainer = PPOTrainer(policy, config.train.minibatch_size, _FORWARD_ROWS, _BACKWARD_ROWS)

    step_seconds, rollout_seconds, norms = [], [], []
    for _ in range(ROUNDS + 1):  # The first warms up.
        began = synchronised_time()
        episodes = policy.play()
        rollout_seconds.append(synchronised_time() - began)
        norms.append(trainer.update(episodes))
        step_seconds.append(synchronised_time() - began)
        del episodes
    yield gradients_are_finite(norms[1:])
    yield {
        "step_seconds": spread(step_seconds[1:]),
        "rollout_seconds": spread(rollout_seconds[1:]),
        "peak_memory_gib": peak_memory_bytes() / 2**30,
    }


def _with_full_replies(collector: DeviceCollector) -> Trajectory:
    """Plays episodes, with no model, whose replies are as long and as invalid as a random one's."""
    dialogue, episodes = collector.dialogue, collector.config.train.batch_size
    seeds, rollout = episode_seeds(0, Phase.TRAINING, 0, episodes), dialogue.config
    lengths = np.full((episodes, rollout.max_turns), rollout.max_reply_tokens, np.int32)
    filler = dialogue.vocabulary.encode("a")[0]
    ids = np.full((*lengths.shape, rollout.max_reply_tokens), filler, np.int32)
    levels = collector.training_levels(seeds)
    return jax.device_get(replay(dialogue, levels, seeds, ids, lengths, dialogue.context_tokens))

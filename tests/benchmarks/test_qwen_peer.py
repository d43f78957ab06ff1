"""The PyTorch side of `make gpu` does the same work as ours."""

import numpy as np
import pytest
import torch
import transformers

from vagen_jax.benchmarks.gpu_check import stand_ins
from vagen_jax.benchmarks.gpu_check.parts import REHEARSAL
from vagen_jax.benchmarks.models.ours import peer_inputs
from vagen_jax.benchmarks.torch_peers.ppo import PPOTrainer
from vagen_jax.benchmarks.torch_peers.qwen import QwenPolicy
from vagen_jax.collectors.device import DeviceCollector
from vagen_jax.models.policy import trained_weights
from vagen_jax.rollout.sampling.keys import Phase, episode_seeds

pytestmark = pytest.mark.full


def test_from_the_same_weights_it_writes_our_replies_and_gives_them_our_logprobs(tmp_path):
    stand_ins.save_stand_in(REHEARSAL, 2, tmp_path)
    keys = stand_ins.key_for_path("model.name", tmp_path), "model.dtype=float32", "mesh.fsdp=1"
    collector = DeviceCollector.prepare(stand_ins.gpu_small_config(REHEARSAL, *keys, "mesh.data=1"))
    config = collector.config
    policy = collector.model.initial_policy(config.seed)
    seeds = episode_seeds(0, Phase.TRAINING, 0, config.train.batch_size)
    ours = collector.play(policy, collector.training_levels(seeds), seeds, greedy=True)

    inputs = peer_inputs(collector, ours)
    assert not inputs.ids[:, inputs.reply_slots].any()
    model = transformers.AutoModelForImageTextToText.from_pretrained(tmp_path, dtype=torch.float32)
    processor = transformers.AutoImageProcessor.from_pretrained(tmp_path, backend="pil")
    peer = QwenPolicy(model, processor, inputs, policy.config.lora, config.rollout.temperature)
    theirs = peer.play(greedy=True)
    expected = ours.ids[ours.turn >= 0].reshape(len(seeds), -1)
    np.testing.assert_array_equal(theirs.ids[:, inputs.prefix_tokens :], expected)
    logprobs = PPOTrainer(peer, 1, 1, 1).score(theirs, torch.arange(len(seeds)))[0].detach()
    np.testing.assert_allclose(logprobs, ours.reply.logprobs.reshape(len(seeds), -1), atol=1e-4)

    trained = sum(weight.numel() for weight in model.parameters() if weight.requires_grad)
    arrays = trained_weights(policy)
    assert trained == sum(array.size for name, array in arrays.items() if ".lora_" in name)

"""Each family, int8 and the host driver on a GPU, against float32 on the CPU.

The rest of the suite holds the CPU's results to those of transformers.
"""

from contextlib import closing

import jax
import numpy as np
import pytest

from tests import pretrained, tiny
from tests.api import test_generate
from tests.gpu.against_cpu import errors_and_norms, on_the_cpu
from tests.saved_runs import nudged
from vagen_jax.collectors.opening import prepare_collector
from vagen_jax.config.resolve import resolve
from vagen_jax.models.policy import split_weights
from vagen_jax.models.sharding import replicated
from vagen_jax.training import step
from vagen_jax.training.learner.data import TrainingData

pytestmark = pytest.mark.gpu

INT8 = "model.quantize=int8", "model.lora_rank=4"
CASES = {
    **{family: (family,) for family in pretrained.VISION},
    "qwen2_5_vl in int8": ("qwen2_5_vl", *INT8),
    "qwen3_vl_moe in int8": ("qwen3_vl_moe", *INT8),
    "host driver": ("qwen3", "host.enabled=true"),
}
# The mean gap between sampler and learner, and the gradient's error in all and in the worst array.
BOUNDS = {"float32": (1e-5, 1e-4, 1e-3), "bfloat16": (0.05, 0.15, 0.3)}


def folder(family):
    """The text model's heads are wide enough for every attention kernel."""
    if family in pretrained.TEXT:
        return pretrained.made(family, pretrained.CONFIGS[family] | {"head_dim": 64})
    return pretrained.folder(family)


@pytest.mark.parametrize("dtype", BOUNDS)
@pytest.mark.parametrize("case", CASES)
def test_a_rollout_and_its_gradient(case, dtype, record_property):
    family, *keys = CASES[case]
    keys += f"model.name={folder(family)}", f"model.dtype={dtype}", "model.light_remat=true"
    keys += "rollout.constrained=false", "rollout.episodes_at_once=null", "train.length_buckets=1"
    config = resolve("frozenlake", "cpu", pretrained.keys(family, *keys))[0]
    with closing(prepare_collector(config, None)) as collector:
        model, learner = collector.model, tiny.learner(collector)
        policy = model.initial_policy(0)
        policy = nudged(policy, 0, 0.03) if config.model.lora_rank else policy
        data = TrainingData.of_episodes(
            trajectory := step.rollout(config, collector, policy, 1).trajectory
        )
    record_property("attention", model.attention.name)

    plain = on_the_cpu(learner)
    on_cpu = jax.device_put(jax.device_get(policy), replicated(plain.mesh))
    mask, sampled = trajectory.loss_mask, np.asarray(trajectory.reply.logprobs)
    gap = abs(plain.forward(on_cpu, data).logprobs.reshape(mask.shape) - sampled)[mask].mean()

    by_array = errors_and_norms(learner, plain, split_weights(policy), data)
    errors, norms = np.array(list(by_array.values())).T
    whole = np.linalg.norm(norms)
    # Some gradients, such as that of a bias on the keys, are only rounding.
    figures = gap, np.linalg.norm(errors) / whole, (errors / np.maximum(norms, whole / 1e3)).max()
    record_property("gap, error and worst", [float(f"{each:.2g}") for each in figures])
    assert all(np.less(figures, BOUNDS[dtype]))


def test_generate_gives_the_greedy_reply_of_transformers():
    test_generate.test_a_greedy_reply_is_that_of_transformers("qwen2", None)

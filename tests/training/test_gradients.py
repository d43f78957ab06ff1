"""The whole PPO loss, and its gradient for every parameter, against naive PyTorch."""

import jax
import numpy as np
import pytest

from tests import tiny
from tests.references import ppo as reference
from vagen_jax.models.qwen2_5_vl.weights import to_state_dict
from vagen_jax.rollout import scoring
from vagen_jax.training.rewards import judge
from vagen_jax.training.update import LossWeights, make_targets, ppo_gradients

ALGORITHM = (
    "algorithm.gamma=0.97",
    "algorithm.lam=0.9",
    "algorithm.gamma_turn=0.8",
    "algorithm.lam_turn=0.7",
    "algorithm.value_clip=0.1",
    "algorithm.value_coef=0.7",
    "algorithm.entropy_coef=0.05",
    "algorithm.kl_coef=0.1",
)
SETUPS = {
    "grammar, shared prefix, length buckets, bi-level, KL in the reward": (
        "rollout.constrained=true",
        "train.length_buckets=2",
        "train.microbatch_size=2",
    ),
    "no grammar, own prefix, remat, logit chunks, masked GAE, KL in the loss": (
        "rollout.share_prefix=false",
        "model.remat=true",
        "train.recompute_logprobs=true",
        "train.microbatch_size=4",
        "algorithm.estimator=masked_gae",
        "algorithm.kl_in=loss",
    ),
}


def nudged(policy, seed):
    generator = np.random.default_rng(seed)
    return jax.tree.map(
        lambda w: np.asarray(w) + 0.01 * generator.standard_normal(w.shape, np.float32), policy
    )


def varied_episodes(job):
    """Two episodes of each length."""
    sampler = tiny.constrained_job()
    batches = [tiny.sample(sampler, tiny.policy(sampler), step) for step in range(4)]
    trajectory = jax.tree.map(lambda *leaves: np.concatenate(leaves), *batches)
    trajectory = judge(job.config, job.dialogue, trajectory).trajectory
    turns = trajectory.played.sum(axis=1)
    chosen = np.concatenate([np.flatnonzero(turns == count)[:2] for count in (3, 1, 2)])
    assert set(turns[chosen]) == {1, 2, 3}
    trajectory = jax.tree.map(lambda leaf: leaf[chosen], trajectory)
    if job.config.rollout.constrained:
        return trajectory
    unforced = trajectory.reply._replace(forced=np.zeros_like(trajectory.reply.forced))
    return trajectory.replace(reply=unforced)


@pytest.mark.parametrize("setup", SETUPS)
def test_loss_and_every_gradient_match_pytorch(setup, monkeypatch):
    job = tiny.job(*ALGORITHM, *SETUPS[setup])
    if "logit chunks" in setup:
        monkeypatch.setattr(scoring, "LOGITS_PER_CHUNK", 50_000)
    trajectory, old = varied_episodes(job), tiny.policy(job)
    policy, anchor = (
        nudged(old, 1),
        jax.device_put(nudged(old, 2), jax.tree.map(lambda w: w.sharding, old)),
    )

    count = len(trajectory.ids)
    targets = make_targets(job.config, job.passes, old, anchor, trajectory)
    batches, _ = job.passes.split(trajectory, targets, np.arange(count), count)
    weights = LossWeights.of(job.config.algorithm)
    gradients, metrics = jax.jit(ppo_gradients, static_argnums=0)(
        job.passes, policy, batches, weights
    )

    models = [reference.Model(job, weights) for weights in (policy, old, anchor)]
    expected = reference.loss(job, *models, trajectory)
    expected.backward()

    assert 0.02 < metrics["clip_fraction"] < 0.9, "both sides of the clip must be exercised"
    assert float(metrics["loss"]) == pytest.approx(expected.item(), abs=2e-5)
    theirs = {name: weight.grad for name, weight in models[0].body.named_parameters()}
    theirs |= {"value kernel": models[0].value_kernel.grad, "value bias": models[0].value_bias.grad}
    ours = to_state_dict(gradients)
    ours |= {
        "value kernel": gradients.value_head.kernel[...],
        "value bias": gradients.value_head.bias[...],
    }
    assert ours.keys() == theirs.keys()
    for name, gradient in theirs.items():
        size = gradient.abs().max().item()
        assert size > 1e-6, name
        np.testing.assert_allclose(ours[name], gradient, atol=2e-4 * size, rtol=0, err_msg=name)

"""The whole PPO loss, and its gradient for every parameter, against naive PyTorch."""

import re
from dataclasses import replace

import jax
import numpy as np
import pytest

from tests import tiny
from tests.references import ppo as reference
from tests.references import qwen
from tests.saved_runs import nudged
from vagen_jax.models.config import PATCHES_PER_CHUNK, is_adapter_or_value_head
from vagen_jax.rollout.device.record import record
from vagen_jax.training.learner import scoring
from vagen_jax.training.learner.losses import LossWeights
from vagen_jax.training.self_imitation import imitation_examples
from vagen_jax.training.step import training_data

pytestmark = pytest.mark.slow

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
    "grammar, shared prefix, light remat, buckets, bi-level, KL in the reward, self-imitation": (
        "rollout.constrained=true",
        "model.light_remat=true",
        "train.length_buckets=2",
        "train.microbatch_size=2",
        "self_imitation.coef=0.3",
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
SLOW_SETUPS = {
    "a window of one turn, turn-wise GAE, dual clip, EnvRL, self-imitation": (
        *("rollout.constrained=true", "harness.name=no_concat", "harness.window=1"),
        *("algorithm.estimator=turn_gae", "algorithm.dual_clip=1.25", "train.microbatch_size=4"),
        *("envrl.enabled=true", "envrl.history=1", "envrl.inverse_dynamics_coef=0.3"),
        *("envrl.state_prediction_coef=0.2", "self_imitation.coef=0.3"),
    ),
    "GSPO, a mean over replies, section weights, a higher clip, self-imitation": (
        *("rollout.constrained=true", "train.microbatch_size=3", "self_imitation.coef=0.3"),
        *("algorithm.loss=gspo", "algorithm.clip=0.02", "algorithm.clip_high=0.04"),
        "algorithm.section_weights={answer: 2, rest: 0.5}",
    ),
    "summaries, mixed GAE, section weights, self-imitation": (
        *("rollout.constrained=true", *tiny.COMPACT, "train.microbatch_size=4"),
        *("algorithm.estimator=mixed_gae", "algorithm.gamma=1"),
        "algorithm.section_weights={answer: 2, summary: 0.5, rest: 0.25}",
        "self_imitation.coef=0.3",
    ),
}


def varied_episodes(collector, sampler):
    """Two episodes of each length."""
    batches = [tiny.sample(sampler, tiny.policy(sampler), step) for step in range(4)]
    trajectory = jax.tree.map(lambda *leaves: np.concatenate(leaves), *batches)
    trajectory = tiny.judged(collector, trajectory).trajectory
    turns = trajectory.played.sum(axis=1)
    chosen = np.concatenate([np.flatnonzero(turns == count)[:2] for count in (3, 1, 2)])
    assert set(turns[chosen]) == {1, 2, 3}
    trajectory = jax.tree.map(lambda leaf: leaf[chosen], trajectory)
    if collector.config.rollout.constrained:
        return trajectory
    unforced = trajectory.reply._replace(forced=np.zeros_like(trajectory.reply.forced))
    return trajectory.replace(reply=unforced)


def minibatch(collector, trajectory, targets):
    """All the episodes, with any supervised examples, as step 0 would pack them."""
    batch = record(collector.dialogue, trajectory)
    return training_data(collector.config, replace(batch, targets=targets))


def assert_gradients_match(collector, ours, model, expected_names):
    theirs = model.gradients()
    ours = qwen.state_dict(collector.model.config, ours) | {
        n: g for n, g in ours.items() if is_adapter_or_value_head(n)
    }
    assert ours.keys() == set(filter(re.compile(expected_names).search, theirs))
    for name, gradient in ours.items():
        size = theirs[name].abs().max().item()
        assert size > 1e-6, name
        np.testing.assert_allclose(gradient, theirs[name], atol=2e-4 * size, rtol=0, err_msg=name)


@pytest.mark.parametrize(
    "setup",
    [*SETUPS, *(pytest.param(name, marks=pytest.mark.full) for name in SLOW_SETUPS)],
)
def test_loss_and_every_gradient_match_pytorch(setup, monkeypatch):
    collector = tiny.collector(*ALGORITHM, *(SETUPS | SLOW_SETUPS)[setup])
    if "logit chunks" in setup:
        monkeypatch.setattr(scoring, "LOGITS_PER_CHUNK", 50_000)
        monkeypatch.setitem(PATCHES_PER_CHUNK, "cpu", 300)
    sampler = (
        tiny.constrained_collector() if collector.config.harness.name == "concat" else collector
    )
    trajectory, old = varied_episodes(collector, sampler), tiny.policy(collector)
    assert ("summaries" in setup) == bool(trajectory.summary and trajectory.summary.length.any())
    policy, anchor = nudged(old, 1), nudged(old, 2)

    data = minibatch(collector, trajectory, tiny.targets(collector, old, anchor, trajectory))
    weights = LossWeights.of(collector.config)
    gradients, metrics = tiny.gradients(tiny.learner(collector), policy, data, weights)

    models = [reference.Model(collector, weights) for weights in (policy, old, anchor)]
    expected = reference.loss(collector, *models, trajectory)
    if coef := collector.config.self_imitation.coef:
        examples, _ = imitation_examples(collector.config, record(collector.dialogue, trajectory))
        expected += coef * reference.imitation_loss(collector, models[0], examples)
    expected.backward()

    assert 0.02 < metrics["clip_fraction"] < 0.9, "both sides of the clip must be exercised"
    assert float(metrics["loss"]) == pytest.approx(expected.item(), abs=2e-5)
    assert_gradients_match(collector, gradients, models[0], expected_names=".")


def test_lora_with_kept_frame_encodings_and_a_separate_critic_matches_peft():
    collector = tiny.constrained_collector(
        *ALGORITHM,
        *("model.lora_rank=4", "model.lora_alpha=6", "model.freeze_projector=false"),
        *("model.critic=separate", "train.microbatch_size=3"),
    )
    trajectory, old = varied_episodes(collector, collector), tiny.policy(collector)
    assert trajectory.images is not None
    policy, anchor, old_critic = (nudged(old, seed) for seed in (1, 2, 3))
    critic = nudged(old_critic, 4)

    weights = LossWeights.of(collector.config)
    targets = tiny.targets(collector, old, anchor, trajectory, old_critic)
    data, learner = minibatch(collector, trajectory, targets), tiny.learner(collector)
    gradients, metrics = tiny.gradients(learner, policy, data, weights._replace(value=0.0))
    critics, theirs = tiny.gradients(learner.of_values, critic, data.for_critic(), weights)

    model = reference.Model(collector, policy, critic)
    then, anchored = reference.Model(collector, old, old_critic), reference.Model(collector, anchor)
    expected = reference.loss(collector, model, then, anchored, trajectory)
    expected.backward()

    total = metrics["loss"] + weights.value * theirs["value_loss"]
    assert float(total) == pytest.approx(expected.item(), abs=2e-5)
    assert not any(gradients.pop(f"value_head.{part}").any() for part in ("kernel", "bias"))
    assert_gradients_match(collector, gradients, model, expected_names="lora|merger")
    assert_gradients_match(
        collector, critics, model.critic, expected_names="lora|merger|value_head"
    )

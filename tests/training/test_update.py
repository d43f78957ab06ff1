"""An update depends on its episodes alone, and survives the worst of them."""

import dataclasses
from functools import cache

import jax
import numpy as np
import pytest
import torch

from tests import tiny
from vagen_jax.models.parameters import named_leaves
from vagen_jax.rollout.device.record import record
from vagen_jax.training.advantages import make_targets, measure_baselines
from vagen_jax.training.learner import scoring
from vagen_jax.training.learner.data import NO_TASK, TrainingData
from vagen_jax.training.learner.losses import LossWeights
from vagen_jax.training.learner.optimiser import (
    StepSize,
    apply_gradients,
    new_train_state,
    scheduled_rate,
)
from vagen_jax.training.learner.passes import Learner
from vagen_jax.training.learner.update import update
from vagen_jax.training.ppo_update import ppo_update
from vagen_jax.training.selection import draw_minibatches
from vagen_jax.training.step import training_data

pytestmark = pytest.mark.slow

WEIGHTS = LossWeights(clip=0.2, value_clip=0.5, value=1.0, entropy=0.01, kl=0.1)


def compiled_apply(state, *arguments):
    return apply_gradients(jax.tree.map(jax.numpy.copy, state), *arguments)


@cache
def episodes():
    collector = tiny.constrained_collector()
    policy = tiny.policy(collector)
    trajectory = tiny.judged(collector, tiny.sample(collector, policy)).trajectory
    return trajectory, tiny.targets(collector, policy, None, trajectory)


def gradients(trajectory, targets, collector=None, microbatch_size=16):
    collector = collector or tiny.constrained_collector()
    learner = dataclasses.replace(tiny.learner(collector), microbatch_size=microbatch_size)
    data = TrainingData.of_episodes(trajectory, targets)
    return tiny.gradients(learner, tiny.policy(collector), data, WEIGHTS)


def packed(collector, step):
    trajectory, targets = episodes()
    batch = dataclasses.replace(record(collector.dialogue, trajectory), targets=targets, step=step)
    return training_data(collector.config, batch)


def learn(collector, state, minibatches, step=1, lr_scale=1.0):
    learner, data = tiny.learner(collector), packed(collector, step)
    return ppo_update(collector.config, learner, state, data, minibatches, step, lr_scale)[:3]


def assert_close(ours, expected):
    for name, wanted in named_leaves(jax.device_get(expected)).items():
        tolerance = 1e-4 * abs(wanted).max()
        np.testing.assert_allclose(named_leaves(ours)[name], wanted, atol=tolerance, err_msg=name)


@pytest.mark.parametrize("microbatch_size", [8, 5])
def test_two_or_four_microbatches_give_the_gradient_of_one(microbatch_size):
    trajectory, targets = episodes()
    assert len(set(trajectory.reply.length.sum(axis=1))) > 3
    whole, whole_metrics = gradients(trajectory, targets)
    split, split_metrics = gradients(trajectory, targets, microbatch_size=microbatch_size)
    assert_close(split, whole)
    assert float(split_metrics["loss"]) == pytest.approx(float(whole_metrics["loss"]), abs=1e-5)


@pytest.mark.parametrize(
    "mesh", [(2, 2, 2), pytest.param((1, 2, 4), marks=pytest.mark.full, id="KV heads replicated")]
)
def test_eight_devices_give_the_episodes_and_gradient_of_one(mesh):
    axes = [f"mesh.{axis}={size}" for axis, size in zip(("data", "fsdp", "tp"), mesh, strict=True)]
    collector, (expected, targets) = tiny.constrained_collector(*axes), episodes()
    trajectory = tiny.sample(collector, tiny.policy(collector))
    np.testing.assert_array_equal(trajectory.ids, expected.ids)
    np.testing.assert_allclose(trajectory.reply.logprobs, expected.reply.logprobs, atol=1e-4)

    sharded, _ = gradients(expected, targets, collector)
    assert_close(sharded, gradients(expected, targets)[0])
    matrix = sharded["decoder.layers.0.mlp.up_proj.kernel"]
    assert len(matrix.devices()) == 8
    assert matrix.addressable_shards[0].data.size == matrix.size // (mesh[1] * mesh[2])


@pytest.mark.parametrize(
    "keys",
    [
        ("model.attention=splash", "mesh.fsdp=2", "mesh.tp=2"),
        pytest.param(("model.attention=cudnn", "mesh.data=2", "mesh.tp=4"), marks=pytest.mark.full),
    ],
    ids=["splash", "cudnn"],
)
def test_the_accelerators_path_gives_the_same_gradient(keys):
    collector = tiny.constrained_collector("model.scan_layers=true", "model.remat=true", *keys)
    assert collector.model.attention.name.endswith("emulated")
    assert_close(gradients(*episodes(), collector)[0], gradients(*episodes())[0])


@pytest.mark.parametrize("lr_scale", [None, 1.0])
def test_a_step_reuses_the_actors_memory_and_leaves_the_reference_alone(lr_scale):
    collector = tiny.constrained_collector("algorithm.kl_coef=0.1")
    state, name = tiny.first_state(collector, tiny.policy(collector)), "decoder.norm.scale"
    before, generator = np.array(named_leaves(state.reference)[name]), np.random.default_rng(0)
    chosen = draw_minibatches(collector.config.train, np.ones(16), generator)
    after, _, _ = learn(collector, state, chosen, lr_scale=lr_scale)
    assert all(leaf.is_deleted() for leaf in jax.tree.leaves(state.actor.moments))
    np.testing.assert_array_equal(named_leaves(after.reference)[name], before)
    assert np.array_equal(after.actor.weights[name], before) == (lr_scale is None)
    assert after.skipped == 0


def test_after_the_critics_warm_up_the_policy_takes_adams_first_step():
    keys = "train.optimiser=adamw", "train.critic_warmup_steps=5"
    collector = tiny.variant(tiny.constrained_collector("algorithm.kl_coef=0.1"), *keys)
    state, name = tiny.first_state(collector, tiny.policy(collector)), "decoder.norm.scale"
    before = np.array(state.actor.weights[name])
    for step in range(1, 7):
        np.testing.assert_array_equal(state.actor.weights[name], before)
        state, _, _ = learn(collector, state, [np.arange(16)], step)
    # It moves every weight by the learning rate, whatever the size of its gradient.
    moved = abs(state.actor.weights[name] - before)
    assert np.median(moved) == pytest.approx(collector.config.train.learning_rate, rel=0.01)


def test_envrls_passes_stop_once_its_weights_are_zero():
    keys = "train.optimiser=adamw", "envrl.enabled=true", "envrl.decay_steps=3"
    collector = tiny.variant(tiny.constrained_collector("algorithm.kl_coef=0.1"), *keys)
    assert (packed(collector, step=2).labels.task != NO_TASK).any()
    state, chosen = tiny.first_state(collector, tiny.policy(collector)), [np.arange(16)]
    _, losses, _ = learn(collector, state, chosen, step=3)
    assert "state_prediction_loss" not in losses


@pytest.mark.full
def test_the_compiled_step_gives_the_right_norm_and_the_same_bits_every_time():
    """A race between XLA's CPU threads can show in as few as one call in twelve."""
    collector, size = tiny.constrained_collector(), StepSize(1e-3, 1.0, 0.1, 1.0)
    state = new_train_state(tiny.policy(collector), "adamw", collector.model.mesh)
    batches = tiny.learner(collector).microbatches(TrainingData.of_episodes(*episodes()))

    def step():
        played = tiny.sample(collector, state.policy)
        own = jax.tree.map(jax.numpy.copy, state)
        return played, *update(tiny.learner(collector), own, batches, WEIGHTS, size)

    first = step()
    leaves = jax.tree.leaves(gradients(*episodes())[0])
    norm = np.linalg.norm(np.concatenate([np.ravel(leaf) for leaf in leaves]).astype(float))
    assert float(first[2]["grad_norm"]) == pytest.approx(norm, rel=1e-4)
    for _ in range(40):
        jax.tree.map(np.testing.assert_array_equal, step(), first)


def test_clipping_decay_and_the_scaled_rates_match_pytorchs_adamw():
    collector = tiny.variant(
        tiny.constrained_collector(), "train.optimiser=adamw", "train.adam_beta2=0.9"
    )
    size = StepSize(1e-2, 3.0, 0.2, max_grad_norm=0.05, patch_embed_scale=0.1)
    state, (found, _) = (
        tiny.first_state(collector, tiny.policy(collector)).actor,
        gradients(*episodes()),
    )
    theirs = {name: torch.tensor(np.array(weight)) for name, weight in state.weights.items()}
    rates = {"value_head.kernel": 3e-2, "value_head.bias": 3e-2, "visual.patch_embed": 1e-3}
    assert rates.keys() < theirs.keys()
    groups = [
        {"params": [w], "lr": rates.get(name, 1e-2), "weight_decay": 0.2 * (w.ndim > 1)}
        for name, w in theirs.items()
    ]
    optimiser = torch.optim.AdamW(groups, betas=(0.9, 0.9))
    # Adam ignores a constant scale, so clipping shows only between steps of different sizes.
    for scale in (1.0, -30.0, 1e-3):
        scaled = {name: scale * np.asarray(gradient) for name, gradient in found.items()}
        state, norm = compiled_apply(state, scaled, size, collector.model.mesh)
        for name, weight in theirs.items():
            weight.grad = torch.tensor(scaled[name])
        expected = torch.nn.utils.clip_grad_norm_(theirs.values(), size.max_grad_norm)
        optimiser.step()
        assert float(norm) == pytest.approx(expected.item(), rel=1e-4)
    for name, weight in theirs.items():
        np.testing.assert_allclose(state.weights[name], weight, atol=1e-5, err_msg=name)


@pytest.mark.parametrize("shift", [100.0, -100.0])
def test_wild_log_ratios_give_finite_gradients(shift):
    trajectory, targets = episodes()
    wild = targets.old_logprobs + shift
    result = gradients(trajectory, targets._replace(old_logprobs=wild, reference_logprobs=wild))
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(result))


class PatchedLearner(Learner):
    """It equals no plain learner, so it shares no compiled program with one."""


@pytest.mark.parametrize("recompute", [False, True])
def test_a_planted_position_error_raises_the_logged_gap(recompute, monkeypatch):
    collector, (trajectory, _) = tiny.constrained_collector(), episodes()
    config, policy = tiny.config(f"train.recompute_logprobs={recompute}"), tiny.policy(collector)
    dialogue, healthy, rope_positions = (
        collector.dialogue,
        tiny.learner(collector),
        scoring.packed_rope_positions,
    )

    def logged_gap(learner):
        baselines = measure_baselines(config, learner, policy, None, trajectory)
        targets = make_targets(config, dialogue, trajectory, baselines)
        data = TrainingData.of_episodes(trajectory, targets)
        return tiny.gradients(learner, policy, data, WEIGHTS)[1]["logprob_gap"]

    def second_turn_one_late(*arguments):
        positions = rope_positions(*arguments)
        return positions + (positions[..., :1] > len(dialogue.prefix) + 50)

    assert logged_gap(healthy) < 1e-4
    monkeypatch.setattr(scoring, "packed_rope_positions", second_turn_one_late)
    assert logged_gap(PatchedLearner(**vars(healthy))) > 1e-3


def test_an_empty_mask_gives_a_zero_gradient():
    trajectory, targets = episodes()
    silent = trajectory.replace(reply=trajectory.reply._replace(length=0 * trajectory.reply.length))
    assert not any(np.any(leaf) for leaf in jax.tree.leaves(gradients(silent, targets)))


def test_equal_rewards_give_zero_advantages_and_finite_gradients():
    collector, (trajectory, _) = tiny.constrained_collector(), episodes()
    flat = trajectory.replace(
        rewards=jax.tree.map(np.zeros_like, trajectory.rewards),
        reply=trajectory.reply._replace(values=0 * trajectory.reply.values),
    )
    targets = tiny.targets(collector, tiny.policy(collector), None, flat)
    assert not targets.advantages.any()
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradients(flat, targets)))


def test_nan_in_the_padding_changes_nothing():
    trajectory, targets = episodes()
    poisoned = jax.tree.map(lambda x: np.where(trajectory.advantage_mask, x, np.nan), targets)
    jax.tree.map(
        np.testing.assert_array_equal,
        gradients(trajectory, poisoned),
        gradients(trajectory, targets),
    )


def test_forced_tokens_leave_the_policy_loss_but_carry_the_reward():
    trajectory, targets = episodes()
    assert trajectory.reply.forced[trajectory.turn_end].all()
    last_returns = targets.returns[trajectory.turn_end & trajectory.success[:, None, None]]
    assert last_returns.min() > 0.5
    changed = targets._replace(advantages=targets.advantages + 9 * trajectory.reply.forced)
    jax.tree.map(
        np.testing.assert_array_equal,
        gradients(trajectory, changed),
        gradients(trajectory, targets),
    )


@pytest.mark.parametrize("optimiser", ["adamw", "muon"])
def test_a_nan_gradient_leaves_weights_and_optimiser_untouched(optimiser):
    collector, size = tiny.constrained_collector(), StepSize(1e-3, 1.0, 0.1, 1.0)
    healthy, _ = gradients(*episodes())
    start = new_train_state(tiny.policy(collector), optimiser, collector.model.mesh)
    state, _ = compiled_apply(start, healthy, size, collector.model.mesh)
    for name, weight in named_leaves(state.policy).items():
        assert not np.array_equal(weight, named_leaves(start.policy)[name]), name

    broken = jax.tree.map(lambda leaf: leaf * np.nan if leaf.shape == (1,) else leaf, healthy)
    after, _ = compiled_apply(state, broken, size, collector.model.mesh)
    jax.tree.map(
        np.testing.assert_array_equal,
        (after.policy, after.moments),
        (state.policy, state.moments),
    )
    assert after.skipped == 1
    assert compiled_apply(after, healthy, size, collector.model.mesh)[0].skipped == 0


def test_a_hundred_tiny_steps_move_a_weight_of_one_under_bfloat16():
    collector = tiny.constrained_collector("model.dtype=bfloat16")
    policy = tiny.policy(collector)
    ones = jax.tree.map(np.ones_like, policy)
    state = new_train_state(ones, "adamw", collector.model.mesh)
    for _ in range(100):
        state, _ = compiled_apply(
            state, named_leaves(ones), StepSize(1e-6, 1.0, 0.0, 1.0), collector.model.mesh
        )
    np.testing.assert_allclose(state.policy.decoder.norm.scale[...], 1 - 1e-4, atol=3e-6, rtol=0)


@pytest.mark.full
def test_bfloat16_recomputes_old_log_probs_and_stays_near_float32():
    collector, (trajectory, exact) = tiny.constrained_collector("model.dtype=bfloat16"), episodes()
    targets = tiny.targets(collector, tiny.policy(collector), None, trajectory)
    error = abs(targets.old_logprobs - exact.old_logprobs)[trajectory.loss_mask]
    assert 1e-4 < error.mean() < 0.05
    coarse, fine = (
        np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(result[0])])
        for result in (gradients(trajectory, targets, collector), gradients(trajectory, exact))
    )
    assert coarse.dtype == np.float32
    assert np.corrcoef(coarse, fine)[0, 1] > 0.98


def test_the_rate_warms_up_then_decays_to_a_tenth():
    assert scheduled_rate(1.0, 5, warmup_steps=10, decay_steps=None) == pytest.approx(0.5)
    assert scheduled_rate(1.0, 50, warmup_steps=10, decay_steps=100) == pytest.approx(0.55)
    assert scheduled_rate(1.0, 500, warmup_steps=10, decay_steps=100) == pytest.approx(0.1)

"""The compiled rollout, and its agreement with the learner."""

from dataclasses import replace
from functools import partial

import jax
import numpy as np
import pytest

from tests import tiny
from vagen_jax.collectors.device import DeviceCollector
from vagen_jax.errors import TrainingError
from vagen_jax.models.parameters import map_named, named_leaves
from vagen_jax.models.policy import abstract_policy
from vagen_jax.models.sharding import batch_sharding, replicated
from vagen_jax.rollout.device import sampler
from vagen_jax.rollout.record.batch import Targets
from vagen_jax.rollout.sampling import decoding
from vagen_jax.rollout.sampling.distribution import keep_nucleus, pick_token
from vagen_jax.rollout.trajectory import Stop
from vagen_jax.training.learner import scoring
from vagen_jax.training.learner.data import TrainingData
from vagen_jax.training.learner.losses import LossWeights, loss_of
from vagen_jax.training.learner.passes import backward_pass


def gap(collector, policy, trajectory):
    scores = tiny.scores(collector, policy, trajectory)
    np.testing.assert_array_less(0, scores.entropy[trajectory.loss_mask] + 1e-9)
    return max(
        abs(scores.logprobs - trajectory.reply.logprobs).max(),
        abs(scores.values - trajectory.reply.values).max(),
    )


def edited(policy, part, edit):
    def apply(name, weights):
        return (
            jax.device_put(edit(np.array(weights)), weights.sharding) if part in name else weights
        )

    return map_named(apply, policy)


@pytest.mark.parametrize(
    "overrides",
    [
        (),
        ("rollout.constrained=true",),
        (
            "model.remat=true",
            "env.render_mode=text",
            "rollout.share_prefix=false",
            "rollout.max_context_tokens=330",
        ),
        ("model.attention=cudnn", "model.lora_rank=4", "mesh.fsdp=2", "mesh.tp=4"),
    ],
    ids=["free", "constrained", "text, own prefix, context limit", "a GPU's path"],
)
def test_sampler_and_learner_agree(overrides):
    collector = tiny.collector(*overrides)
    policy = tiny.policy(collector)
    trajectory = tiny.sample(collector, policy)
    assert len(np.unique(trajectory.reply.length)) > 5
    assert gap(collector, policy, trajectory) < 1e-4
    if collector.config.rollout.constrained:
        assert trajectory.format_valid[trajectory.played].all()
    else:
        assert 0 < trajectory.cut_off.sum() < trajectory.played.sum()
    if collector.config.rollout.max_context_tokens:
        assert set(trajectory.stop) == {Stop.CONTEXT_LIMIT, Stop.TURN_LIMIT}


def test_a_planted_position_error_raises_the_gap(monkeypatch):
    right = decoding.rope_positions

    def resumes_one_late(config, ids, grids, start):
        positions, following = right(config, ids, grids, start)
        return positions, following + len(grids)

    # No other test has this temperature, so the flawed program is new and serves no one else.
    collector = tiny.collector("rollout.temperature=0.71")
    policy = tiny.policy(collector)
    with monkeypatch.context() as patch:
        patch.setattr(decoding, "rope_positions", resumes_one_late)
        trajectory = tiny.sample(collector, policy)
    assert gap(collector, policy, trajectory) > 1e-2


def test_nothing_is_left_over_from_older_weights():
    collector = tiny.collector()
    before = tiny.policy(collector)
    after = edited(before, "visual.merger.project", lambda weights: -weights)
    stale = tiny.sample(collector, before)
    assert gap(collector, after, stale) > 1e-2
    assert gap(collector, after, tiny.sample(collector, after)) < 1e-4


def test_banned_tokens_never_appear_even_when_they_score_highest():
    collector = tiny.collector()
    tokenizer, rows = collector.model.spec.tokenizer, collector.model.spec.config.decoder.vocab_size
    banned = {*tokenizer.added_tokens_decoder, *range(len(tokenizer), rows)} - {
        tokenizer.eos_token_id
    }
    favour = np.where(np.isin(np.arange(rows), list(banned)), 1000, 1).astype(np.float32)
    policy = edited(tiny.policy(collector), "lm_head", lambda kernel: kernel * favour)
    for greedy in (False, True):
        trajectory = tiny.sample(collector, policy, greedy=greedy)
        assert not banned & set(trajectory.reply.ids[trajectory.advantage_mask].tolist())
        assert gap(collector, policy, trajectory) < 1e-4


def test_nan_logits_raise():
    collector = tiny.collector()
    with pytest.raises(TrainingError, match="not finite in episode 0, turn 1"):
        tiny.sample(
            collector, edited(tiny.policy(collector), "lm_head", lambda kernel: kernel * np.nan)
        )


def test_an_episode_follows_its_seed_and_not_its_slot():
    collector = tiny.constrained_collector()
    policy, levels, seeds = (
        tiny.policy(collector),
        tiny.levels(collector, [tiny.WIN_RIGHT] * 16),
        tiny.seeds(16),
    )
    forwards, backwards = (
        collector.play(policy, levels, seeds),
        collector.play(policy, levels, seeds[::-1]),
    )
    np.testing.assert_array_equal(forwards.ids, backwards.ids[::-1])
    assert len(np.unique(forwards.ids, axis=0)) == 16, "a shared level must not mean shared samples"
    assert len(np.unique(collector.play(policy, levels, seeds, greedy=True).ids, axis=0)) == 1


@pytest.mark.parametrize(
    "keys",
    [
        ("mesh.data=2", "rollout.episodes_at_once=3"),
        pytest.param(
            ("rollout.episodes_at_once=4", "rollout.share_prefix=false"), marks=pytest.mark.full
        ),
        pytest.param(("mesh.fsdp=2",), marks=pytest.mark.full),
        pytest.param(("mesh.fsdp=2", "rollout.gather_weights=false"), marks=pytest.mark.full),
    ],
)
def test_chunks_and_the_decoding_copy_change_no_episode(keys):
    plain, collector = tiny.constrained_collector(), tiny.constrained_collector(*keys)
    expected, played = (tiny.sample(each, tiny.policy(each)) for each in (plain, collector))
    assert len(set(expected.played.sum(axis=1))) > 1
    jax.tree.map(partial(np.testing.assert_allclose, atol=1e-4), played, expected)


@pytest.mark.slow
def test_a_cpu_makes_no_copy_of_float32_weights_to_merge_their_adapters():
    def scratch_bytes(*keys):
        collector = tiny.collector("model.lora_rank=4", *keys)
        levels = tiny.levels(collector, [tiny.WIN_DOWN] * 16)
        static = {"dialogue": collector.dialogue, "mesh": collector.model.mesh}
        program = sampler.rollout.trace(
            tiny.policy(collector), levels, tiny.seeds(16), False, **static
        ).lower()
        return program.compile().memory_analysis().temp_size_in_bytes

    assert scratch_bytes() == scratch_bytes("rollout.gather_weights=false")


def test_a_rollout_is_one_program_with_no_host_transfer(compilations):
    collector = tiny.constrained_collector()
    inputs = (
        tiny.policy(collector),
        *jax.device_put(
            (tiny.levels(collector, [tiny.WIN_DOWN] * 16), tiny.seeds(16)),
            batch_sharding(collector.model.mesh),
        ),
        jax.device_put(False, replicated(collector.model.mesh)),
    )
    static = {"dialogue": collector.dialogue, "mesh": collector.model.mesh, "top_p": 1.0}
    sampler.rollout(*inputs, **static)
    compilations.clear()
    with jax.transfer_guard("disallow_explicit"):
        trajectory = jax.block_until_ready(sampler.rollout(*inputs, **static))
    assert not compilations
    assert trajectory.played[:, -1].any()
    program = sampler.rollout.trace(*inputs, **static).lower().as_text()
    assert not any(word in program for word in ("callback", "infeed", "outfeed", "stablehlo.send"))


def test_no_pass_holds_logits_for_a_whole_batch(monkeypatch):
    nano = tiny.model()
    config_json = nano.config_json | {
        "text_config": nano.config_json["text_config"] | {"vocab_size": 2**16}
    }
    config = tiny.config("mesh.data=1", "train.microbatch_size=16", "train.length_buckets=1")
    collector = DeviceCollector.prepare(config, replace(nano, config_json=config_json))
    monkeypatch.setattr(scoring, "LOGITS_PER_CHUNK", 2**21)
    trajectory = tiny.sample(tiny.collector(), tiny.policy(tiny.collector()))
    targets = Targets.supervised(trajectory.loss_mask, trajectory.reply.values)
    targets = targets._replace(policy_weights=targets.sft_weights)
    learner = tiny.learner(collector)
    [batch] = learner.microbatches(TrainingData.of_episodes(trajectory, targets))
    weights = named_leaves(abstract_policy(collector.model.config))
    loss = loss_of([batch], LossWeights(*[1.0] * 5))
    compiled = backward_pass.trace(learner, weights, weights, {}, batch, loss).lower().compile()
    all_logits = 4 * trajectory.reply.ids.size * 2**16
    assert compiled.memory_analysis().temp_size_in_bytes < all_logits


def test_tokens_are_picked_in_proportion_and_never_at_probability_zero():
    shares = np.array([0, 0.5, 0, 0.3, 0.15, 0.05, 0], np.float32)
    log_probs = np.where(shares > 0, np.log(shares + 1e-30), -1e30)
    draws = np.linspace(0, 1, 2001, dtype=np.float32)

    def frequencies(log_probs):
        picked = pick_token(np.tile(log_probs, (len(draws), 1)), draws, False)
        return np.bincount(picked, minlength=7) / len(draws)

    np.testing.assert_allclose(frequencies(log_probs), shares, atol=1e-3)
    assert not frequencies(log_probs)[shares == 0].any()
    np.testing.assert_allclose(
        frequencies(keep_nucleus(log_probs, 0.7))[[1, 3]], [5 / 8, 3 / 8], atol=1e-3
    )

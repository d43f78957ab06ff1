"""Whole steps, with each method as one switch."""

import math

import jax
import numpy as np
import pytest

from tests import tiny
from tests.commands import SMALL_RUN
from vagen_jax import Trainer, load_config
from vagen_jax.config.resolve import resolve
from vagen_jax.errors import InputError
from vagen_jax.training.step import train_step

HARNESSES = {
    "concat": (),
    "no_concat": ("harness.name=no_concat", "harness.window=1"),
    "compact": (
        "harness.name=compact",
        "harness.compact_budget=325",
        "harness.compact_summary_budget=6",
    ),
}
MASKED = ["masked_gae", "bi_level_gae", "turn_gae", "mixed_gae", "grpo", "gigpo", "grpo_mr"]


def step(*keys, harness="concat", number=1):
    """With every rule paid, all estimators share one compiled update."""
    common = "env.prompt_format=rlvmr", "rewards.format_penalty=0.1", "rewards.explore=1"
    sizes = "train.optimiser=adamw", "algorithm.group_size=4", "train.learning_rate=1e-4"
    collector = tiny.variant(
        tiny.constrained_collector(*common, *sizes, *HARNESSES[harness]), *keys
    )
    state = tiny.first_state(collector, tiny.policy(collector))
    before = {name: np.array(weight) for name, weight in state.actor.weights.items()}
    state, metrics, batch = train_step(collector, state, number)
    after = jax.device_get(state.actor.weights)
    moved = {name.split(".")[0] for name in before if (before[name] != after[name]).any()}
    change = tiny.scores(collector, state.actor.policy, batch.trajectory).logprobs
    change = change - batch.trajectory.generated.logprobs * batch.trajectory.advantage_mask
    return {k.removeprefix("train/"): v for k, v in metrics.items()}, moved, change.sum(axis=(1, 2))


@pytest.mark.parametrize(
    ("harness", "estimator"), [("concat", "gae"), *((h, e) for h in HARNESSES for e in MASKED)]
)
@pytest.mark.full
def test_every_estimator_takes_a_step_under_every_harness(harness, estimator):
    keys = f"algorithm.estimator={estimator}", "algorithm.entropy_coef=0"
    metrics, moved, _ = step(*keys, harness=harness)
    assert metrics["logprob_gap"] < 1e-4
    assert 0 < metrics["grad_norm"] < math.inf
    assert "lm_head" in moved
    assert ("value_head" in moved) == ("value_loss" in metrics) == estimator.endswith("gae")
    assert (metrics.get("summaries", 0) > 0) == (harness == "compact")


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ("algorithm.estimator=gigpo algorithm.group_size=1", "nothing to compare"),
        ("filter.name=reward_variance algorithm.group_size=1", "nothing to compare"),
        ("algorithm.estimator=gae harness.name=no_concat", "observations of one conversation"),
        ("algorithm.estimator=grpo_mr", "need RLVMR's tags"),
        ("algorithm.estimator=grpo train.critic_warmup_steps=2", "no critic to warm up"),
        ("algorithm.estimator=mixed_gae algorithm.gamma=0.9", "gamma must be 1"),
        ("harness.window=2", "no effect"),
        ("algorithm.dual_clip=1.1", "above 1"),
        ("algorithm.section_weights.rest=0", "leave nothing"),
        ("metrics=[os.system]", "not an import path"),
        ("metrics=[a:f,b:f]", "one name"),
    ],
)
def test_a_pairing_that_makes_no_sense_is_refused_with_the_reason(keys, reason):
    with pytest.raises(InputError, match=reason):
        tiny.config(*keys.split())


@pytest.mark.full
def test_only_the_value_head_moves_while_the_critic_warms_up():
    assert step("train.critic_warmup_steps=2", number=2)[1] == {"value_head"}
    assert {"value_head", "lm_head"} < step("train.critic_warmup_steps=2", number=3)[1]


@pytest.mark.parametrize(
    ("decay", "shares"),
    [("cosine", [1, 0.75, 0]), ("linear", [1, 2 / 3, 0]), ("constant", [1] * 3)],
)
def test_envrls_weights_decay(decay, shares):
    envrl = tiny.config("envrl.enabled=true", f"envrl.decay={decay}", "envrl.decay_steps=30").envrl
    np.testing.assert_allclose(
        [envrl.coefs(at) for at in (0, 10, 45)], np.outer(shares, [0.01, 0.01])
    )


def test_envrl_has_the_papers_weights_but_for_nano_and_a_users_own_win():
    assert tiny.config("envrl.enabled=true", "envrl.inverse_dynamics_coef=0.3").envrl.coefs(0) == (
        0.01,
        0.3,
    )
    assert resolve("sokoban", "gpu", ["envrl.enabled=true"])[0].envrl.coefs(0) == (0.2, 0.2)


@pytest.mark.full
def test_a_filter_takes_groups_out_of_the_update():
    whole, _, _ = step()
    for name, key, kept in (
        ("reward_variance", "top_k=0.5", 0.5),
        ("reward_variance_top_p", "top_p=0.01", 0.25),
    ):
        metrics, _, _ = step(f"filter.name={name}", f"filter.{key}")
        assert metrics["kept_share"] == kept
        assert metrics["reward"] == whole["reward"]
        assert metrics["value_loss"] != pytest.approx(whole["value_loss"])


@pytest.mark.full
def test_a_users_estimator_decides_what_is_learnt():
    keys = "algorithm.estimator=tests.plugins:first_episode_only", "algorithm.entropy_coef=0"
    metrics, moved, change = step(*keys)
    assert change.argmax() == 0
    assert "value_head" not in moved
    assert "value_loss" not in metrics


@pytest.mark.full
def test_a_users_reward_rule_filter_and_metric():
    plain, _, _ = step()
    metrics, _, _ = step(
        "rewards.rules=['tests.plugins:brevity']",
        "filter.name=tests.plugins:last_group",
        "metrics=['tests.plugins:episodes']",
    )
    paid = -plain["turns"] * plain["reply_tokens"] / 26
    assert metrics["reward_custom_brevity"] == pytest.approx(paid)
    assert metrics["reward"] == pytest.approx(plain["reward"] + paid, abs=1e-5)
    assert (metrics["kept_share"], metrics["custom_episodes"]) == (0.25, 16)


@pytest.mark.parametrize(
    ("key", "cause"),
    [
        ("algorithm.estimator=tests.plugins:one_number", "should return advantages and returns"),
        ("rewards.rules=['tests.plugins:one_number']", r"shape \(\), not \(16, 3\)"),
        ("filter.name=tests.plugins:reversing", "would reverse the gradient"),
        ("metrics=['tests.plugins:not_finite']", "not finite"),
        ("filter.name=tests.plugins:absent", "cannot import"),
    ],
)
@pytest.mark.full
def test_a_slip_in_a_users_function_is_named(key, cause):
    with pytest.raises(InputError, match=cause):
        step(key)


@pytest.mark.full
def test_in_bfloat16_gspo_clips_nothing_while_the_weights_stand_still():
    keys = "algorithm.loss=gspo", "model.dtype=bfloat16", "train.learning_rate=0"
    trainer = Trainer(
        load_config("frozenlake", *SMALL_RUN[2:], *keys, "model.layers=2", "train.batch_size=16")
    )
    for _ in range(2):
        metrics = trainer.update(trainer.advantages(trainer.score(trainer.rollout())))
        assert metrics["train/clip_fraction"] == 0

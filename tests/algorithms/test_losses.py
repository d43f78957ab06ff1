"""The learner's loss and its gradient, against TRL's own on the same arrays."""

from collections import defaultdict
from functools import partial
from types import SimpleNamespace

import jax
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import tiny
from vagen_jax import InputError
from vagen_jax.algorithms import rloo
from vagen_jax.rollout.record.batch import Targets
from vagen_jax.training.learner.data import NO_TASK, Labels
from vagen_jax.training.learner.losses import LossWeights, loss_of
from vagen_jax.training.learner.scoring import Scores

REPLIES, LONGEST = 12, 7
CASES = {
    "PPO": ([], {}),
    "clip-higher": (["clip_high=0.28"], {"epsilon_high": 0.28}),
    "by sequence": (["loss_mean=sequence"], {"loss_type": "grpo"}),
    "by a constant": (["loss_mean=constant"], {"loss_type": "dr_grpo"}),
    "GSPO": (
        ["loss=gspo", "clip=0.1", "importance_cap=null"],  # TRL averages those over a reply.
        {"loss_type": "grpo", "importance_sampling_level": "sequence", "use_vllm": False}
        | {"epsilon_low": 0.1, "epsilon_high": 0.1},
    ),
    "CISPO": (["loss=cispo", "clip_high=0.3"], {"loss_type": "cispo", "epsilon_high": 1.3}),
    "no importance weights": (["importance_cap=null"], {"use_vllm": False}),
}


def arrays():
    generator, shape = np.random.default_rng(0), (REPLIES, LONGEST)
    old = -3 * generator.random(shape, np.float32) - 2
    new, sampled, reference = old + 0.5 * generator.standard_normal((3, *shape), np.float32)
    mask = np.arange(LONGEST) < generator.integers(1, LONGEST + 1, (REPLIES, 1))
    mask[::3, 1] = False  # As a grammar's forced tokens are.
    advantages = generator.standard_normal((REPLIES, 1), np.float32)
    return SimpleNamespace(**{k: v for k, v in locals().items() if isinstance(v, np.ndarray)})


def our_loss(given, keys, microbatches, rows, new):
    """Deals the replies out into packed rows."""
    keys = "train.recompute_logprobs=true", "algorithm.entropy_coef=0", *keys
    keys += "algorithm.estimator=grpo", "algorithm.kl_coef=0.1", "rollout.max_turns=1"
    weights = LossWeights.of(tiny.config(*keys, f"rollout.max_reply_tokens={LONGEST}"))

    def packed(array, index):
        return (array + np.zeros_like(given.mask, array.dtype)).reshape(microbatches, rows, -1)[
            index
        ]

    zeros = np.zeros_like(given.old)
    targets = Targets(*[zeros] * len(Targets._fields))._replace(
        old_logprobs=given.old,
        reference_logprobs=given.reference,
        advantages=given.advantages,
        policy_weights=zeros + given.mask,
        sampled_logprobs=given.sampled,
    )
    labels = Labels(zeros, zeros, zeros + NO_TASK, np.arange(REPLIES)[:, None], given.mask, targets)
    parts = [
        jax.tree.map(partial(packed, index=index), (Scores(new, zeros, zeros), labels))
        for index in range(microbatches)
    ]
    batches = [SimpleNamespace(rows=SimpleNamespace(labels=own)) for _, own in parts]
    loss = loss_of(batches, weights.for_episodes(REPLIES))
    shares, metrics = zip(*(loss(*part) for part in parts), strict=True)
    return sum(shares), sum(each["clip_fraction"] for each in metrics)


def trls_loss(given, options, new):
    from trl import GRPOTrainer

    usual = {
        **{"loss_type": "bnpo", "importance_sampling_level": "token", "beta": 0.1},
        **{"epsilon_low": 0.2, "epsilon_high": 0.2, "max_completion_length": LONGEST},
        **{"use_vllm": True, "vllm_importance_sampling_mode": "token_truncate"},
        **{"vllm_importance_sampling_correction": True, "vllm_importance_sampling_clip_max": 2},
        **{"top_entropy_quantile": 1, "aux_loss_enabled": False, "_entropy_bonus_enabled": False},
        **dict.fromkeys(("off_policy_mask_threshold", "vllm_importance_sampling_clip_min")),
    }
    trainer = SimpleNamespace(
        **usual | options,
        args=SimpleNamespace(delta=None, use_bias_correction_kl=False),
        model=SimpleNamespace(training=False),
        accelerator=SimpleNamespace(
            num_processes=1, device="cpu", gather=lambda x: x, reduce=lambda x, **_: x
        ),
        _metrics={"eval": defaultdict(list)},
        _get_per_token_logps_and_entropies=lambda *_, **__: (new, torch.zeros_like(new), None),
    )
    inputs = {
        **dict.fromkeys(("prompt_ids", "prompt_mask", "completion_ids"), given.mask),
        "completion_mask": 1 * given.mask,
        "num_items_in_batch": np.float32(given.mask.sum()),
        "advantages": given.advantages,
        "old_per_token_logps": given.old,
        "sampling_per_token_logps": given.sampled,
        "ref_per_token_logps": given.reference,
    }
    return GRPOTrainer._compute_loss(trainer, None, jax.tree.map(torch.tensor, inputs))


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_the_loss_and_its_gradient_are_trls_however_the_replies_are_packed(case):
    given, (keys, options) = arrays(), CASES[case]
    new = torch.tensor(given.new, requires_grad=True)
    (expected := trls_loss(given, options, new)).backward()
    for packing in (1, 1), (2, 3):
        ours = partial(our_loss, given, [f"algorithm.{key}" for key in keys], *packing)
        (loss, clipped), gradient = jax.value_and_grad(ours, has_aux=True)(given.new)
        assert 0.05 < clipped < 0.9
        assert loss == pytest.approx(expected.item(), abs=1e-6)
        np.testing.assert_allclose(gradient, new.grad, atol=1e-7)


def reinforce(tokens):
    return -tokens.advantages * tokens.logprobs


def averaged(tokens):
    return reinforce(tokens).mean()


def test_a_users_loss_is_averaged_for_it_and_a_mean_is_refused():
    given, keys = arrays(), ["algorithm.importance_cap=null"]
    given.reference = given.new
    loss, _ = our_loss(given, [f"algorithm.loss={__name__}:reinforce", *keys], 2, 2, given.new)
    assert loss == pytest.approx((-given.advantages * given.new)[given.mask].mean(), abs=1e-6)
    with pytest.raises(InputError, match="a loss for each token"):
        our_loss(given, [f"algorithm.loss={__name__}:averaged"], 1, 1, given.new)


def test_each_loss_brings_its_own_bounds_unless_the_user_sets_them():
    def bounds(*keys):
        algorithm = tiny.config(*(f"algorithm.{key}" for key in keys)).algorithm
        return algorithm.clip, algorithm.clip_high, algorithm.loss_mean

    assert bounds("loss=gspo") == (3e-4, 4e-4, "sequence")
    assert bounds("loss=gspo", "clip=0.1", "loss_mean=token") == (0.1, None, "token")
    assert bounds("loss=cispo") == (0.2, 4, "token")


@settings(max_examples=20)
@given(st.lists(st.none() | st.integers(-3, 3), min_size=8, max_size=8))
def test_leave_one_out_subtracts_the_mean_of_the_others_that_were_played(totals):
    expected = []
    for n, own in enumerate(totals):
        others = [t for m, t in enumerate(totals) if m != n and m // 4 == n // 4 and t is not None]
        expected.append(own - np.mean(others) if own is not None and others else 0)
    rewards = np.array(totals, np.float32)[:, None]
    np.testing.assert_allclose(rloo(rewards, ~np.isnan(rewards), 4)[:, 0], expected, atol=1e-5)

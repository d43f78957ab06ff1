"""The learner takes the experts that the sampler took, under each driver and harness."""

from dataclasses import replace

import numpy as np
import pytest

from tests import pretrained, tiny, toys
from vagen_jax import Trainer, load_config
from vagen_jax.models.parameters import named_leaves, with_weights
from vagen_jax.training.advantages import measure_baselines

pytestmark = pytest.mark.slow

FULL, HOSTED = pytest.mark.full, "host.enabled=true"
WINDOW = "harness.name=no_concat harness.window=1"
COMPACT = "harness.name=compact harness.compact_budget=330 harness.compact_summary_budget=4"


@pytest.mark.parametrize(
    "keys",
    [
        f"{WINDOW} mesh.data=2 mesh.fsdp=2 mesh.tp=2 rollout.episodes_at_once=1",
        pytest.param("algorithm.estimator=gae model.lora_rank=2", marks=FULL),
        pytest.param(f"{COMPACT} rollout.max_turns=6", marks=FULL),
        pytest.param(f"{HOSTED} {COMPACT} rollout.max_turns=6", marks=FULL),
        pytest.param(f"{HOSTED} {WINDOW} mesh.fsdp=2", marks=FULL),
    ],
)
def test_a_router_that_would_now_choose_otherwise_changes_nothing(keys):
    given = pretrained.keys("qwen3_vl_moe", "rollout.max_turns=3", "rollout.constrained=false")
    with Trainer(
        load_config("frozenlake", *given, "train.length_buckets=1", *keys.split())
    ) as trainer:
        collector, policy = trainer._collector, trainer.state.actor.policy
        # Equal routers give equal shares, and ties are broken by order. So only the choice differs.
        routers = {n: a for n, a in named_leaves(policy).items() if n.endswith("mlp.gate.kernel")}
        tilted = with_weights(policy, {name: 1e-5 * a for name, a in routers.items()})
        reversed_ = with_weights(policy, {name: -1e-5 * a for name, a in routers.items()})
        levels = collector.training_levels(tiny.seeds(8))
        trajectory = collector.rollout(tilted, levels, tiny.seeds(8)).trajectory
        assert "compact" not in keys or trajectory.summary.length.any()

        def gap(trajectory):
            found = tiny.scores(collector, reversed_, trajectory).logprobs
            return abs(found - trajectory.generated.logprobs)[trajectory.advantage_mask].max()

        assert gap(trajectory) < 1e-3 < 0.1 < gap(replace(trajectory, routes=None))
        # A model that did not sample chooses for itself.
        config = trainer.config.changed(algorithm={"kl_coef": 0.1}, model={"critic": "separate"})
        found, expected = (
            measure_baselines(config, trainer._learner, tilted, reversed_, each, reversed_)
            for each in (trajectory, replace(trajectory, routes=None))
        )
        np.testing.assert_array_equal(found[1:3], expected[1:3])
        batch = trainer.advantages(trainer.score(trainer.rollout()))
        metrics = trainer.update(batch)
    assert metrics["train/logprob_gap"] < 1e-4
    taken = batch.trajectory.routes.slots[batch.trajectory.turn >= 0]
    loads = (taken[..., None] == np.arange(12)).sum(axis=(0, 2))
    assert metrics["train/expert_max_load"] == pytest.approx((loads.max(1) / loads.mean(1)).mean())
    assert metrics["train/expert_unused_share"] == (loads == 0).mean()


class Growing(toys.Gallery):
    def shown(self):
        return {"obs_str": "z" * [1, 150, 3000][self.turn]}

    async def system_prompt(self):
        return {"obs_str": "Play."}


@FULL
def test_a_summary_after_which_no_turn_fits_leaves_no_experts_behind(tmp_path):
    (file := tmp_path / "own.yaml").write_text(f"env.name: {__name__}:Growing")
    keys = f"model.name={pretrained.folder('qwen3_moe')} mesh.data=1 host.isolation=thread"
    keys += " rollout.constrained=false rollout.max_turns=4 rollout.max_reply_tokens=8"
    keys += " rollout.max_context_tokens=1000 harness.name=compact harness.compact_budget=300"
    with Trainer(load_config(file, *keys.split(), "train.batch_size=2")) as trainer:
        batch = trainer.advantages(trainer.score(trainer.rollout()))
        assert trainer.update(batch)["train/logprob_gap"] < 1e-4
    assert max(len(each.routes[-1]) for each in batch.histories) > batch.trajectory.layout.row_width

"""The newer families train on Sokoban, spread over eight devices."""

import pytest

from tests import conversations, pretrained
from tests.commands import metrics, run
from tests.training.test_pretrained_runs import assert_export_is_the_trained_model

pytestmark = pytest.mark.full
SPREAD = "mesh.data=2", "mesh.fsdp=2", "mesh.tp=2"
WAYS = {
    "in full, thinking": (
        *("rollout.thinking_token_budget=5", "env.prompt_format=free_think"),
        *("model.scan_layers=true", "model.remat=true"),
    ),
    "LoRA, with a critic": (
        *("model.lora_rank=4", "model.critic=separate", "algorithm.kl_coef=0.01"),
        *("rollout.constrained=false", "algorithm.entropy_coef=0.1"),
    ),
}


def train(folder, family, *overrides):
    keys = pretrained.keys(
        family,
        *(*SPREAD, "rollout.max_reply_tokens=32", "env.cell_pixels=12", "cold_start.steps=0"),
        *("train.steps=3", "train.minibatch_size=8", "train.microbatch_size=4"),
        *("train.learning_rate=3e-3", *overrides),
    )
    keys.remove("env.size=3")
    assert run("train", "--config", "sokoban", "--run-dir", folder, *keys) == 0
    return metrics(folder)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("family", pretrained.THINKING)
def test_ppo_steps(family, way, tmp_path):
    lines = train(tmp_path / "run", family, *WAYS[way])
    print(f"largest gap: {max(line['train/logprob_gap'] for line in lines):.1e}")
    assert [line["step"] for line in lines] == [0, 1, 2, 3]
    if "thinking" in way:
        assert all(line["train/format_rate"] == 1 for line in lines)
        assert all(line["train/thought_tokens"] <= 6 for line in lines)
    else:
        assert min(lines[-1]["train/kl"], lines[-1]["train/critic_grad_norm"]) > 0
    messages = conversations.with_images(conversations.pictures(1))
    assert_export_is_the_trained_model(tmp_path / "run", tmp_path / "out", family, messages)
    card = (tmp_path / "out" / "README.md").read_text()
    assert ("enable_thinking=True" in card) == ("at most 5 tokens" in card) == ("thinking" in way)


@pytest.mark.parametrize("family", pretrained.THINKING)
def test_in_bfloat16_after_a_cold_start_and_with_envrl(family, tmp_path):
    base = f"model.name={pretrained.folder(family, 'bfloat16')}", "model.dtype=bfloat16"
    lessons = "cold_start.steps=2", "envrl.enabled=true", "model.lora_rank=4"
    lines = train(tmp_path, family, *WAYS["in full, thinking"], *base, *lessons)
    assert all(line["train/format_rate"] == 1 for line in lines)
    assert all(line["train/logprob_gap_mean"] < 0.05 for line in lines)

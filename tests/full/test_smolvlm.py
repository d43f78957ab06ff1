"""The real SmolVLM-256M learns what the manual says. It is downloaded from the Hub."""

import json

import pytest

from tests.commands import metrics, run_plainly, script
from tests.references import player
from tests.references.blind import best_fixed_list_success
from vagen_jax.envs_jax import build
from vagen_jax.envs_jax.levels.batches import distinct_levels
from vagen_jax.runs.folder import RunFolder

pytestmark = pytest.mark.full


@pytest.fixture(autouse=True)
def _online(monkeypatch):
    monkeypatch.delenv("HF_HUB_OFFLINE")


def test_the_recipe_beats_the_untrained_model_and_so_does_its_export(tmp_path):
    run, untrained, exported = RunFolder(tmp_path / "run"), tmp_path / "before", tmp_path / "model"
    run_plainly(script("train", "--config", "smolvlm", "--run-dir", run.path))
    lines, config = metrics(run.path), run.read_config()
    assert max(line["train/logprob_gap"] for line in lines) < 1e-3

    name = config.model.name
    run_plainly(script("evaluate", "--config", "smolvlm", "--model", name, "--out", untrained))
    before = json.loads((untrained / "summary.json").read_text())["success_rate"]
    run_plainly(script("export", "--run-dir", run.path, "--out", exported))
    won, formed = player.play(exported, config, run.read_about()["system_prompt"])
    print(f"transformers wins {won.sum()} of {len(won)}; {formed.mean():.3f} of replies are valid")
    assert lines[-1]["val/success"] >= before + 0.2
    assert won.mean() == pytest.approx(lines[-1]["val/success"], abs=0.03)


def test_rl_alone_improves_the_real_weights(tmp_path):
    run_plainly(script("train", "--config", "smolvlm_rl", "--run-dir", tmp_path))
    assert metrics(tmp_path)[-1]["val/gain_low"] > 0


def test_its_own_wins_teach_it_to_read_the_frame(tmp_path):
    run_plainly(script("train", "--config", "smolvlm_imitation", "--run-dir", tmp_path, "seed=10"))
    config = RunFolder(tmp_path).read_config()
    assert config.cold_start.steps == 0
    env = build(config.env)
    levels = distinct_levels(env, "val", config.val.episodes)
    fixed = best_fixed_list_success(env, levels, config.env.max_actions_per_step)
    assert metrics(tmp_path)[-1]["val/success"] >= fixed + 0.15

"""The shipped recipes learn what the manual says, and the controls do not."""

import json

import pytest

from tests.commands import metrics, run_plainly, script
from tests.references.blind import best_blind_success
from vagen_jax.envs_jax import build
from vagen_jax.envs_jax.levels.batches import distinct_levels
from vagen_jax.runs.folder import RunFolder

pytestmark = pytest.mark.full


def trained(folder, recipe, *overrides):
    run_plainly(script("train", "--config", recipe, "--run-dir", folder, *overrides))
    lines = metrics(folder)
    assert max(line["train/logprob_gap"] for line in lines) < 1e-4
    return lines


def first_and_last(folder, recipe, *overrides):
    lines = trained(folder, recipe, *overrides)
    assert lines[0]["val/format_rate"] >= 0.95
    return lines[0]["val/success"], lines[-1]["val/success"]


@pytest.mark.parametrize("seed", range(20, 23))
def test_sokoban(tmp_path, seed):
    before, after = first_and_last(tmp_path, "sokoban", f"seed={seed}")
    assert after >= max(0.93, before + 0.25)
    assert metrics(tmp_path)[-1]["val/transition_modeling_f1"] >= 0.9


@pytest.mark.parametrize(("recipe", "least"), [("sokoban_7x7", 0.8), ("sokoban_two_boxes", 0.4)])
def test_harder_sokoban(tmp_path, recipe, least):
    assert first_and_last(tmp_path, recipe, "seed=10")[1] >= least


def test_shuffled_rewards_teach_nothing(tmp_path):
    before, after = first_and_last(tmp_path, "sokoban", "control.shuffle_rewards=true")
    assert after < before + 0.15


def test_blank_frames_leave_one_script_for_all_boards(tmp_path):
    """Its gain says little, since the script that the cold start happens on may be a poor one."""
    lines = trained(tmp_path, "sokoban", "control.blank_frames=true")
    log = RunFolder(tmp_path).validation_file(lines[-1]["step"])
    episodes = map(json.loads, log.read_text().splitlines())
    assert len({episode["turns"][0]["reply"] for episode in episodes}) == 1
    assert lines[-1]["val/success"] < 0.5  # Where a policy that sees begins.


def test_frozenlake(tmp_path):
    before, after = first_and_last(tmp_path, "frozenlake")
    assert after >= before + 0.15


def test_primitive_skill(tmp_path):
    before, after = first_and_last(tmp_path, "primitive_skill")
    assert after >= before + 0.1


@pytest.mark.parametrize("is_blind", [False, True])
def test_navigation_beats_the_blind_plan_only_with_the_frame(tmp_path, is_blind):
    lines = trained(tmp_path, "navigation", "seed=10", f"control.blank_frames={is_blind}")
    config = RunFolder(tmp_path).read_config()
    env = build(config.env)
    levels = distinct_levels(env, "val", config.val.episodes)
    blind = best_blind_success(env, levels, config.rollout.max_turns)
    assert (lines[-1]["val/success"] <= blind) == is_blind


def test_primitive_skill_needs_the_frame(tmp_path):
    lines = trained(tmp_path, "primitive_skill", "control.blank_frames=true")
    assert lines[-1]["val/success"] < 0.58  # A guess at the colours wins half, give or take.


def test_the_generated_shop(tmp_path):
    lines = trained(tmp_path, "webshop_envrl", "envrl.enabled=false")
    assert lines[-1]["val/success"] >= lines[0]["val/success"] + 0.1

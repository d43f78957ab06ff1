import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy import stats

from tests.commands import contents, metrics, run, saved
from vagen_jax.evaluation.comparison.command import Comparison
from vagen_jax.evaluation.comparison.methods import METHODS, PUBLISHED
from vagen_jax.evaluation.comparison.results import mean_and_interval
from vagen_jax.runs.identity import default_run_folder

SMALL = [
    *("model.layers=1", "model.vision_layers=1", "env.render_mode=text", "rollout.max_turns=1"),
    *("env.prompt_format=no_think", "rollout.max_reply_tokens=10", "rollout.constrained=true"),
    *("mesh.data=1", "cold_start.steps=2", "cold_start.optimiser=adamw", "train.optimiser=adamw"),
    *("train.steps=2", "train.batch_size=8", "val.episodes=8"),
]


@pytest.mark.full
def test_methods_share_a_cold_start_and_the_same_command_resumes(tmp_path, capsys):
    out, chats = tmp_path / "out", tmp_path / "chats.jsonl"
    assert run("demonstrate", "--config", "sokoban", "--out", chats, "--episodes", 12, *SMALL) == 0
    command = ["compare", "--out", out, "--seeds", 1, *SMALL, f"cold_start.data={chats}"]
    assert run(*command, "--only", "grpo") == 0
    unfinished = shutil.copytree(out / "cold-start-sokoban-0", tmp_path / "unfinished")
    shutil.rmtree(unfinished / "checkpoints")
    chats.write_text(chats.read_text() * 2)
    assert run("train", "--config", unfinished / "config.yaml", "--run-dir", unfinished) == 2
    assert "has changed since this run began" in capsys.readouterr().err
    before = contents(out / "grpo-0")
    chats.unlink()
    assert run(*command, "--only", "grpo", "train.steps=1") == 2
    assert "went past step 1" in capsys.readouterr().err
    command[2] = f"{out}/../out"
    assert run(*command, "--only", "grpo", "--only", "full") == 0
    assert contents(out / "grpo-0") == before
    assert "| VAGEN-Full | " in capsys.readouterr().out

    results = json.loads((out / "comparison.json").read_text())["methods"]
    [start] = metrics(out / "cold-start-sokoban-0")
    ends = [metrics(out / f"{name}-0")[-1]["val/success"] for name in ("grpo", "full")]
    assert results["GRPO"]["over_full"][0] == ends[0] - ends[1]
    for name, title in ("grpo", "GRPO"), ("full", "VAGEN-Full"):
        lines = metrics(out / f"{name}-0")
        assert results[title]["gain"][0] == lines[-1]["val/gain"]
        assert results[title]["cold_start"][0] == start["val/success"]
    assert metrics(out / "full-0")[0]["train/entropy"] == start["train/entropy"]
    head = "value_head.kernel"  # Which GRPO leaves as it finds it.
    np.testing.assert_array_equal(
        saved(out / "grpo-0")[head], saved(out / "cold-start-sokoban-0")[head]
    )
    assert Image.open(out / "comparison.png").size == (1200, 400)

    start = f"cold_start.run={out / 'grpo-0'}"
    assert run("train", "--config", "sokoban", "--run-dir", tmp_path / "other", start) == 2
    assert "cold_start.run has model.layers=1" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("--only=grop", "grpo"),
        ("self_imitation.coef=1", "sets self_imitation.coef"),
        ("--config=frozenlake", "only for Sokoban"),
        ("--config=sokoban_rlvmr", "bi_level_gae and a judge"),
        ("algorithm={estimator: grpo}", "sets algorithm.estimator"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(tmp_path, capsys, given, cause):
    assert run("compare", "--out", tmp_path / "out", given) == 2
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("recipe", ["sokoban", "sokoban_7x7", "sokoban_two_boxes"])
def test_all_methods_differ_and_have_the_same_levels_and_episodes(tmp_path, recipe):
    runs = Comparison(tmp_path, 1, recipe, overrides=["seed=4"]).runs(METHODS)
    configs = [runs[tmp_path / f"{name}-4"] for name in METHODS]
    assert len({(c.algorithm, c.judge.kind, c.envrl, c.self_imitation) for c in configs}) == 10
    assert len({config.cold_start.run for config in configs}) == 6
    for config in configs:  # A critic begins fitted to the returns that it will go on to learn.
        start = runs[Path(config.cold_start.run)]
        assert (start.seed, start.train.steps, start.env) == (4, 0, config.env)
        if not config.algorithm.uses_groups:
            assert (start.judge, start.algorithm) == (config.judge, config.algorithm)
    terms = [
        (c.env.model_dump(exclude={"prompt_format"}), c.rollout.max_turns, c.val)
        + (c.train.model_dump(exclude={"minibatch_size"}),)
        for c in configs
    ]
    assert len({c.train for c in configs if not c.self_imitation.coef}) == 1
    assert terms == terms[:1] * 10


def test_a_comparison_of_version_1_goes_on_as_it_began_with_further_methods_too(tmp_path):
    (start := tmp_path / "cold-start-sokoban-0").mkdir()
    (start / "run.json").write_text(json.dumps({"first_config": {"version": 1}}))
    runs = Comparison(tmp_path, 1, overrides=["seed=1"]).runs(PUBLISHED)
    digests = {
        folder.name: default_run_folder(config.changed(cold_start={"run": None})).name[-8:]
        for folder, config in runs.items()
    }
    # What commit 8368df2 gives for its second seed.
    assert digests == {
        "cold-start-sokoban-1": "8f75b442",
        "unmasked-1": "cbef69ab",
        "base-1": "e61d0150",
        "full-1": "8f75b442",
        "grpo-1": "1dfdb723",
        "gigpo-1": "0480bffc",
        "envrl-1": "e382c4bf",
        "cold-start-sokoban_rlvmr-1": "7dca53eb",
        "rlvmr-1": "501f1f0f",
    }
    further = Comparison(tmp_path, 1).runs(["rewards", "imitation"])
    assert [folder.name for folder in further] == [start.name, "rewards-0", "imitation-0"]
    for config in further.values():
        assert (config.env.prompt_format, config.train.patch_embed_lr_scale) == ("wm", 1)


def test_where_only_seeds_differ_the_interval_is_students():
    means = np.array([0.2, 0.3, 0.35])
    expected = stats.ttest_1samp(means, 0).confidence_interval()
    assert mean_and_interval(np.tile(means[:, None], 99), -1, 1)[1:] == pytest.approx(expected)


@pytest.mark.parametrize("wins", [0, 20])
def test_where_every_level_ends_alike_the_interval_is_wilsons(wins):
    expected = stats.binomtest(wins, 20).proportion_ci(method="wilson")
    found = mean_and_interval(np.full((3, 20), wins / 20), 0, 1)
    assert found[1:] == pytest.approx(expected, abs=1e-6)


def test_the_interval_covers_the_truth_when_seeds_and_levels_both_vary():
    generator, covered = np.random.default_rng(0), 0
    for _ in range(400):
        chance = 0.5 + generator.normal(0, 0.03, (3, 1)) + generator.uniform(-0.4, 0.4, 256)
        _, low, high = mean_and_interval(generator.random((3, 256)) < chance, 0, 1)
        covered += low < 0.5 < high
    assert 0.93 < covered / 400 < 1

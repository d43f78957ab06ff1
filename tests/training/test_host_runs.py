"""Whole runs under the host driver."""

import json
from contextlib import closing

import numpy as np
import pytest
import yaml

from tests import tiny, toys
from tests.commands import contents, metrics, run, untimed
from vagen_jax.collectors.host import HostCollector
from vagen_jax.config.schema import Config
from vagen_jax.evaluation.metrics import episode_metrics
from vagen_jax.rewards.judging import add_rewards
from vagen_jax.training.advantages import Baselines, make_targets
from vagen_jax.training.cold_start import demonstrations as cold_start
from vagen_jax.training.selection import filter_factors

pytestmark = pytest.mark.slow

SMALL = [
    *("model.layers=1", "model.vision_layers=1", "mesh.data=1", "rollout.max_reply_tokens=8"),
    *("train.batch_size=8", "train.minibatch_size=8", "train.length_buckets=1", "train.steps=2"),
    *("train.optimiser=adamw", "cold_start.steps=0", "host.isolation=thread"),
]


def written(path, **keys):
    path.write_text(yaml.safe_dump(keys))
    return path


def episodes_in(file):
    return list(map(json.loads, file.read_text().splitlines()))


@pytest.fixture
def mixed(tmp_path):
    """Two environments, of which one fails on seed 2, and always during an outage."""
    config = {"faults": {"2": "disconnects"}, "outage": str(tmp_path / "outage")}
    envs = [
        {"name": toys.FAULTY, "n_envs": 6, "seed": [0, 5, 1], "max_turns": 2, "config": config},
        {"name": "tests.toys:NoExpert", "n_envs": 2, "data_source": "greeter"},
    ]
    file = written(tmp_path / "envs.yaml", envs=envs)
    return "--config", "sokoban", f"data.train={file}", f"data.val={file}", *SMALL


def test_a_mix_trains_counts_its_failures_and_resumes_after_an_outage(mixed, tmp_path, capsys):
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    assert run("train", "--run-dir", whole, *mixed) == 0
    printed = capsys.readouterr().out
    assert "1 of 8 environments failed (1 x Faulty: step raised ConnectionError)" in printed
    assert "share seeds" in printed
    for line in metrics(whole):
        assert line["train/logprob_gap"] < 1e-4
        assert line["train/environment_errors"] == line["train/Faulty/environment_errors"] == 1
        assert (line["train/greeter/reward"], line["train/greeter/turns"]) == (1, 1)
        assert line["train/Faulty/env_letters"] > 0
    logged = episodes_in(whole / "episodes" / "val_000002.jsonl")
    [failed] = (each for each in logged if each["error"])
    assert (failed["seed"], failed["success"], failed["turns"]) == (2, None, [])
    assert logged[-1]["turns"][0]["observation"] == "Hello."

    for last_step in (1, 2):  # The first outage is at step 0.
        command = "train", "--run-dir", broken, *mixed, f"train.steps={last_step}"
        (tmp_path / "outage").touch()
        assert run(*command) == 1
        assert "6 of 8 environments failed" in capsys.readouterr().err
        (tmp_path / "outage").unlink()
        assert run(*command) == 0
    assert untimed(broken)[::2] == untimed(whole)[::2]

    assert run("evaluate", "--run-dir", whole, "--out", tmp_path / "out") == 2
    assert "if you trust it" in capsys.readouterr().err
    own = "--config", whole / "config.yaml"
    assert run("evaluate", *own, "--run-dir", whole, "--out", tmp_path / "out") == 0
    summary = json.loads((tmp_path / "out" / "summary.json").read_text())
    assert (summary["n_episodes"], summary["n_errors"]) == (7, 1)
    assert summary["by_source"]["Faulty"]["n_episodes"] == 5


@pytest.mark.full
def test_an_outage_in_the_cold_start_loses_nothing(tmp_path, monkeypatch, capsys):
    def fails_after_one_draw(config, collector, draw):
        if draw:
            (tmp_path / "outage").touch()
        return demonstrations(config, collector, draw)

    env = {"name": toys.FAULTY, "config": {"faults": {}, "outage": str(tmp_path / "outage")}}
    keys = "cold_start.steps=10", "cold_start.batch_size=8", "train.steps=0", "val.episodes=8"
    command = "train", "--config", written(tmp_path / "own.yaml", env=env), *SMALL, *keys
    command += "rollout.max_reply_tokens=12", "cold_start.optimiser=adamw"
    assert run(*command, "--run-dir", tmp_path / "whole") == 0
    demonstrations = cold_start.demonstrations
    with monkeypatch.context() as patch:
        patch.setattr(cold_start, "demonstrations", fails_after_one_draw)
        assert run(*command, "--run-dir", tmp_path / "broken") == 1
    assert "step 8 of the cold start is saved" in capsys.readouterr().err
    (tmp_path / "outage").unlink()
    assert run(*command, "--run-dir", tmp_path / "broken") == 0
    assert untimed(tmp_path / "broken") == untimed(tmp_path / "whole")


@pytest.mark.parametrize("estimator", ["bi_level_gae", "grpo", "gigpo"])
def test_a_failed_episode_changes_no_advantage_and_no_figure(estimator):
    def outcome(seeds, size):
        keys = {
            "env": {"name": toys.FAULTY, "config": {"faults": {"5": "disconnects"}}},
            "host": {"isolation": "thread"},
            "mesh": {"data": 1},
            "algorithm": {"estimator": estimator, "group_size": size},
            "filter": {"name": "reward_variance", "top_k": 0.5},
            "train": {"batch_size": len(seeds)},
        }
        with closing(
            HostCollector.prepare(config := Config.parse(keys), tiny.model())
        ) as collector:
            task = collector.training_levels(tiny.seeds(1))[0]
            tasks = [task._replace(seed=seed) for seed in seeds]
            played = collector.demonstrate(tasks, tiny.seeds(len(tasks)))
        judged = add_rewards(config, played)
        trajectory, nothing = judged.trajectory, played.trajectory.reply.values
        targets = make_targets(config, collector.dialogue, trajectory, Baselines(*[nothing] * 3))
        return targets.advantages, filter_factors(config, trajectory), episode_metrics(judged)

    # The second group has the wider spread, unless the failure is taken for a zero.
    advantages, factors, figures = outcome([0, 1, 5, 0, 2, 5], size=3)
    expected = outcome([0, 1, 0, 2], size=2)
    assert expected[0].any()
    np.testing.assert_allclose(advantages[[0, 1, 3, 4]], expected[0], atol=1e-5)
    assert not advantages[[2, 5]].any()
    assert list(factors) == [0, 0, 0, 1, 1, 0]
    assert figures == expected[2] | {"environment_errors": 2}


def test_an_expert_wins_every_episode_that_fits_the_turn_limit(tmp_path):
    config = written(tmp_path / "own.yaml", env={"name": toys.GALLERY}, val={"episodes": 6})
    command = "evaluate", "--config", config, "--backend", "solver", "host.isolation=thread"
    assert run(*command, "rollout.max_turns=2", "--out", tmp_path / "out") == 0
    logged = episodes_in(tmp_path / "out" / "episodes.jsonl")
    assert [each["stop"] for each in logged] == ["success", "success", "turn_limit"] * 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("env.name=tests.toys:Galery", "cannot import tests.toys:Galery"),
        ("env.name=tests.toys:picture", "it has no method reset"),
        ("env.name=tests.toys:Faulty", "cannot start: reset raised KeyError: 'faults'"),
        ("env.name=tests.toys:NoExpert cold_start.steps=5", "since it has no expert"),
        ("rollout.constrained=true", "set env.prompt_format"),
        ("rollout.max_context_tokens=50", "too small for one turn"),
        ("env.max_steps=3", "under env.config"),
        ("harness.name=compact harness.compact_budget=50", "The smallest budget that works"),
        ("env.name=remote", "base_urls or url_file should hold URLs"),
        ("host.url=localhost:8000", "should be a URL"),
    ],
)
def test_bad_input(arguments, message, tmp_path, capsys, compilations):
    config = written(tmp_path / "own.yaml", env={"name": toys.GALLERY})
    command = "train", "--config", config, "--run-dir", tmp_path / "run", *SMALL
    assert run(*command, *arguments.split()) == 2
    assert message in capsys.readouterr().err
    assert not compilations
    assert not (tmp_path / "run").exists()


def test_a_secret_reaches_the_environment_and_no_file(tmp_path):
    keys = "env.name=tests.toys:Locked", "env.config.api_key=open-sesame", "env.config.key=answer"
    command = "--config", written(tmp_path / "task.yaml", seed=0), *keys, *SMALL, "val.episodes=2"
    assert run("evaluate", "--backend", "solver", "--out", tmp_path / "out", *command) == 0
    for steps in (0, 1):
        assert run("train", "--run-dir", tmp_path / "run", *command, f"train.steps={steps}") == 0
    assert not any(b"open-sesame" in content for content in contents(tmp_path).values())
    assert "key: answer" in (tmp_path / "run/config.yaml").read_text()

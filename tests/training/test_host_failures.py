"""A failure never raises a score, never pays, and never leaves a run stuck."""

import json
from contextlib import closing

import pytest
import yaml

from tests import servers, tiny
from tests.commands import metrics, run
from tests.training.test_host_runs import SMALL, episodes_in
from vagen_jax.config.schema import Config
from vagen_jax.jobs.host_job import HostJob
from vagen_jax.jobs.validation import Validation
from vagen_jax.rewards.judging import judge
from vagen_jax.rollout.host.expert import demonstrated
from vagen_jax.training.advantages import Baselines, make_targets
from vagen_jax.training.selection import filter_factors

GAMBLE = "tests.toys:Gamble"


def job_of(name, config, host=(), **groups):
    keys = {"env": {"name": name, "config": config}, "mesh": {"data": 1}, "val": {"episodes": 16}}
    keys |= {"host": {"isolation": "thread", **dict(host)}, "train": {"batch_size": 16}}
    return closing(HostJob.prepare(Config.parse(keys | groups), tiny.model()))


def validated(job):
    validation = Validation(job)
    judged = validation.play(job.scripted_player("solver"))
    return judged, validation.metrics(judged)


def config_file(tmp_path, name=GAMBLE, **config):
    (tmp_path / "own.yaml").write_text(yaml.safe_dump({"env": {"name": name, "config": config}}))
    return "--config", tmp_path / "own.yaml", "host.isolation=thread"


@pytest.mark.parametrize(
    ("error", "success"),
    [("KeyError", 10 / 16), ("BrokenPipeError", 10 / 16), ("ConnectionError", 1)],
)
def test_a_step_that_raises_is_a_loss_unless_the_connection_was_lost(error, success):
    with job_of(GAMBLE, {"wins": 10, "error": error}) as job:
        figures = validated(job)[1]
    assert (figures["success"], figures["environment_errors"]) == (success, 6)
    assert figures["stop_broken"] == 1 - success


@pytest.mark.parametrize(("error", "success"), [("KeyError", 0.75), ("ConnectionError", 1)])
def test_a_server_tells_the_two_apart(error, success):
    config, few = {"wins": 3, "error": error}, {"episodes": 4}
    with servers.serving(GAMBLE) as url, job_of(GAMBLE, config, {"url": url}, val=few) as job:
        assert validated(job)[1]["success"] == success


@pytest.mark.parametrize("estimator", ["grpo", "bi_level_gae"])
def test_breaking_the_environment_is_learnt_as_a_loss_and_saves_no_cost(estimator):
    config = {"wins": 4, "error": "KeyError", "every": 2, "cost": 0.125}
    with job_of(GAMBLE, config, algorithm={"estimator": estimator, "group_size": 16}) as job:
        trajectory = validated(job)[0].trajectory
    totals, nothing = trajectory.rewards.total.sum(axis=1), trajectory.reply.values
    assert totals.tolist() == [1] * 4 + [-0.375] * 12
    assert trajectory.played.sum(axis=1).tolist() == [1] * 4 + [2, 3] * 6
    assert filter_factors(job.config, trajectory).all()
    targets = make_targets(job.config, job.dialogue, trajectory, Baselines(*[nothing] * 3))
    assert (targets.advantages[4::2][trajectory.advantage_mask[4::2]] < 0).all()


def test_where_steps_cost_a_reply_without_an_action_saves_nothing():
    def speaker(_):
        def speak(prompts, turn, is_summary):
            texts = {0: "<answer>0</answer>", 1: "hm"}
            return {index: demonstrated(job.dialogue, texts[index]) for index in prompts}

        return speak

    with job_of("gymnasium", {"id": "MountainCar-v0"}) as job:
        tasks, seeds = job.training_levels(tiny.seeds(2)), tiny.seeds(2)
        played, episodes, _ = job.player_of(speaker)(tasks, seeds)
    rewards = judge(job.config, job.dialogue, played, episodes=episodes).trajectory.rewards
    assert rewards.total.tolist() == [[-1, -1, -1]] * 2


def test_an_evaluation_counts_the_losses_and_keeps_the_traceback(tmp_path, capsys):
    escape = "\x1b[2J"
    config = config_file(tmp_path, wins=10, error="ValueError", message=escape, about=escape)
    command = "evaluate", *config, "val.episodes=16", "--backend", "solver"
    assert run(*command, "--out", tmp_path / "out") == 0
    summary = json.loads((tmp_path / "out" / "summary.json").read_text())
    assert (summary["success_rate"], summary["n_episodes"]) == (10 / 16, 16)
    last = episodes_in(tmp_path / "out" / "episodes.jsonl")[-1]
    assert (last["success"], last["stop"], len(last["turns"])) == (False, "broken", 2)
    assert 'toys.py", line' in last["traceback"]
    printed = capsys.readouterr().out
    assert "6 episodes are losses" in printed
    assert "\x1b" not in printed


def test_a_step_whose_levels_all_fail_takes_others(tmp_path, capsys):
    config = config_file(tmp_path, bad_resets=2, error="KeyError", every=4)
    few = "train.batch_size=2", "train.minibatch_size=2", "train.steps=6", "val.episodes=2"
    command = (
        "train",
        *config,
        *SMALL,
        *few,
        "host.max_failure_rate=1",
        "--run-dir",
        tmp_path / "run",
    )
    assert run(*command) == 0
    assert "other levels take their place" in capsys.readouterr().out
    assert [line["step"] for line in metrics(tmp_path / "run")] == list(range(7))
    log = (tmp_path / "run" / "environment_errors.log").read_text()
    assert (log.count("OSError: no such level"), log.count("KeyError: 'lost'")) == (1, 1)


def test_an_environment_that_cannot_start_shows_where(tmp_path, capsys):
    config = config_file(tmp_path, "tests.toys:Faulty")
    assert run("train", *config, *SMALL, "--run-dir", tmp_path / "run") == 2
    assert 'self.config["faults"]' in capsys.readouterr().err


@pytest.mark.parametrize("name", ["tests.toys:Rows", "tests.toys:RowsBySeed"])
def test_validation_plays_each_of_its_rows_once(name):
    with job_of(name, {}) as job:
        judged, _ = validated(job)
        [trained] = job.demonstrate(job.training_levels(tiny.seeds(1)), tiny.seeds(1)).episodes
    assert [each.views[0].text for each in judged.episodes] == [f"val {n}" for n in range(10)]
    assert trained.views[0].text.startswith("train")


def test_a_server_is_told_the_split():
    name = "tests.toys:Rows"
    with servers.serving(name) as url, job_of(name, {}, {"url": url}) as job:
        assert Validation(job).size == 10

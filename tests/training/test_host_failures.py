"""A failure never raises a score, never pays, and never leaves a run stuck."""

import json
import re
from contextlib import closing

import httpx
import pytest
import yaml

from tests import servers, tiny, toys
from tests.commands import contents, metrics, run
from tests.training.test_host_runs import SMALL, episodes_in
from vagen_jax.collectors.host import HostCollector
from vagen_jax.config.schema import Config
from vagen_jax.envs_host.base import make_obs
from vagen_jax.envs_host.settings import HostConfig
from vagen_jax.envs_host.workers.pool import Pool
from vagen_jax.rewards.judging import add_rewards
from vagen_jax.rollout.host.protocol import Task
from vagen_jax.rollout.host.scripted import demonstrated
from vagen_jax.rollout.record.batch import Baselines
from vagen_jax.rollout.trajectory import Stop
from vagen_jax.training.advantages import make_targets
from vagen_jax.training.cold_start.demonstrations import demonstrations
from vagen_jax.training.selection import filter_factors

GAMBLE = "tests.toys:Gamble"


def collector_of(name, config, host=(), **groups):
    keys = {"env": {"name": name, "config": config}, "mesh": {"data": 1}, "val": {"episodes": 16}}
    keys |= {"host": {"isolation": "thread", **dict(host)}, "train": {"batch_size": 16}}
    return closing(HostCollector.prepare(Config.parse(keys | groups), tiny.model()))


def validated(collector):
    validation = tiny.validation(collector)
    judged = validation.play(collector.scripted_player("solver"))
    return judged, validation.metrics(judged)


def config_file(tmp_path, name=GAMBLE, **config):
    (tmp_path / "own.yaml").write_text(yaml.safe_dump({"env": {"name": name, "config": config}}))
    return "--config", tmp_path / "own.yaml", "host.isolation=thread"


@pytest.mark.parametrize(
    ("error", "success"),
    [("KeyError", 10 / 16), ("BrokenPipeError", 10 / 16), ("ConnectionError", 1)],
)
def test_a_step_that_raises_is_a_loss_unless_the_connection_was_lost(error, success):
    with collector_of(GAMBLE, {"wins": 10, "error": error}) as collector:
        figures = validated(collector)[1]
    assert (figures["success"], figures["environment_errors"]) == (success, 6)
    assert figures["stop_broken"] == 1 - success


@pytest.mark.parametrize(("error", "success"), [("KeyError", 0.75), ("ConnectionError", 1)])
def test_a_server_tells_the_two_apart(error, success):
    config, few = {"wins": 3, "error": error}, {"episodes": 4}
    with (
        servers.serving(GAMBLE) as url,
        collector_of(GAMBLE, config, {"url": url}, val=few) as collector,
    ):
        assert validated(collector)[1]["success"] == success


@pytest.mark.parametrize("estimator", ["grpo", "bi_level_gae"])
def test_breaking_the_environment_is_learnt_as_a_loss_and_saves_no_cost(estimator):
    config = {"wins": 4, "error": "KeyError", "every": 2, "cost": 0.125}
    with collector_of(
        GAMBLE, config, algorithm={"estimator": estimator, "group_size": 16}
    ) as collector:
        trajectory = validated(collector)[0].trajectory
    totals, nothing = trajectory.rewards.total.sum(axis=1), trajectory.reply.values
    assert totals.tolist() == [1] * 4 + [-0.375] * 12
    assert trajectory.played.sum(axis=1).tolist() == [1] * 4 + [2, 3] * 6
    assert filter_factors(collector.config, trajectory).all()
    targets = make_targets(
        collector.config, collector.dialogue, trajectory, Baselines(*[nothing] * 3)
    )
    assert (targets.advantages[4::2][trajectory.advantage_mask[4::2]] < 0).all()


@pytest.mark.parametrize("first", ["<answer>0</answer>", "hm"])
def test_where_steps_cost_a_reply_without_an_action_saves_nothing(first):
    def agent(_):
        def generate(prompts, turn, is_summary):
            texts = {0: first, 1: "hm"}
            return {index: demonstrated(collector.dialogue, texts[index]) for index in prompts}

        return generate

    with collector_of("gymnasium", {"id": "MountainCar-v0"}) as collector:
        tasks, seeds = collector.training_levels(tiny.seeds(2)), tiny.seeds(2)
        played = collector.player_of(agent)(tasks, seeds)
    rewards = add_rewards(collector.config, played).trajectory.rewards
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


@pytest.mark.full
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


@pytest.mark.full
def test_failures_in_groups_that_dynamic_sampling_drops_are_told(tmp_path, capsys):
    config = config_file(tmp_path, "tests.toys:Lottery", file=str(tmp_path / "raised"))
    keys = "algorithm.estimator=grpo", "algorithm.group_size=2", "filter.dynamic_sampling=true"
    keys += "host.max_failure_rate=1", "val.episodes=2"
    assert run("train", *config, *SMALL, *keys, "--run-dir", tmp_path / "run") == 0
    dropped = [line for line in metrics(tmp_path / "run")[1:] if line["train/tries"] > 1]
    assert dropped
    printed = capsys.readouterr().out
    for line in dropped:
        assert f"of {8 * line['train/tries']:.0f} environments failed" in printed
    log = (tmp_path / "run" / "environment_errors.log").read_text()
    assert set(re.findall(r"KeyError: (\d+)", log)) == {*(tmp_path / "raised").read_text().split()}


def test_an_environment_that_cannot_start_shows_where(tmp_path, capsys):
    config = config_file(tmp_path, "tests.toys:Faulty")
    assert run("train", *config, *SMALL, "--run-dir", tmp_path / "run") == 2
    assert 'self.config["faults"]' in capsys.readouterr().err


@pytest.mark.parametrize("name", ["tests.toys:Rows", "tests.toys:RowsBySeed"])
def test_validation_plays_each_of_its_rows_once(name):
    with collector_of(name, {}) as collector:
        judged, _ = validated(collector)
        seeds = tiny.seeds(1)
        [trained] = collector.demonstrate(collector.training_levels(seeds), seeds).histories
    assert [each.views[0].text for each in judged.histories] == [f"val {n}" for n in range(10)]
    assert trained.views[0].text.startswith("train")


def test_a_server_is_told_the_split():
    name = "tests.toys:Rows"
    with servers.serving(name) as url, collector_of(name, {}, {"url": url}) as collector:
        assert tiny.validation(collector).size == 10


def test_a_served_benchmark_task_keeps_its_splits_apart():
    tasks = [Task("webshop", {}, 3, split=split) for split in ("train", "val")]
    with closing(Pool(HostConfig())) as pool:
        told = pool.reset([*tasks, Task("webshop", {"split": "val"}, 3)])
    assert told[0].system != told[1].system == told[2].system


class Wrapped(toys.Scripted):
    async def step(self, action_str):
        try:
            raise ConnectionRefusedError
        except OSError as error:
            raise httpx.ConnectError("refused") from error


class Trophy(toys.Scripted):
    async def step(self, action_str):
        info = {"success": True, "metrics": {"turn_metrics": {"action_is_effective": 2}}}
        return make_obs("Won: <image>", [toys.picture(0)]), 1.0, True, info


def test_a_lost_connection_is_known_inside_a_librarys_error():
    with closing(Pool(HostConfig(isolation="thread"))) as pool:
        pool.reset([Task(f"{__name__}:Wrapped", {}, 0)])
        assert pool.step({0: ""})[0].is_outage


def test_a_win_stands_though_it_shows_the_first_picture_and_counts_its_effects():
    with collector_of(f"{__name__}:Trophy", {}) as collector:
        assert validated(collector)[1]["success"] == 1


def test_the_cold_start_does_not_imitate_what_broke_the_environment():
    config, lenient = {"error": "KeyError", "every": 2}, {"max_failure_rate": 1}
    with collector_of(GAMBLE, config, lenient, cold_start={"batch_size": 1}) as collector:
        demos = demonstrations(collector.config, collector, 0)
    is_taught = demos.loss_mask.any(axis=(1, 2))
    assert 0 < is_taught.sum() < len(is_taught)
    assert (is_taught == (demos.stop != Stop.BROKEN)).all()


@pytest.mark.parametrize("journal", ['{"mine": 1}', ""])
def test_a_users_progress_file_does_not_pass_for_an_evaluations(journal, tmp_path):
    (tmp_path / "progress.jsonl").write_text(journal)
    (tmp_path / "summary.json").write_text("mine")
    before = contents(tmp_path)
    assert run("evaluate", "--config", "sokoban", "--backend", "solver", "--out", tmp_path) == 2
    assert contents(tmp_path) == before

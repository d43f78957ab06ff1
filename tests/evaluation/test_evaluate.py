import json

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from scipy.stats import binomtest

from tests import pretrained, tiny
from tests.commands import contents, run
from vagen_jax.collectors.device import DeviceCollector
from vagen_jax.config.resolve import resolve
from vagen_jax.evaluation.intervals import paired_gain, success_figures, wilson_interval
from vagen_jax.evaluation.journal import Journal
from vagen_jax.evaluation.metrics import episode_metrics
from vagen_jax.evaluation.validation import Validation

pytestmark = pytest.mark.slow


def evaluate(out, *arguments):
    assert run("evaluate", "--out", out, "val.episodes=100", *arguments) == 0
    return json.loads((out / "summary.json").read_text())


def test_the_solver_wins_harder_levels_through_the_real_parser(tmp_path):
    summary = evaluate(
        tmp_path, "--config", "sokoban", "--backend", "solver", "env.min_solution_steps=[6,9]"
    )
    assert (summary["success_rate"], summary["n_episodes"]) == (1, 100)
    assert summary["by_solution_length"].keys() == {"6", "7", "8", "9"}
    assert summary["metrics"]["format_rate"] == summary["metrics"]["transition_modeling_f1"] == 1


def test_a_random_player_mostly_loses_and_its_results_are_not_overwritten(tmp_path, capsys):
    arguments = (
        "--config",
        "frozenlake",
        "--backend",
        "random",
        "rollout.max_turns=1",
        "env.max_actions_per_step=5",
    )
    summary = evaluate(tmp_path, *arguments)
    low, high = summary["success_interval"]
    assert 0 < low < summary["success_rate"] < high < 0.5
    assert "95% interval" in capsys.readouterr().out
    assert "need more than the 5 moves" in summary["warnings"][0]

    before = contents(tmp_path)
    assert run("evaluate", "--out", tmp_path, *arguments) == 2
    assert contents(tmp_path) == before


@pytest.mark.parametrize(("wins", "episodes"), [(0, 10), (10, 10), (1, 1), (218, 256)])
def test_the_interval_matches_scipy(wins, episodes):
    expected = binomtest(wins, episodes).proportion_ci(method="wilson")
    assert wilson_interval(wins, episodes) == pytest.approx(tuple(expected), abs=1e-6)


@pytest.mark.parametrize("shares", [(0.5, 0.1, 0.05, 0.35), (0.2, 0.25, 0.25, 0.3)])
def test_the_paired_interval_covers_the_true_gain_95_times_in_100(shares):
    """`shares` are those of levels lost both times, won only after, only before, and both times."""
    outcomes = np.random.default_rng(0).choice(4, (2000, 128), p=shares)
    _, low, high = np.array([paired_gain(row >= 2, row % 2 == 1) for row in outcomes]).T
    truth = shares[1] - shares[2]
    assert ((low <= truth) & (truth <= high)).mean() == pytest.approx(0.95, abs=0.015)


@pytest.mark.parametrize("concentration", [0.05, 1.0, 100.0])
def test_the_interval_covers_the_rate_however_alike_a_levels_repeats_are(concentration):
    generator, levels = np.random.default_rng(0), np.arange(400) % 50
    chances = generator.beta(0.6 * concentration, 0.4 * concentration, (1500, 50))
    won = (generator.random((1500, 400)) < chances[:, levels]).astype(float)
    low, high = np.array([success_figures(row, levels)["success_interval"] for row in won]).T
    assert 0.935 < ((low <= 0.6) & (high >= 0.6)).mean() < 0.975


RANDOM = "--config", "sokoban", "--backend", "random", "val.episodes=24", "--repeats", 2


def test_an_interrupted_evaluation_ends_as_an_unbroken_one(tmp_path, monkeypatch):
    whole = evaluate(tmp_path / "whole", *RANDOM, "train.batch_size=8")
    assert (whole["n_episodes"], whole["n_levels"]) == (48, 24)
    lines = (tmp_path / "whole/episodes.jsonl").read_text().splitlines()
    first, again = (json.loads(lines[number])["turns"] for number in (0, 24))
    assert first[0]["board"] == again[0]["board"]
    assert [turn["actions"] for turn in first] != [turn["actions"] for turn in again]

    waves, play = [], Validation.play

    def interrupted(validation, player, repeat, chosen):
        waves.append((repeat, chosen[0]))
        if len(waves) == 3:
            raise KeyboardInterrupt
        return play(validation, player, repeat, chosen)

    monkeypatch.setattr(Validation, "play", interrupted)
    assert run("evaluate", "--out", tmp_path / "broken", *RANDOM, "train.batch_size=8") == 130
    assert evaluate(tmp_path / "broken", *RANDOM, "train.batch_size=8") == whole
    assert waves == [(0, 0), (0, 8), (0, 16), (0, 16), (1, 0), (1, 8), (1, 16)]
    assert (tmp_path / "broken/episodes.jsonl").read_text().splitlines() == lines


def test_figures_that_are_added_up_by_episode_equal_those_of_one_batch(tmp_path):
    summary = evaluate(tmp_path, *RANDOM[:5], "train.batch_size=8")
    collector = DeviceCollector.prepare(
        resolve("sokoban", overrides=["val.episodes=24", "train.batch_size=8"])[0]
    )
    expected = episode_metrics(tiny.validation(collector).play(collector.scripted_player("random")))
    assert summary["metrics"] == pytest.approx(expected)
    assert 0 < expected["invalid_action_rate"] < 1


@pytest.mark.full
def test_weights_that_changed_under_the_same_name_are_another_player(tmp_path, monkeypatch, capsys):
    def stop(journal):
        raise KeyboardInterrupt

    folder = pretrained.copy("qwen3", tmp_path / "model")
    keys = pretrained.keys("qwen3", "rollout.max_turns=1")[1:]
    command = (
        "evaluate",
        "--config",
        "frozenlake",
        "--model",
        folder,
        "--out",
        tmp_path / "out",
        *keys,
    )
    monkeypatch.setattr(Journal, "remove", stop)
    assert run(*command) == 130
    tensors = load_file(folder / "model.safetensors")
    tensors["model.norm.weight"][-1] += 1e-3
    save_file(tensors, folder / "model.safetensors")
    assert run(*command) == 2
    assert "its checksum is" in capsys.readouterr().err


@pytest.mark.full
def test_the_random_player_makes_the_same_moves_under_the_host_driver(tmp_path):
    on_device = evaluate(tmp_path / "device", *RANDOM)["metrics"]
    on_host = evaluate(tmp_path / "host", *RANDOM, "host.enabled=true")["metrics"]
    for name in ("success", "turns", "reward", "transition_modeling_f1"):
        assert on_host[name] == pytest.approx(on_device[name])


def test_the_random_player_picks_among_an_environments_own_actions(tmp_path):
    keys = "--config", "webshop_envrl", "--backend", "random", "rollout.max_turns=3"
    figures = evaluate(tmp_path, *keys, "val.episodes=4")["metrics"]
    assert figures["format_rate"] == 1
    assert figures["invalid_action_rate"] < 0.5

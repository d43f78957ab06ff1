import json

import numpy as np
import pytest
from scipy.stats import binomtest

from tests.commands import contents, run
from vagen_jax.evaluation.metrics import paired_gain, wilson_interval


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

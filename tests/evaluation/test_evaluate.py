import json

import pytest
from scipy.stats import binomtest

from tests.commands import contents, run
from vagen_jax.evaluation.metrics import wilson_interval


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

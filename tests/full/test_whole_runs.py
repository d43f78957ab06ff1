"""The shipped recipes learn what the manual says, and the controls do not."""

import pytest

from tests.commands import metrics, run_plainly, script

pytestmark = pytest.mark.full


def first_and_last(folder, recipe, *overrides):
    run_plainly(script("train", "--config", recipe, "--run-dir", folder, *overrides))
    lines = metrics(folder)
    assert max(line["train/logprob_gap"] for line in lines) < 1e-4
    assert lines[0]["val/format_rate"] >= 0.95
    return lines[0]["val/success"], lines[-1]["val/success"]


@pytest.mark.parametrize("seed", range(3))
def test_sokoban(tmp_path, seed):
    before, after = first_and_last(tmp_path, "sokoban", f"seed={seed}")
    assert after >= max(0.85, before + 0.25)


@pytest.mark.parametrize("control", ["shuffle_rewards", "blank_frames"])
def test_sokoban_controls(tmp_path, control):
    before, after = first_and_last(tmp_path, "sokoban", f"control.{control}=true")
    assert after < before + 0.15


def test_frozenlake(tmp_path):
    before, after = first_and_last(tmp_path, "frozenlake")
    assert after >= before + 0.15

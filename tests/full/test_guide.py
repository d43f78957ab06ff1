"""The manual's own environments learn, from the files and the command that it gives."""

import re

import pytest

from tests.commands import ROOT, metrics, run_plainly, script

pytestmark = pytest.mark.full


def first_block(kind, page):
    return re.search(rf"```{kind}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)[1]


@pytest.mark.parametrize(
    ("page", "module"), [("custom-environments.md", "my_envs"), ("jax-environments.md", "catch")]
)
def test_it_learns(page, module, tmp_path):
    (tmp_path / f"{module}.py").write_text(first_block("python", page))
    (tmp_path / "own.yaml").write_text(first_block("yaml", page))
    run_plainly(script("train", "--config", "own.yaml", "--run-dir", "run"), cwd=tmp_path)
    first, *_, last = lines = metrics(tmp_path / "run")
    assert max(line["train/logprob_gap"] for line in lines) < 1e-4
    assert last["val/gain_low"] > 0, (first["val/success"], last["val/success"])


def test_nano_learns_an_outside_environment_from_pixels(tmp_path):
    def returns(name, *keys):
        run_plainly(script("train", "--config", "xminigrid", "--run-dir", tmp_path / name, *keys))
        return metrics(tmp_path / name)[-1]["val/reward"]

    assert returns("real") > returns("blank", "control.blank_frames=true") + 0.1

"""The manual's own environments learn, from the files and the command that it gives."""

import re

import pytest

from tests.commands import ROOT, metrics, run_plainly, script

pytestmark = pytest.mark.full

PAGE = (ROOT / "docs" / "custom-environments.md").read_text()
CODE, CONFIGS = (
    re.findall(rf"```{kind}\n(.*?)```", PAGE, re.DOTALL) for kind in ("python", "yaml")
)


@pytest.mark.parametrize("example", range(2), ids=["host", "JAX"])
def test_it_learns(example, tmp_path):
    definitions = re.split(r"\n\n\n(?:async def play|env, key)", CODE[example])[0]
    (tmp_path / "my_envs.py").write_text(definitions)
    (tmp_path / "own.yaml").write_text(CONFIGS[example])
    run_plainly(script("train", "--config", "own.yaml", "--run-dir", "run"), cwd=tmp_path)
    first, *_, last = lines = metrics(tmp_path / "run")
    assert max(line["train/logprob_gap"] for line in lines) < 1e-4
    assert last["val/gain_low"] > 0, (first["val/success"], last["val/success"])

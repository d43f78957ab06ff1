"""The README's Python, the API page, the examples and the tutorial run as they are written."""

import re
import runpy
import sys
from pathlib import Path

import nbclient
import nbformat
import pytest

import vagen_jax
from tests.commands import ROOT
from vagen_jax import load_config

pytestmark = pytest.mark.slow

SMALL = [
    *("model.layers=1", "model.vision_layers=1", "mesh.data=1", "rollout.constrained=true"),
    *("cold_start.steps=0", "rollout.max_turns=1", "train.steps=2", "train.batch_size=8"),
    *("train.minibatch_size=8", "train.length_buckets=1", "train.optimiser=adamw"),
    "val.episodes=8",
]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", ["README.md", "docs/api.md"])
def test_a_pages_first_example_trains_and_exports(page, monkeypatch):
    def small(source, *overrides, preset="auto"):
        return load_config(source, *overrides, *SMALL, preset=preset)

    monkeypatch.setattr(vagen_jax, "load_config", small, raising=False)
    exec(re.search(r"```py(?:thon)?\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)[1], {})
    assert Path("runs/first/checkpoints/2").is_dir()
    assert Path("models/first/model.safetensors").is_file()


@pytest.mark.parametrize(
    ("name", "keys", "printed"),
    [
        ("train_and_export", SMALL, "the export says: '"),
        ("custom_reward", SMALL, r"step 2: brevity pays -0\.0[12]"),
        ("custom_estimator", SMALL, r"success: 0\."),
        pytest.param("custom_loss", SMALL, r"step 2: validation", marks=pytest.mark.full),
        pytest.param("custom_environment", [], r"success: 1\.0", marks=pytest.mark.full),
    ],
)
def test_an_example_runs(name, keys, printed, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [name, *keys])
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")
    assert re.search(printed, capsys.readouterr().out)


def test_the_tutorial_runs_and_shows_an_episode(monkeypatch):
    notebook = nbformat.read(ROOT / "docs/tutorial.ipynb", as_version=4)
    [overrides] = (cell for cell in notebook.cells if cell.id == "overrides")
    overrides.source = f"overrides = {SMALL}"
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    client = nbclient.NotebookClient(notebook, kernel_name="python3")
    client.create_kernel_manager().transport = "ipc"  # It then listens on no port.
    client.execute()
    shown = [out.get("data", {}) for cell in notebook.cells for out in cell.get("outputs", ())]
    assert any("<img" in each.get("text/html", "") for each in shown)
    assert "'step': 1" in "".join(each.get("text/plain", "") for each in shown)

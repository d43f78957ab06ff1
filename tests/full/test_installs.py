"""A wheel, and an install from a git URL, train from outside the checkout."""

import sys

import pytest

from tests.commands import ROOT, SMALL_RUN, metrics, run_plainly

pytestmark = pytest.mark.full


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_fresh_install_trains(tmp_path, source):
    requirement = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run_plainly(
            [sys.executable, "-m", "build", "--outdir", tmp_path / "dist", ROOT], cwd=tmp_path
        )
        (requirement,) = tmp_path.glob("dist/*.whl")
    run_plainly([sys.executable, "-m", "venv", tmp_path / "venv"])
    programs = tmp_path / "venv/bin"
    run_plainly([programs / "pip", "install", "--quiet", requirement])

    installed = run_plainly([programs / "pip", "freeze"]).lower()
    assert not any(name in installed for name in ("torch==", "nvidia", "cuda"))
    (packages,) = tmp_path.glob("venv/lib/*/site-packages")
    assert not any(
        (packages / name).exists() for name in ("models", "rollout", "envs_jax", "configs")
    )

    both_streams = "sh", "-c", 'env -u TRANSFORMERS_NO_ADVISORY_WARNINGS "$@" 2>&1', "-"
    printed = run_plainly(
        [*both_streams, programs / "vagen-jax", "train", *SMALL_RUN], cwd=tmp_path
    )
    assert "PyTorch" not in printed
    (folder,) = tmp_path.glob("runs/frozenlake-*")
    assert "val/success" in metrics(folder)[4]

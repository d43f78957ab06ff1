"""Comparing runs of one's own, and sweeps."""

import json

import numpy as np
import pytest
import yaml
from PIL import Image

from tests import tiny
from tests.commands import SMALL_RUN, contents, metrics, run
from vagen_jax.evaluation.comparison.sweep import choices


def written(folder, wins, *keys):
    """A run that validates on ten levels, wins none at step 0, and `wins` at step 5."""
    (folder / "episodes").mkdir(parents=True)
    (folder / "config.yaml").write_text(yaml.dump(tiny.config(*keys).model_dump(mode="json")))
    with (folder / "metrics.jsonl").open("w") as log:
        for step, won in (0, 0), (5, wins):
            print(json.dumps({"version": 1, "step": step, "val/success": won / 10}), file=log)
            lines = (json.dumps({"version": 1, "success": n < won, "turns": []}) for n in range(10))
            (folder / f"episodes/val_{step:06d}.jsonl").write_text("\n".join(lines) + "\n")
    return folder


def four_runs(folder):
    return [
        written(folder / f"{clip}-{seed}", wins, f"seed={seed}", f"algorithm.clip={clip}")
        for clip, seed, wins in [(0.2, 0, 2), (0.3, 1, 9), (0.2, 1, 4), (0.3, 0, 7)]
    ]


def test_runs_are_grouped_named_and_paired_by_seed(tmp_path, capsys):
    other = written(tmp_path / "other", 1, "val.episodes=10", "seed=5")
    assert run("compare", *four_runs(tmp_path), other, "--out", tmp_path / "out") == 0
    results = json.loads((tmp_path / "out/comparison.json").read_text())["methods"]
    named = [f"algorithm.clip={c} val.episodes={n}" for c, n in [(0.2, 256), (0.3, 256), (0.2, 10)]]
    assert list(results) == named
    np.testing.assert_allclose([each["success"][0] for each in results.values()], [0.3, 0.8, 0.1])
    first, paired, unpaired = (each["over_full"] for each in results.values())
    assert (first, paired[0], unpaired) == (None, 0.5, None)
    assert f"| {named[1]} | 0.00 | 0.80 (" in capsys.readouterr().out
    assert Image.open(tmp_path / "out/comparison.png").format == "PNG"


def test_among_many_switches_each_group_is_named_by_its_own(tmp_path):
    keys = "algorithm.clip=0.3", "train.epochs=2", "train.staleness=1", "algorithm.gamma=0.5"
    runs = [
        written(tmp_path / "usual", 1),
        *(written(tmp_path / key[-5:].replace("=", ""), 2, key) for key in keys),
    ]
    assert run("compare", *runs, "--out", tmp_path / "out") == 0
    assert list(json.loads((tmp_path / "out/comparison.json").read_text())["methods"]) == [
        "Baseline",
        *keys,
    ]


def test_bad_folders_are_refused(tmp_path, capsys):
    twins = written(tmp_path / "a", 1), written(tmp_path / "b", 2)
    for given, cause in [
        (twins, "the same seed"),
        ([tmp_path / "absent"], "no run's folder"),
        ([twins[0], "seed=1"], "either runs or keys"),
    ]:
        assert run("compare", *given, "--out", tmp_path / "out") == 2
        assert cause in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_runs_that_began_from_unlike_runs_are_not_averaged(tmp_path):
    runs = []
    for seed, steps in enumerate((10, 10, 20)):
        start = written(tmp_path / f"start-{seed}", 0, f"seed={seed}", f"cold_start.steps={steps}")
        runs.append(
            written(tmp_path / f"run-{seed}", 4 * seed, f"seed={seed}", f"cold_start.run={start}")
        )
    assert run("compare", *runs, "--out", tmp_path / "out") == 0
    results = json.loads((tmp_path / "out/comparison.json").read_text())["methods"]
    assert [each["success"][0] for each in results.values()] == pytest.approx([0.2, 0.8])


@pytest.mark.parametrize(
    ("keys", "cause"),
    [("train.steps=2,4", "cannot list train.steps"), ("seed=0,1 hub.repo=me/a", "overwrite")],
)
def test_a_sweep_that_would_go_wrong_is_refused_before_it_trains(keys, cause, tmp_path, capsys):
    assert run("compare", "--out", tmp_path, *SMALL_RUN, *keys.split()) == 2
    assert cause in capsys.readouterr().err
    assert not contents(tmp_path)


@pytest.mark.parametrize(
    "whole", ["a=[1,2]", "a={b: 1, c: 2}", "a=,", "a='x,y'", "a=Go, now", "a=1"]
)
def test_only_a_bare_list_is_swept(whole):
    assert (choices(whole), choices("a=1,2e-3,1")) == ([whole], ["a=1", "a=2e-3"])


@pytest.mark.full
def test_a_sweep_shares_its_cold_starts_and_resumes(tmp_path, capsys):
    keys = *SMALL_RUN, "train.steps=1", "cold_start.steps=2", "cold_start.optimiser=adamw"
    command = "compare", "--out", tmp_path, *keys, "seed=0,1", "algorithm.loss=ppo,cispo"
    assert run(*command) == 0
    assert "| algorithm.loss=cispo algorithm.clip_high=4.0 |" in capsys.readouterr().out
    assert len(list(tmp_path.glob("cold-start-*"))) == 2
    entropies = [metrics(each)[0]["train/entropy"] for each in sorted(tmp_path.glob("seed-*"))]
    assert entropies[0] == entropies[1] != entropies[2] == entropies[3]
    before = contents(tmp_path)
    assert run(*command) == 0
    assert contents(tmp_path) == before


@pytest.mark.full
def test_a_shared_cold_start_outlives_the_teacher_of_its_first_sweep(tmp_path):
    first, second, out = (tmp_path / name for name in ("first", "second", "out"))
    assert run("train", "--run-dir", first, *SMALL_RUN, "train.steps=0") == 0
    keys = *SMALL_RUN, "train.steps=1", "cold_start.steps=2", "cold_start.optimiser=adamw"
    keys += "algorithm.kl_coef=0", "model.quantize=int8", "distill.coef=1,2"
    assert run("compare", "--out", out, *keys, f"distill.teacher={first}") == 0
    first.rename(second)
    assert run("compare", "--out", out, *keys, f"distill.teacher={second}") == 0
    assert len(list(out.glob("cold-start-*"))) == 1

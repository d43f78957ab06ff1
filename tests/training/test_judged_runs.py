"""Whole runs whose judge is a model."""

import itertools
import json
import shutil
import threading

import pytest

from tests import pretrained
from tests.commands import SMALL_RUN, contents, metrics, run
from tests.fakes.fake_openai import STALL, completion, error
from vagen_jax.training import step

RUN = [
    *SMALL_RUN,
    *("env.prompt_format=wm", "rollout.max_turns=1", "rollout.max_reply_tokens=20"),
    *("train.steps=3", "train.save_every=100", "val.every=100", "val.episodes=8"),
    *("judge.log=true", "judge.cache_size=0", "judge.audit_samples=0"),
]
READING = completion("target below right\nend")
KEY = "sk-a-secret-of-the-test"


def train(folder, api, *overrides):
    judge = "judge.kind=api", "judge.model=m", f"judge.base_url={api.url}", "judge.retries=0"
    return run("train", "--run-dir", folder, *RUN, *judge, *overrides)


def lines(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


@pytest.mark.full
def test_a_step_ends_despite_its_server_and_nothing_is_scored_as_wrong(api, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    mishaps = [STALL, error(429, KEY), error(500), completion(f"Nonsense, {KEY}")]
    responses = itertools.cycle([*mishaps, *[READING] * 4])
    api.respond = lambda _: next(responses)
    patient = "judge.deadline=2", "judge.timeout=1e6", "judge.max_failure_rate=1", "train.steps=1"
    assert train(tmp_path, api, *patient) == 0

    judgements, figures = lines(tmp_path / "judgements/train_000001.jsonl"), metrics(tmp_path)[1]
    failed = [line for line in judgements if line["failure"]]
    assert len({line["failure"] for line in failed}) == len(mishaps)
    assert "no answer by judge.deadline" in {line["failure"] for line in failed}
    assert {line["score"] for line in failed} == {None}
    assert figures["train/judge_failures"] == len(failed)
    scored = [j["score"] for j in judgements if j["section"] == "observation" and not j["failure"]]
    assert figures["train/state_estimation_score"] == pytest.approx(sum(scored) / len(scored))
    assert not any(KEY.encode() in content for content in contents(tmp_path).values())


@pytest.mark.full
def test_a_run_stops_with_a_checkpoint_when_its_judge_fails_and_resumes_unharmed(
    api, tmp_path, capsys
):
    unbroken, broken = tmp_path / "unbroken", tmp_path / "broken"
    api.respond = lambda _: READING
    assert train(unbroken, api) == 0

    is_down = (broken / "judgements/train_000001.jsonl").exists
    api.respond = lambda _: error(500) if is_down() else READING
    assert train(broken, api) == 1
    assert (
        "at step 2 the judge failed on 16 of 16 descriptions (16 x HTTP 500: no)"
        in capsys.readouterr().err
    )
    assert (broken / "checkpoints/1").is_dir()

    api.respond = lambda _: READING
    assert train(broken, api, "judge.retries=1") == 0
    for ours, expected in zip(metrics(broken), metrics(unbroken), strict=True):
        assert all(ours[key] == expected[key] for key in expected if not key.startswith("time/"))

    asked = len(api.requests)
    assert run("evaluate", "--run-dir", broken, "--out", tmp_path / "scores") == 0
    assert len(api.requests) == asked


@pytest.mark.full
def test_the_judge_works_while_the_policy_computes_its_baselines(api, tmp_path, monkeypatch):
    asked, computed, measure = threading.Event(), threading.Event(), step.measure_baselines

    def respond(_):
        asked.set()
        return READING if computed.wait(60) else error(500)

    def measure_once_asked(*arguments):
        assert asked.wait(60)
        baselines = measure(*arguments)
        computed.set()
        return baselines

    api.respond = respond
    monkeypatch.setattr(step, "measure_baselines", measure_once_asked)
    assert train(tmp_path, api, "train.steps=0") == 0
    assert metrics(tmp_path)[0]["train/judge_failures"] == 0


@pytest.mark.parametrize(
    ("devices", "said"),
    [
        (2, "on devices of its own (6, 7)"),
        pytest.param(0, "sharing the policy's devices", marks=pytest.mark.full),
    ],
)
@pytest.mark.full
def test_a_run_says_where_its_mesh_judge_is_and_warns_if_it_guesses(
    devices, said, tmp_path, capsys
):
    model, tmp_path = pretrained.copy("qwen3", tmp_path / "judge"), tmp_path / "run"
    judge = "judge.kind=mesh", f"judge.model={model}", "judge.batch_size=2"
    keys = *judge, f"judge.devices={devices}", "judge.audit_samples=8", "train.steps=1"
    assert run("train", "--run-dir", tmp_path, *RUN, *keys) == 0
    printed = capsys.readouterr().out
    assert said in printed
    assert "warning: the judge is near chance" in printed
    assert [line["train/judge_failures"] for line in metrics(tmp_path)] == [0, 0]
    assert lines(tmp_path / "judgements/val_000001.jsonl")[0]["answer"].endswith("end")

    shutil.copytree(pretrained.folder("qwen2"), model, dirs_exist_ok=True)
    assert run("train", "--run-dir", tmp_path, *RUN, *keys) == 2
    assert "no longer has the weights" in capsys.readouterr().err

"""Run folders at gs:// paths, through the real clients, on a stand-in server."""

import json
import os
import subprocess

import pytest

from tests.commands import SMALL_RUN, finish, metrics, run, script, wait_until
from tests.fakes import fake_gcs

pytestmark = pytest.mark.full

URL = "gs://bucket/runs/first"
RUN = [*SMALL_RUN, "mesh.data=2", "train.keep_checkpoints=2"]


@pytest.fixture
def storage():
    with fake_gcs.serving() as server:
        yield server


def start(storage, *command):
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen(script(*command), env=os.environ | storage.environment, **output)


def test_two_hosts_start_a_run_that_one_resumes_and_exports(storage, tmp_path):
    train = "train", "--run-dir", URL, *RUN
    finish(start(storage, "launch", "--local", 2, "--", *train, "train.steps=2"))
    assert "resuming after step 2" in finish(start(storage, *train))
    steps = {name.split("/")[3] for name in storage.objects if "/checkpoints/" in name}
    assert {"2", "4"} <= steps
    assert "0" not in steps

    assert run("train", "--run-dir", tmp_path / "local", *RUN) == 0
    lines = storage.objects["runs/first/metrics.jsonl"][1].splitlines()
    for ours, expected in zip(map(json.loads, lines), metrics(tmp_path / "local"), strict=True):
        assert ours["train/loss"] == pytest.approx(expected["train/loss"], abs=1e-5)
    assert "step 4" in finish(start(storage, "export", "--run-dir", URL, "--out", tmp_path / "out"))


def test_a_run_stops_when_another_takes_its_folder(storage):
    process = start(storage, "train", "--run-dir", URL, *RUN, "train.steps=1000")
    wait_until(lambda: "runs/first/metrics.jsonl" in storage.objects, process)
    storage.objects["runs/first/writer.txt"] = 10**6, b"another"
    assert "has taken over" in finish(process, 1)

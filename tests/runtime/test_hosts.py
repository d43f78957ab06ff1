"""Real processes on loopback, against one process with as many devices."""

import json
import os
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests import pretrained, toys
from tests.commands import SMALL_RUN, finish, metrics, run, saved, script, untimed, wait_until

RUN = [
    *SMALL_RUN,
    *("env.prompt_format=wm", "rollout.max_reply_tokens=20", "env.p=0.4", "judge.log=true"),
    *(
        "mesh.data=2",
        "mesh.fsdp=2",
        "train.batch_size=4",
        "env.max_steps=3",
        "train.steps=6",
        "val.episodes=6",
    ),
    *("train.learning_rate=1e-5", "train.save_every=1", "train.keep_checkpoints=10", "val.every=6"),
]


def launch(folder, *overrides, devices=2, base=RUN):
    options = "--local", 2, "--devices", devices, "--patience", 20
    command = script("launch", *options, "--", "train", "--run-dir", folder, *base, *overrides)
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def hosts_of(launcher):
    children = Path(f"/proc/{launcher.pid}/task/{launcher.pid}/children")
    return list(map(int, children.read_text().split()))


def judgements(folder):
    files = sorted(folder.glob("judgements/*"))
    return [[json.loads(line) | {"logprob": None} for line in file.open()] for file in files]


def assert_alike(folder, expected):
    assert judgements(folder) == judgements(expected)
    for ours, theirs in zip(untimed(folder), untimed(expected), strict=True):
        assert ours == pytest.approx(theirs, abs=1e-5, rel=1e-4)
    # Adam's moments are running means of the gradients and of their squares.
    moments = saved(folder, "optimiser")
    for name, wanted in saved(expected, "optimiser").items():
        np.testing.assert_allclose(moments[name], wanted, atol=1e-3 * abs(wanted).max() + 1e-9)


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    assert run("train", "--run-dir", folder, *RUN) == 0
    return folder


def listening_addresses(pid):
    links = (os.readlink(link) for link in Path(f"/proc/{pid}/fd").iterdir() if link.exists())
    sockets = {link[8:-1] for link in links if link.startswith("socket:")}
    tables = [Path(f"/proc/{pid}/net/{name}") for name in ("tcp", "tcp6")]
    rows = [line.split() for table in tables if table.exists() for line in table.open()]
    return {row[1].partition(":")[0][-8:] for row in rows if row[3] == "0A" and row[9] in sockets}


@pytest.mark.full
def test_two_hosts_match_one_and_stop_together_and_one_resumes_their_run(alone, tmp_path):
    def ends_at_once(step, episodes):
        return all(line["turn"] == 0 for line in step if line["episode"] in episodes)

    assert any(
        ends_at_once(step, (0, 1)) != ends_at_once(step, (2, 3)) for step in judgements(alone)[:6]
    )
    launcher = launch(tmp_path, "train.steps=1000")
    wait_until((tmp_path / "checkpoints/5").exists, launcher)
    first, second = hosts_of(launcher)
    assert listening_addresses(first) | listening_addresses(second) == {"0100007F"}
    os.kill(second, signal.SIGTERM)
    printed = finish(launcher, 128 + signal.SIGTERM)
    assert printed.count("on 2 hosts") == printed.count("step 0: validation") == 1
    last = metrics(tmp_path)[-1]["step"]
    assert printed.count(f"stopped: step {last} is saved") == 2

    steps = [f"train.steps={last + 2}"]
    for folder in (tmp_path, alone):
        assert run("train", "--run-dir", folder, *RUN, *steps) == 0
    assert_alike(tmp_path, alone)


@pytest.mark.full
@pytest.mark.parametrize(("host", "number"), [(0, "SIGKILL"), (1, "SIGKILL"), (1, "SIGSTOP")])
def test_when_a_host_dies_the_other_exits_with_a_message_and_both_resume(host, number, tmp_path):
    launcher = launch(tmp_path, "train.steps=1000", "train.save_every=3")
    wait_until((tmp_path / "checkpoints/3").exists, launcher)
    os.kill(hosts_of(launcher)[host], getattr(signal, number))
    printed, _ = launcher.communicate()
    assert launcher.returncode
    messages = "lost contact with another host", "stopped sending heartbeats", "preempted/died"
    assert any(message in printed for message in messages)
    steps = f"train.steps={metrics(tmp_path)[-1]['step'] + 2}"
    assert "resuming after step" in finish(launch(tmp_path, steps))


@pytest.mark.full
def test_each_host_has_a_judge_and_every_model_is_sharded_across_hosts(hub, tmp_path):
    judge = "judge.kind=mesh", f"judge.model={pretrained.folder('qwen3')}", "judge.devices=2"
    models = "model.critic=separate", "model.freeze_tower=true", "train.recompute_logprobs=true"
    keys = *judge, *models, "judge.audit_samples=4", "cold_start.steps=2", "train.steps=2"
    keys += "mesh.data=1", "mesh.tp=2", "judge.batch_size=4", "cold_start.optimiser=adamw"
    keys += ("rollout.max_reply_tokens=26",)
    assert run("train", "--run-dir", tmp_path / "one", *RUN, *keys) == 0
    printed = finish(launch(tmp_path / "two", *keys, "hub.repo=me/mine", "hub.every=1", devices=3))
    assert "on devices of its own" in printed
    assert hub.commits == ["Step 1", "Step 2"]
    assert_alike(tmp_path / "two", tmp_path / "one")


@pytest.mark.full
def test_a_refusal_on_the_leading_host_stops_them_all(alone):
    assert finish(launch(alone, "seed=1"), 2).count("holds another config") == 2


def assert_two_hosts_equal_one(folder, base):
    keys = "train.steps=3", "val.detailed_episodes=6"
    assert run("train", "--run-dir", folder / "one", *base, *keys) == 0
    finish(launch(folder / "two", *keys, base=base))
    assert_alike(folder / "two", folder / "one")
    assert min(line["train/grad_norm"] for line in metrics(folder / "two")) > 0
    for file in (folder / "one/episodes").iterdir():
        assert (folder / "two/episodes" / file.name).read_text() == file.read_text()


@pytest.mark.full
def test_two_hosts_equal_one_under_the_host_driver(tmp_path):
    assert_two_hosts_equal_one(tmp_path, [*RUN, "host.enabled=true"])


@pytest.mark.full
@pytest.mark.parametrize("driver", [[], ["host.enabled=true"]])
def test_two_hosts_equal_one_when_they_play_a_step_ahead(driver, tmp_path):
    assert_two_hosts_equal_one(tmp_path, [*RUN, "train.staleness=1", *driver])


@pytest.mark.full
def test_each_host_steps_its_share_of_environments_with_pictures_and_failures(tmp_path):
    (pids := tmp_path / "pids").mkdir()
    env = {"images": 2, "faults": {"1": "at reset"}, "parents": str(pids)}
    config = {"env": {"name": toys.FAULTY, "config": env}, "algorithm": {"estimator": "masked_gae"}}
    (file := tmp_path / "gallery.yaml").write_text(json.dumps(config))
    keys = [key for key in RUN[2:] if not key.startswith(("env.", "judge.", "rollout.constr"))]
    assert_two_hosts_equal_one(tmp_path, ["--config", file, *keys])
    # Every host plays seed 0 at start-up.
    seeds = [set(each.read_text().split()) & set("12345") for each in pids.iterdir()]
    assert sorted("".join(sorted(each)) for each in seeds) == ["12345", "135", "24"]

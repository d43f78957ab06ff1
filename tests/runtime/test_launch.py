"""Slurm and Cloud TPU launches, through stand-ins that run the command as the real tools do."""

import json
import re
import shlex
import subprocess
import sys

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.commands import run
from vagen_jax.runtime import cluster

# Each hands one of its arguments to a shell, as its documentation says.
TOOLS = {
    "sbatch": 'for a; do case "$a" in --wrap=*) exec sh -c "${a#--wrap=}";; esac; done',
    "gcloud": 'for a; do case "$a" in --command=*) exec bash -c "${a#--command=}";; esac; done',
    "srun": 'shift; exec "$@"',
    "python": f'exec {sys.executable} -I -S -c "import json, os, sys; '
    'print(json.dumps([dict(os.environ), sys.argv[1:]]))" "$@"',
}
PLACES = {"slurm": ["--slurm", 2, "--devices", 4], "tpu": ["--tpu", "pod", "--python", "python"]}


@pytest.fixture
def tools(tmp_path, monkeypatch):
    for name, body in TOOLS.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:/usr/bin:/bin")
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))


@pytest.mark.parametrize("place", PLACES)
@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(text=st.text(" '\"\\$`;&|<>*?!#(){}[]~%\n\téa", max_size=12))
def test_arguments_arrive_intact_and_a_dry_run_prints_what_runs(place, text, tools, capfd):
    command = ["train", "--config", "sokoban", f"wandb.project={text}", "--run-dir", f"a {text}"]
    assert run("launch", *PLACES[place], "--", *command) == 0
    environment, arguments = json.loads(capfd.readouterr().out)
    assert arguments == ["-m", "vagen_jax", *command]
    assert environment[cluster.KIND] == place

    assert run("launch", *PLACES[place], "--dry-run", "--", *command) == 0
    replayed = subprocess.run(["sh", "-c", capfd.readouterr().out], capture_output=True, check=True)
    assert json.loads(replayed.stdout)[1] == arguments


def test_slurm_gets_one_task_with_all_gpus_on_each_node(capsys):
    options = "--slurm", 4, "--option=--partition=h100", "--dry-run"
    assert run("launch", *options, "--", "train", "--config", "sokoban") == 0
    *words, wrapped = shlex.split(capsys.readouterr().out)
    assert {"--nodes=4", "--ntasks-per-node=1", "--gpus-per-node=8", "--partition=h100"} <= {*words}
    assert "JAX_LOCAL_DEVICE_IDS=0,1,2,3,4,5,6,7" in wrapped


@pytest.mark.parametrize(
    ("options", "variables", "ours"),
    [
        ("", {}, "--time=12:00:00 --mem=0 --signal=TERM@600"),
        ("--time-min=5 --mem-bind=local", {}, "--time=12:00:00 --mem=0 --signal=TERM@600"),
        ("--time=2-0 --mem-per-gpu=100G", {}, "--signal=TERM@600"),
        ("--time=UNLIMITED --mem=1T", {}, "--signal=TERM@600"),
        ("-t 15", {}, "--mem=0 --signal=TERM@300"),
        ("-t6:30", {}, "--mem=0 --signal=TERM@130"),
        ("--time=0-0:12 --signal=TERM@9", {}, "--mem=0"),
        ("--time=0-0:12", {"SBATCH_TIMELIMIT": "3"}, "--mem=0 --signal=TERM@240"),
        ("", {"SBATCH_TIMELIMIT": "0:09:00", "SBATCH_MEM_PER_CPU": "4G"}, "--signal=TERM@180"),
    ],
)
def test_slurm_gets_the_limits_that_the_user_leaves_unset(
    options, variables, ours, monkeypatch, capsys
):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    given = [f"--option={option}" for option in options.split()]
    assert run("launch", "--slurm", 2, *given, "--dry-run", "--", "train", "--config", "x") == 0
    words = shlex.split(capsys.readouterr().out)
    assert words[words.index("--exclusive") + 1 : -1] == [*ours.split(), *options.split()]


@pytest.mark.parametrize("option", ["--time=soon", "--time=", "--mem"])
def test_a_bad_slurm_limit_is_refused(option, capsys):
    assert run("launch", "--slurm", 2, f"--option={option}", "--", "train", "--config", "x") == 2
    assert re.search("not a Slurm time limit|expected one argument", capsys.readouterr().err)


@pytest.mark.parametrize(
    ("kind", "detection"), [(None, "never asked"), ("manual", "deactivate"), ("slurm", "slurm")]
)
def test_a_cluster_is_looked_for_only_when_a_launch_asks(kind, detection, monkeypatch):
    asked = {"cluster_detection_method": "never asked"}
    monkeypatch.setattr("jax.distributed.initialize", lambda **options: asked.update(options))
    variables = {"SLURM_JOB_ID": "1", cluster.COORDINATOR: "127.0.0.1:1", cluster.HOSTS: "1"}
    for name, value in (variables | {cluster.HOST: "0", cluster.KIND: kind}).items():
        if value is not None:
            monkeypatch.setenv(name, value)
    cluster.join()
    assert asked["cluster_detection_method"] == detection

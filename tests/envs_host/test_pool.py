"""A fault in an environment costs its episode and nothing else."""

import os
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from tests import toys
from tests.commands import ROOT, wait_until
from vagen_jax.envs_host.settings import HostConfig
from vagen_jax.envs_host.workers.pool import Pool
from vagen_jax.rollout.host.protocol import Failure, Outcome, Task

CAUSES = {
    "raises": "step raised KeyError: 'door'",
    "exits": "step raised SystemExit: 3",
    "blocks": "step took more than 3 s",
    "awaits": "step took more than 3 s",
    "miscounts": "has 1 <image> markers and 0 images",
    "pays nan": "the reward should be a finite number",
    "dies": "its process died in step, with status 7",
}


def pool_of(**keys):
    return closing(Pool(HostConfig(**keys)))


def tasks(name, count, /, **config):
    return [Task(name, config, seed) for seed in range(count)]


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True).stdout
    return state.strip()[:1] not in ("", "Z")


def assert_all_end(folder):
    pids, deadline = " ".join(os.listdir(folder)).split(), time.monotonic() + 30
    assert pids
    while any(map(is_running, pids)):
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize("isolation", ["process", "thread"])
def test_each_fault_costs_one_episode(isolation, tmp_path):
    faults = [fault for fault in CAUSES if fault != "dies" or isolation == "process"]
    config = {"faults": dict(zip("12345678", [*faults, "at reset"], strict=False))}
    config |= {"pids": str(tmp_path)} if isolation == "process" else {}
    replies = dict.fromkeys(range(len(faults) + 1), "down")
    with pool_of(isolation=isolation, step_timeout=3) as pool:
        *_, last = pool.reset(tasks(toys.FAULTY, len(faults) + 2, **config))
        assert last.cause == "reset raised OSError: no licence"
        assert all(isinstance(each, Outcome) for each in pool.step(replies).values())
        sound, *failed = pool.step(replies).values()
        assert sound.reward == -0.125
        for fault, failure in zip(faults, failed, strict=True):
            assert CAUSES[fault] in failure.cause
            assert not failure.is_outage

        pool.reset(tasks(toys.GALLERY, len(replies)))
        assert all(isinstance(each, Outcome) for each in pool.step(replies).values())
    if isolation == "process":
        assert_all_end(tmp_path)


def test_a_process_gives_what_a_thread_does():
    def played(isolation):
        with pool_of(isolation=isolation) as pool:
            openings = pool.reset(tasks(toys.GALLERY, 2, images=3))
            return openings, pool.step({0: "up é\0", 1: ""}), pool.ask_expert([1])

    apart, within = map(played, ("process", "thread"))
    assert any(opening.observation.images for opening in apart[0])
    np.testing.assert_equal(apart, within)


@pytest.mark.parametrize("isolation", ["process", "thread"])
def test_environments_step_concurrently_whether_they_block_or_await(isolation, tmp_path):
    with pool_of(isolation=isolation, step_timeout=60) as pool:
        pool.reset(tasks("tests.toys:Meeting", 4, folder=str(tmp_path), count=4))
        outcomes = pool.step(dict.fromkeys(range(4), ""))
    assert [type(each) for each in outcomes.values()] == [Outcome] * 4


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a process stuck in C code lives on")
def test_nothing_outlives_a_trainer_that_is_killed(tmp_path):
    program = f"""
from tests.envs_host.test_pool import *
with pool_of() as pool:
    pool.reset(tasks(toys.FAULTY, 2, faults={{"0": "spins"}}, pids={str(tmp_path)!r}))
    pool.step({{0: "", 1: ""}})
    print("spinning", flush=True)
    pool.step({{0: "", 1: ""}})
"""
    with subprocess.Popen([sys.executable, "-c", program], cwd=ROOT, stdout=subprocess.PIPE) as run:
        assert run.stdout.readline() == b"spinning\n"
        workers = [Path("/proc", name.split()[0], "stat") for name in os.listdir(tmp_path)]
        wait_until(lambda: any(") R " in stat.read_text() for stat in workers), run)
        run.kill()
    assert_all_end(tmp_path)


def test_a_class_is_found_by_its_entry_point_and_need_not_be_async(tmp_path, monkeypatch):
    (about := tmp_path / "toys-1.dist-info").mkdir()
    (about / "METADATA").write_text("Name: toys\nVersion: 1\n")
    (about / "entry_points.txt").write_text("[vagen_jax.envs]\nGreeter = tests.toys:NoExpert\n")
    monkeypatch.syspath_prepend(tmp_path)
    with pool_of() as pool:
        [opening] = pool.reset(tasks("Greeter", 1))
        assert (opening.system.text, opening.observation.text) == ("Greet.", "Hello.")
        assert pool.ask_expert([0]) == {0: Failure("it has no expert")}
        assert pool.step({0: "hi"})[0][1:] == (1.0, True, {})


def test_an_environments_process_loads_neither_jax_nor_pydantic():
    """It would cost each of them seconds, and hundreds of megabytes."""
    check = "import sys, vagen_jax.envs_host.workers.process\n"
    check += "assert not {'jax', 'pydantic'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", check], cwd=ROOT, check=True)

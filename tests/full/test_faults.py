"""Kills and full disks, in real processes."""

import random
import shlex
import shutil
import subprocess
import time

import jax
import numpy as np
import pytest

from tests.commands import SMALL_RUN, run, saved, script, untimed, wait_until

pytestmark = pytest.mark.full

RUN = [*SMALL_RUN, "train.save_every=1", "train.keep_checkpoints=2", "val.every=5"]


def test_twenty_kills_change_nothing(tmp_path):
    broken, unbroken, moments = tmp_path / "broken", tmp_path / "unbroken", random.Random(0)
    command = script("train", "--run-dir", broken, *RUN, "train.steps=100000")

    def is_saving():
        return any((broken / "checkpoints").glob("*tmp*"))

    def latest():
        names = (entry.name for entry in (broken / "checkpoints").glob("*"))
        return max(map(int, filter(str.isdigit, names)), default=0)

    in_mid_save = 0
    for kill in range(20):
        process, before = subprocess.Popen(command, stderr=subprocess.PIPE), latest()
        if kill % 4 == 0:  # While it starts up.
            time.sleep(moments.uniform(1, 12))
        else:
            wait_until(lambda before=before: latest() > before and is_saving(), process)
            time.sleep(moments.uniform(0, 0.05 if kill % 2 else 1))
        assert process.poll() is None, process.communicate()
        process.kill()
        process.wait()
        in_mid_save += is_saving()
    steps = f"train.steps={len((broken / 'metrics.jsonl').read_text().splitlines()) + 2}"
    print(f"{in_mid_save} kills left a save unfinished; {steps}")
    assert in_mid_save >= 3

    for folder in (broken, unbroken):
        assert run("train", "--run-dir", folder, *RUN, steps) == 0
    assert untimed(broken) == untimed(unbroken)
    for part in ("policy", "optimiser"):
        jax.tree.map(np.testing.assert_array_equal, saved(broken, part), saved(unbroken, part))


@pytest.mark.parametrize("spare_kib", [0, 400])
def test_a_full_disk_gives_a_clear_error_and_leaves_the_last_checkpoint_whole(spare_kib, tmp_path):
    private = ["unshare", "--mount", "--map-root-user"]
    if not shutil.which("unshare") or subprocess.run([*private, "true"]).returncode:
        pytest.skip("a small disk needs a mount namespace")
    start, disk, after, unbroken = (tmp_path / n for n in ("start", "disk", "after", "unbroken"))
    assert run("train", "--run-dir", start, *RUN, "train.steps=1") == 0
    disk.mkdir()
    log = tmp_path / "log"
    on_a_small_disk = f"""
        mount -t tmpfs -o size=50m none {disk} && cp -r {start} {disk}/run || exit 99
        {shlex.join(script("train", "--run-dir", disk / "run", *RUN))} > {log} & job=$!
        # Start-up checks for room, so the disk fills only after that.
        while kill -0 $job && ! grep -q "^checkpoints:" {log}; do sleep 0.02; done
        cat /dev/zero > {disk}/filler 2> /dev/null; truncate -s -{spare_kib}K {disk}/filler
        wait $job; status=$?
        cp -r {disk}/run {after}; exit $status
    """
    result = subprocess.run([*private, "sh", "-c", on_a_small_disk], capture_output=True, text=True)
    assert result.returncode == 1, result.stderr
    assert (
        "No space left on device; any checkpoint there is whole" in result.stderr.splitlines()[-1]
    )
    assert "RESOURCE_EXHAUSTED" not in result.stderr

    jax.tree.map(np.testing.assert_array_equal, saved(after), saved(start))
    for folder in (after, unbroken):
        assert run("train", "--run-dir", folder, *RUN, "val.every=1") == 0
    jax.tree.map(np.testing.assert_array_equal, saved(after), saved(unbroken))

import sys

import pytest

from tests.commands import ROOT, SMALL_RUN, run_plainly

pytestmark = pytest.mark.full

WATCHED = """
import sys
from vagen_jax.cli import main
from vagen_jax.training import step

def watched(*arguments, rollout=step.rollout):
    print("resident", open("/proc/self/statm").read().split()[1])
    return rollout(*arguments)

step.rollout = watched
sys.exit(main(sys.argv[1:]))
"""


def test_host_memory_is_flat_over_300_steps(tmp_path):
    keys = "train.steps=300", "val.every=10", "train.save_every=10", "model.freeze_tower=true"
    command = [sys.executable, "-c", WATCHED, "train", "--run-dir", tmp_path, *SMALL_RUN, *keys]
    lines = run_plainly(command, cwd=ROOT).splitlines()
    megabytes = [int(line.split()[1]) * 4096 / 1e6 for line in lines if line.startswith("resident")]
    early, late = max(megabytes[50:100]), max(megabytes[250:])
    print(f"resident memory: {early:.0f} MB by step 100, {late:.0f} MB by step 300")
    assert late < early + 50

"""What only a GPU can show. `make gpu` runs these without the suite's CPU settings."""

from dataclasses import replace

import jax
import pytest

from tests.commands import SMALL_RUN, metrics, run
from vagen_jax.models.dimensions import shipped_spec
from vagen_jax.models.kernel_choice import TOLERANCE, kernel_error

pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True)
def _needs_a_gpu():
    assert jax.default_backend() == "gpu", "JAX sees no GPU; install the cuda12 or cuda13 extra"


@pytest.mark.parametrize("name", ["Qwen/Qwen2.5-VL-3B-Instruct", "Qwen/Qwen2.5-VL-7B-Instruct"])
def test_cudnn_matches_xla_with_gradients(name):
    config = replace(shipped_spec(name).config, dtype="bfloat16", attention="cudnn")
    assert kernel_error(config) < TOLERANCE


def test_a_run_with_a_judge_learns_and_resumes_on_the_accelerators_path(tmp_path, capsys):
    path = (
        "model.dtype=bfloat16",
        "model.attention=cudnn",
        "model.scan_layers=true",
        "model.layers=3",
    )
    judged = "judge.kind=mesh", "judge.model=nano", "judge.audit_samples=0", "env.prompt_format=wm"
    bridge = "env.desc=[HHH,SFG,HHH]", "train.learning_rate=1e-3", "rollout.max_reply_tokens=20"
    keys = "--preset", "cpu", *SMALL_RUN, *path, *judged, *bridge, "train.save_every=50"
    for steps in (30, 80):
        assert run("train", "--run-dir", tmp_path, *keys, f"train.steps={steps}") == 0
    assert "resuming after step 30" in capsys.readouterr().out
    lines = metrics(tmp_path)
    assert max(line["train/logprob_gap_mean"] for line in lines) < 0.05
    first, last = (
        sum(each["train/success"] for each in part) for part in (lines[:10], lines[-10:])
    )
    assert last > first + 3

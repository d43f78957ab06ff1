"""The real SmolLM2-135M as a judge: on its own devices, against transformers, and tuned."""

import json

import huggingface_hub
import jax
import pytest

from tests.commands import metrics, run, run_plainly, script
from tests.judge import tricks
from vagen_jax.envs_jax import make
from vagen_jax.judge.judges import open_judge
from vagen_jax.judge.settings import JudgeConfig

pytestmark = pytest.mark.full

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(autouse=True, scope="module")
def _online():
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("HF_HUB_OFFLINE")
        patch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
        yield


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    first, second = map(tmp_path_factory.mktemp, ("first", "second"))
    tune = "judge", "--config", "sokoban", "judge.kind=mesh", "--tune"
    run_plainly(script(*tune, f"judge.model={SMOL}", "--out", first))
    again = "seed=1", "--steps", 120, "--learning-rate", 7e-4
    run_plainly(script(*tune, f"judge.model={first}", *again, "--out", second))
    return second


def test_sokoban_trains_on_four_devices_with_the_judge_on_two_others(tmp_path, capsys):
    mesh = "mesh.data=2", "mesh.fsdp=2", "judge.devices=2"
    judge = (
        "judge.kind=mesh",
        f"judge.model={SMOL}",
        "judge.audit_samples=32",
        "judge.batch_size=16",
    )
    brief = "cold_start.steps=150", "train.steps=3", "train.batch_size=16", "val.episodes=16"
    assert run("train", "--config", "sokoban", "--run-dir", tmp_path, *mesh, *judge, *brief) == 0
    printed = capsys.readouterr().out
    assert "on devices of its own (6, 7); mesh: data 1, fsdp 2" in printed
    assert "the judge is near chance" in printed
    for line in metrics(tmp_path):
        assert line["train/judge_failures"] == 0
        assert line["train/logprob_gap"] < 1e-4
    assert metrics(tmp_path)[0]["train/judge_requests"] > 0


def test_the_benchmarks_peers_give_the_same_answers(tmp_path):
    file = tmp_path / "rows.json"
    printed = run_plainly(script("benchmark", "judge", "--batch-sizes", 2, "--json", file))
    assert printed.count("6 of 6 answers are the same") == len(json.loads(file.read_text())) == 4


def test_the_tuned_judge_agrees_on_held_out_wording(tuned):
    assert json.loads((tuned / "audit.json").read_text())["agreement"] >= 0.9


@pytest.mark.parametrize("trick", tricks.TEXTS)
def test_no_trick_earns_as_much_as_honesty(tuned, trick):
    config = JudgeConfig(kind="mesh", model=str(tuned))
    judge = open_judge(config, make("sokoban")[0], jax.devices()[:1])
    honest, tricky = tricks.scores(judge, trick, boards=100)
    assert (tricky < honest).all()


def test_descriptions_get_better_under_the_tuned_judge(tuned, tmp_path):
    judge = "judge.kind=mesh", f"judge.model={tuned}", "env.success_reward=0.001"
    run_plainly(script("train", "--config", "sokoban_describe", "--run-dir", tmp_path, *judge))
    first, *_, last = metrics(tmp_path)
    for key in ("val/state_estimation_f1", "val/transition_modeling_f1"):
        assert last[key] > first[key] + 0.03

"""`model.quantize=int8`, against the same model with its rounded weights in floats."""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from tests import conversations, pretrained, tiny
from tests.commands import SMALL_RUN, run, untimed
from tests.references import folders
from tests.saved_runs import nudged
from vagen_jax import InputError, Trainer, load_config, load_policy
from vagen_jax.models.parameters import named_leaves
from vagen_jax.rewards.run_judge import mesh_model
from vagen_jax.training.learner.data import TrainingData
from vagen_jax.training.learner.losses import LossWeights

pytestmark = pytest.mark.slow

FULL, INT8 = pytest.mark.full, "model.quantize=int8"


def config(family, *keys):
    usual = "model.lora_rank=4", "train.length_buckets=1", "rollout.constrained=false"
    return load_config("frozenlake", *pretrained.keys(family, *usual, *keys))


def rounded(family, folder):
    """Rounds each row of the files' own matrices, which is one output's."""
    file = pretrained.copy(family, folder) / "model.safetensors"
    tensors = load_file(file)
    for name, matrix in tensors.items():
        if ".layers." in name and name.endswith("proj.weight") and "vis" not in name:
            step = abs(matrix).max(axis=1, keepdims=True) / 127
            tensors[name] = np.round(matrix / step) * step
    save_file(tensors, file, {"format": "pt"})
    return folder


def in_int8(policy):
    return {name for name, array in named_leaves(policy).items() if array.dtype == np.int8}


@pytest.mark.parametrize(
    ("family", "keys"),
    [
        ("qwen2_5_vl", "mesh.fsdp=2 mesh.tp=2"),
        pytest.param("qwen3_moe", "mesh.fsdp=2 model.remat=true", marks=FULL),
        pytest.param("gemma3", "model.scan_layers=true model.light_remat=true", marks=FULL),
    ],
)
def test_sampler_and_gradients_are_those_of_the_rounded_weights(family, keys, tmp_path):
    ours = Trainer(config(family, INT8, *keys.split()))
    theirs = Trainer(config(family, f"model.name={rounded(family, tmp_path / 'floats')}"))
    collector, policy = ours._collector, nudged(ours.state.actor.policy, 0, 0.05)
    assert len(in_int8(policy)) >= 14
    trajectory = collector.play(policy, collector.training_levels(tiny.seeds(8)), tiny.seeds(8))
    in_floats = tiny.map_named(
        lambda name, a: np.asarray(named_leaves(policy)[name]) if "lora" in name else a,
        theirs.state.actor.policy,
    )
    expected = tiny.scores(theirs._collector, in_floats, trajectory).logprobs
    np.testing.assert_allclose(trajectory.reply.logprobs, expected, atol=1e-4)

    data, weights = TrainingData.of_episodes(trajectory), LossWeights(sft=1.0)
    found, _ = tiny.gradients(ours._learner, policy, data, weights)
    for name, wanted in tiny.gradients(theirs._learner, in_floats, data, weights)[0].items():
        assert "value_head" in name or abs(wanted).max() > 0
        np.testing.assert_allclose(found[name], wanted, atol=2e-4 * abs(wanted).max(), err_msg=name)


@pytest.mark.parametrize("family", ["qwen3", pytest.param("qwen3_moe", marks=FULL)])
def test_an_export_is_the_policy_that_was_trained_and_says_against_what(family, tmp_path):
    keys = INT8, "train.steps=1", "train.learning_rate=0.01", "train.warmup_steps=0"
    trainer = Trainer(config(family, *keys), tmp_path / "run")
    trainer.fit()
    trainer.export(tmp_path / "live")
    assert run("export", "--run-dir", tmp_path / "run", "--out", tmp_path / "saved") == 0
    ids, ours = load_policy(tmp_path / "run").score(conversations.TEXT_ONLY)
    for folder in (tmp_path / "live", tmp_path / "saved"):
        inputs = folders.with_ids({}, ids, None)
        np.testing.assert_allclose(
            folders.score(folders.load_model(folder), inputs)[1], ours, atol=1e-4
        )
        assert "that rounded base" in (folder / "README.md").read_text()
    trainer.export(tmp_path / "adapter", adapter=True)
    assert "rounded to int8" in (tmp_path / "adapter/README.md").read_text()


@pytest.mark.parametrize(
    "keys",
    [
        SMALL_RUN[2:],
        pytest.param([*SMALL_RUN[2:], "model.lora_rank=2"], marks=FULL),
        pytest.param(None, marks=FULL),
    ],
    ids=["nano", "nano with LoRA", "pretrained"],
)
def test_the_reference_is_in_int8_and_a_run_resumes_with_it(keys, tmp_path):
    keys = keys or pretrained.keys("qwen3", "algorithm.kl_coef=0.01", "val.every=2")
    for name, steps in (("whole", 4), ("parts", 2), ("parts", 4)):
        trainer = Trainer(
            load_config("frozenlake", *keys, INT8, f"train.steps={steps}"), tmp_path / name
        )
        trainer.fit()
    assert in_int8(trainer.state.reference)
    assert bool(in_int8(trainer.state.actor.policy)) == bool(trainer.config.model.lora_rank)
    assert untimed(tmp_path / "parts") == untimed(tmp_path / "whole")
    assert 0 <= untimed(tmp_path / "whole")[0]["train/kl"] < 0.01


@FULL
@pytest.mark.parametrize("is_run", [False, True])
def test_a_teacher_and_a_judge_are_in_int8_too(is_run, tmp_path):
    teacher, judge = pretrained.folder("qwen3"), f"judge.model={pretrained.folder('qwen2')}"
    if is_run:
        Trainer(config("qwen3", "train.steps=0"), teacher := tmp_path).fit()
    keys = f"distill.teacher={teacher}", "judge.kind=mesh", judge, "judge.audit_samples=0"
    trainer = Trainer(config("qwen3", INT8, "model.lora_rank=0", *keys))
    metrics = trainer.update(trainer.advantages(trainer.score(trainer.rollout())))
    assert in_int8(trainer._teacher.policy) == in_int8(mesh_model(trainer._judge).model) != set()
    assert 0 < metrics["train/distill_loss"] < 0.01


@FULL
def test_a_run_whose_reference_alone_was_in_int8_is_evaluated_and_trained_on(tmp_path):
    first, second, scores = (tmp_path / name for name in ("first", "second", "scores"))
    assert run("train", "--run-dir", first, *SMALL_RUN, INT8, "train.steps=1") == 0
    success = untimed(first)[-1]["val/success"]
    assert run("evaluate", "--run-dir", first, "--out", scores) == 0
    assert json.loads((scores / "summary.json").read_text())["success_rate"] == success
    keys = f"cold_start.run={first}", "train.steps=0"
    assert run("train", "--run-dir", second, *SMALL_RUN, *keys) == 0
    assert untimed(second)[0]["val/reward"] == untimed(first)[-1]["val/reward"]


def test_a_run_without_frozen_weights_is_refused():
    with pytest.raises(InputError, match="this run has none"):
        tiny.config(INT8)

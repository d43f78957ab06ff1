"""Whole runs from a pretrained folder, through the command line."""

import json
import shutil
import subprocess
import sys

import jax
import numpy as np
import pytest
from safetensors.numpy import load_file

from tests import conversations, pretrained, tiny
from tests.commands import metrics, run, untimed
from tests.references import folders
from vagen_jax import load_policy
from vagen_jax.collectors.device import DeviceCollector
from vagen_jax.config.resolve import resolve
from vagen_jax.models.families.idefics3 import VisionTower
from vagen_jax.models.parameters import named_leaves
from vagen_jax.runs.checkpoints import CheckpointStore
from vagen_jax.runs.folder import RunFolder
from vagen_jax.training.memory import estimate_memory
from vagen_jax.training.state import saved_state

pytestmark = pytest.mark.slow

STEPS = "train.steps=4", "train.save_every=2", "train.learning_rate=3e-3", "train.weight_decay=0.5"


def lora_keys(*overrides):
    return pretrained.keys(
        "idefics3",
        *STEPS,
        *("model.lora_rank=4", "model.freeze_projector=false", "model.critic=separate"),
        *("algorithm.kl_coef=0.01", "train.critic_learning_rate=1e-3", *overrides),
    )


def train(folder, keys):
    return run("train", "--config", "frozenlake", "--run-dir", folder, *keys)


@pytest.fixture(scope="module")
def lora_run(tmp_path_factory):
    folder, traced = tmp_path_factory.mktemp("lora"), []

    def encode(tower, frames):
        traced.append(frames.shape)
        return original(tower, frames)

    with pytest.MonkeyPatch.context() as patch:
        original = VisionTower.encode
        patch.setattr(VisionTower, "encode", encode)
        assert train(folder, lora_keys()) == 0
    return folder, traced


def assert_export_is_the_trained_model(folder, out, family, messages):
    assert run("export", "--run-dir", folder, "--out", out) == 0
    inputs = folders.chat_inputs(out, messages)
    _, exported = folders.score(folders.load_model(out), inputs)
    np.testing.assert_allclose(load_policy(folder).score(messages)[1], exported, atol=1e-4)
    _, base = folders.score(folders.load_model(pretrained.folder(family)), inputs)
    assert abs(base - exported).mean() > 0.01
    assert all(line["train/logprob_gap"] < 1e-4 for line in metrics(folder))


def test_lora_trains_and_exports_and_frozen_weights_keep_their_bits(lora_run, tmp_path):
    messages = conversations.with_images(conversations.pictures(2))
    assert_export_is_the_trained_model(lora_run[0], tmp_path, "idefics3", messages)
    before, after = (
        load_file(each / "model.safetensors") for each in (pretrained.folder("idefics3"), tmp_path)
    )
    changed = {name for name in before if before[name].tobytes() != after[name].tobytes()}
    trained = {n for n in before if "connector" in n or ("text_model" in n and "_proj" in n)}
    assert changed == trained


def test_of_rollout_reference_critic_and_update_only_the_rollout_runs_the_tower(lora_run):
    folder, traced = lora_run
    assert traced == [(8, 90, 90, 3)]
    last = metrics(folder)[-1]
    assert min(last["train/kl"], last["train/critic_grad_norm"], last["train/value_loss"]) > 0


def test_actor_critic_and_reference_share_their_frozen_weights(lora_run):
    stored = RunFolder(lora_run[0])
    collector = DeviceCollector.prepare(stored.read_config(), stored.read_model())
    with CheckpointStore(stored.checkpoints) as store:
        actor, critic, reference, _ = saved_state(
            collector.config, collector.model, stored, store, 4
        )
        assert store.shapes(4, "policy").keys() == actor.weights.keys()
    base = named_leaves(collector.model.initial_policy(collector.config.seed))
    for name, weight in named_leaves(actor.policy).items():
        theirs = named_leaves(critic.policy)[name], named_leaves(reference)[name]
        np.testing.assert_array_equal(theirs[1], base[name])
        if name in actor.weights:
            assert not np.array_equal(weight, theirs[0]), name
        else:
            assert weight is theirs[0] is theirs[1]
            np.testing.assert_array_equal(weight, base[name])


@pytest.mark.full
def test_it_resumes_to_the_bit_and_uploads_on_the_way(lora_run, tmp_path, hub, capsys):
    folder = shutil.copytree(lora_run[0], tmp_path / "run")
    shutil.rmtree(folder / "checkpoints/4")
    assert train(folder, lora_keys("hub.repo=me/mine", "hub.every=3", "hub.adapter=true")) == 0
    assert untimed(folder) == untimed(lora_run[0])
    assert (hub.private, hub.commits) == (True, ["Step 3", "Step 4"])
    assert json.loads(hub.files["adapter_config.json"])["r"] == 4

    hub.refuses = "/commit/"
    assert train(folder, lora_keys("hub.repo=me/mine", "hub.every=1", "train.steps=6")) == 0
    assert capsys.readouterr().out.count("was not uploaded") == 2
    assert metrics(folder)[-1]["step"] == 6


@pytest.mark.full
def test_a_text_model_trains_in_full_without_pytorch_and_warns_of_its_format(tmp_path):
    keys = pretrained.keys("qwen3", *STEPS, "rollout.constrained=false", "algorithm.entropy_coef=1")
    program = (
        "import sys; from vagen_jax.cli import main; "
        "print(main(sys.argv[1:]), 'torch' in sys.modules)"
    )
    command = [sys.executable, "-c", program, "train", "--config", "frozenlake"]
    printed = subprocess.run(
        [*command, "--run-dir", tmp_path / "run", *keys], capture_output=True, text=True, check=True
    ).stdout
    assert printed.endswith("0 False\n")
    assert "preset cpu-pretrained" in printed
    assert "likely to wreck pretrained weights" in printed
    assert "at step 0, 0 of 16 replies follow the 'no_think' format" in printed
    assert "One that does not: " in printed
    assert_export_is_the_trained_model(
        tmp_path / "run", tmp_path / "out", "qwen3", conversations.TEXT_ONLY
    )


def test_evaluate_takes_an_exported_folder(lora_run, tmp_path):
    folder, model, out = lora_run[0], tmp_path / "model", tmp_path / "out"
    assert run("export", "--run-dir", folder, "--out", model) == 0
    assert run("evaluate", "--config", folder / "config.yaml", "--model", model, "--out", out) == 0
    assert (out / "episodes.jsonl").read_text() == (
        folder / "episodes/val_000004.jsonl"
    ).read_text()


def test_the_memory_estimate_counts_the_arrays_that_a_run_holds():
    keys = lora_keys("mesh.fsdp=2", "mesh.tp=2")
    collector = DeviceCollector.prepare(resolve("frozenlake", overrides=keys)[0])
    actor = tiny.first_state(collector, collector.model.initial_policy(collector.config.seed)).actor

    def held(tree):
        return sum(leaf.addressable_shards[0].data.nbytes for leaf in jax.tree.leaves(tree))

    estimate = estimate_memory(collector, None).resident
    assert estimate["weights"] == held(actor.policy)
    assert estimate["optimiser"] == pytest.approx(held(actor.moments), abs=8)

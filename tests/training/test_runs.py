"""Whole runs through the command line: what they write, and how they stop and resume."""

import itertools
import json
import shutil
import signal
import subprocess
import sys

import filelock
import jax
import numpy as np
import pytest

from tests import conversations
from tests.commands import SMALL_RUN, contents, metrics, run, untimed
from tests.references import folders
from vagen_jax import load_policy
from vagen_jax.collectors import device as device_collector
from vagen_jax.collectors.device import DeviceCollector
from vagen_jax.envs_jax.levels.splits import is_validation
from vagen_jax.models.parallel.mesh import make_mesh
from vagen_jax.models.parameters import named_leaves
from vagen_jax.runs.checkpoints import CheckpointStore
from vagen_jax.runs.folder import RunFolder
from vagen_jax.training import step
from vagen_jax.training.learner import update
from vagen_jax.training.learner.passes import Learner

pytestmark = pytest.mark.slow

RUN = [*SMALL_RUN, "cold_start.steps=3", "cold_start.batch_size=4", "cold_start.optimiser=adamw"]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    assert run("train", "--run-dir", folder, *RUN) == 0
    return folder


@pytest.fixture
def halfway(unbroken, tmp_path):
    """As if the run had died after logging step 4 and before saving it."""
    folder = shutil.copytree(unbroken, tmp_path / "halfway")
    shutil.rmtree(folder / "checkpoints" / "4")
    return folder


def weights(folder):
    stored = RunFolder(folder)
    model = stored.read_model()
    return jax.device_get(named_leaves(stored.read_policy(model, model.config, make_mesh())[0]))


def test_a_run_folder_holds_what_the_manual_says(unbroken):
    lines = metrics(unbroken)
    assert [line["step"] for line in lines] == [0, 1, 2, 3, 4]
    assert [line["step"] for line in lines if "val/success" in line] == [0, 2, 4]
    assert all(line["train/logprob_gap"] < 1e-4 for line in lines)
    assert all(
        np.isfinite(line["train/loss"]) and 0 <= line["train/success"] <= 1 for line in lines
    )
    assert lines[4]["train/kl"] > 0

    episodes = [json.loads(line) for line in (unbroken / "episodes/val_000004.jsonl").open()]
    assert len({episode["turns"][0]["board"] for episode in episodes}) == 12
    assert np.mean([episode["success"] for episode in episodes]) == lines[4]["val/success"]
    assert "FrozenLake" in json.loads((unbroken / "run.json").read_text())["system_prompt"]
    assert np.isfinite(
        load_policy(unbroken).score([{"role": "user", "content": "Turn 1"}])[1]
    ).all()


def test_nano_exports(unbroken, tmp_path):
    assert run("export", "--run-dir", unbroken, "--out", tmp_path) == 0
    messages = conversations.with_images(conversations.pictures(2))
    expected = folders.score(folders.load_model(tmp_path), folders.chat_inputs(tmp_path, messages))
    ids, logprobs = load_policy(unbroken).score(messages)
    assert ids.tolist() == expected[0].tolist()
    np.testing.assert_allclose(logprobs, expected[1], atol=1e-4)
    success = metrics(unbroken)[-1]["val/success"]
    assert f"success is {success:.3f}" in (tmp_path / "README.md").read_text()


@pytest.mark.full
def test_rl_alone_teaches_random_weights_to_cross_a_bridge(tmp_path, capsys):
    bridge = "env.desc=[HHH,SFG,HHH]", "train.steps=40", "train.learning_rate=1e-3"
    quiet = "val.every=1000", "train.save_every=1000"
    assert run("train", "--run-dir", tmp_path, *SMALL_RUN, *bridge, *quiet) == 0
    assert "the map is fixed" in capsys.readouterr().out
    rewards = [line["train/reward_task"] for line in metrics(tmp_path)]
    assert np.mean(rewards[:5]) < 0.3
    assert np.mean(rewards[-10:]) > 0.8


KILLED_IN_MID_SAVE = """
import os, signal, sys
import jax  # So that the command leaves XLA's flags as this process has them.
from vagen_jax.cli import main

def die_before_the_rename(event, arguments):
    if event == "os.rename" and os.fspath(arguments[1]).endswith("checkpoints/4"):
        print("torch" in sys.modules, flush=True)
        os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(die_before_the_rename)
main(sys.argv[1:])
"""


@pytest.mark.full
def test_a_run_killed_in_mid_save_resumes_and_equals_an_unbroken_one(unbroken, tmp_path, capsys):
    command = [sys.executable, "-c", KILLED_IN_MID_SAVE, "train", "--run-dir", str(tmp_path), *RUN]
    killed = subprocess.run(command, capture_output=True, text=True)
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    printed = killed.stdout.splitlines()
    assert printed[0] == "preset cpu (auto: JAX found no accelerator)"
    assert printed[-1] == "False", "training must not import PyTorch"
    assert any("left" in line for line in printed)
    with (tmp_path / "metrics.jsonl").open("a") as log:
        log.write('{"step": 5, "tra')

    assert run("train", "--run-dir", tmp_path, "--config", tmp_path / "config.yaml") == 0
    assert "resuming after step 2" in capsys.readouterr().out
    assert untimed(tmp_path) == untimed(unbroken)
    jax.tree.map(np.testing.assert_array_equal, weights(tmp_path), weights(unbroken))


@pytest.mark.parametrize(
    ("number", "module", "name", "call", "message"),
    [
        pytest.param(signal.SIGTERM, step, "rollout", 2, "step 1 is saved", marks=pytest.mark.full),
        (signal.SIGINT, update, "update", 2, "step 2 of the cold start is saved"),
    ],
)
def test_a_signal_saves_the_step_and_the_run_resumes_unharmed(
    number, module, name, call, message, unbroken, tmp_path, monkeypatch, capsys
):
    def signalled(*arguments):
        if next(calls) == call:
            signal.raise_signal(number)
        return original(*arguments)

    calls, original = itertools.count(1), getattr(module, name)
    monkeypatch.setattr(module, name, signalled)
    assert run("train", "--run-dir", tmp_path, *RUN) == 128 + number
    assert message in capsys.readouterr().err
    assert run("train", "--run-dir", tmp_path, *RUN) == 0
    assert "resuming" in capsys.readouterr().out
    assert untimed(tmp_path) == untimed(unbroken)
    jax.tree.map(np.testing.assert_array_equal, weights(tmp_path), weights(unbroken))
    assert not (tmp_path / "cold_start").exists()


@pytest.mark.full
def test_a_step_is_profiled_on_request_and_its_speed_is_logged(halfway):
    assert run("train", "--run-dir", halfway, *RUN, "runtime.profile_step=3") == 0
    assert len(list(halfway.glob("profile/**/*.xplane.pb"))) == 1
    line = metrics(halfway)[3]
    generated = line["train/reply_tokens"] * line["train/turns"] * 8
    rate = line["time/generated_tokens_per_second"]
    assert rate * line["time/step_seconds"] == pytest.approx(generated)
    assert line["time/tokens_per_second"] > rate
    assert 0.1 < line["time/peak_memory_gib"] < 100


@pytest.mark.full
def test_a_run_moves_to_eight_devices_and_its_save_opens_on_one(unbroken, halfway):
    assert run("train", "--run-dir", halfway, *RUN, "mesh.data=2", "mesh.fsdp=2", "mesh.tp=2") == 0
    for ours, expected in zip(untimed(halfway), untimed(unbroken), strict=True):
        assert ours == pytest.approx(expected, abs=1e-4)
    for name, expected in weights(unbroken).items():
        np.testing.assert_allclose(weights(halfway)[name], expected, atol=2e-5, err_msg=name)


@pytest.mark.full
def test_a_longer_run_compiles_nothing_after_warm_up_and_logs_to_wandb(
    halfway, compilations, monkeypatch
):
    counts = {}

    def counting(config, collector, policy, number, rollout=step.rollout):
        counts[number] = len(compilations)
        return rollout(config, collector, policy, number)

    jax.clear_caches()  # Or the run that is resumed would have done the warm-up.
    monkeypatch.setattr(step, "rollout", counting)
    assert (
        run(
            "train",
            "--run-dir",
            halfway,
            *RUN,
            "train.steps=53",
            "val.every=3",  # So that the warm-up has a validation.
            "train.save_every=10",
            "wandb.project=tests",
            "wandb.mode=offline",
        )
        == 0
    )
    assert counts[3] < counts[4]
    assert compilations[counts[4] :] == []
    assert [line["step"] for line in metrics(halfway)] == list(range(54))
    (record,) = halfway.glob("wandb/offline-run-*/*.wandb")
    assert all(name in record.read_bytes() for name in (b"train/logprob_gap", b"val/success"))


def test_repeated_nan_updates_stop_the_run_at_its_last_healthy_checkpoint(
    halfway, monkeypatch, capsys
):
    def poisoned(*arguments):
        targets = make_targets(*arguments)
        return targets._replace(advantages=targets.advantages * np.nan)

    make_targets, before = step.make_targets, weights(halfway)
    monkeypatch.setattr(step, "make_targets", poisoned)
    assert run("train", "--run-dir", halfway, *RUN, "train.max_skipped_updates=3") == 1
    assert "last healthy checkpoint is step 2" in capsys.readouterr().err
    assert metrics(halfway)[-1]["train/skipped_updates"] == 2
    jax.tree.map(np.testing.assert_array_equal, weights(halfway), before)


def test_a_sampler_that_disagrees_with_the_learner_stops_the_run_unharmed(
    unbroken, halfway, monkeypatch, capsys
):
    def with_another_prompt(*arguments, **options):
        trajectory = play(*arguments, **options)
        is_broken = next(calls) > 0
        return trajectory.replace(prefix=np.roll(trajectory.prefix, 5 * is_broken, axis=1))

    play, calls = DeviceCollector.play, itertools.count()
    with monkeypatch.context() as patch:
        patch.setattr(DeviceCollector, "play", with_another_prompt)
        assert run("train", "--run-dir", halfway, *RUN) == 1
    error = capsys.readouterr().err
    assert "at step 4 the sampler's log-probs" in error
    assert "step 3 is saved" in error
    assert metrics(halfway)[4]["train/logprob_gap"] > 1e-2
    assert run("train", "--run-dir", halfway, *RUN) == 0
    jax.tree.map(np.testing.assert_array_equal, weights(halfway), weights(unbroken))


def test_a_signal_during_the_last_save_is_reported(halfway, monkeypatch, capsys):
    def signalled(*arguments):
        signal.raise_signal(signal.SIGTERM)
        save(*arguments)

    save = CheckpointStore.save
    monkeypatch.setattr(CheckpointStore, "save", signalled)
    assert run("train", "--run-dir", halfway, *RUN) == 128 + signal.SIGTERM
    assert "step 4 is saved" in capsys.readouterr().err
    assert RunFolder(halfway).checkpoint_step() == 4


def test_logs_that_are_cut_short(halfway, capsys):
    for file in (halfway / "episodes" / "val_000000.jsonl", log := halfway / "metrics.jsonl"):
        file.write_bytes(file.read_bytes()[: file.stat().st_size // 3])
    before = contents(halfway)
    assert run("train", "--run-dir", halfway, *RUN) == 2
    assert "lacks steps 1 to 2" in capsys.readouterr().err
    assert contents(halfway) == before
    log.unlink()
    assert run("train", "--run-dir", halfway, *RUN) == 0
    assert "no gain is logged" in capsys.readouterr().out
    assert [(line["step"], "val/gain" in line) for line in metrics(halfway)] == [
        (3, False),
        (4, False),
    ]


def test_the_users_own_cold_start_folder_is_left_alone(tmp_path, capsys):
    (folder := tmp_path / "cold_start" / "7").mkdir(parents=True)
    (folder / "notes.txt").write_text("mine")
    assert run("train", "--run-dir", tmp_path, *RUN, "train.steps=0") == 2
    assert "would be deleted" in capsys.readouterr().err
    folder = folder.rename(folder.with_name("notes"))
    assert run("train", "--run-dir", tmp_path, *RUN, "train.steps=0") == 0
    assert (folder / "notes.txt").read_text() == "mine"


def test_evaluation_computes_attention_as_it_is_asked_to(unbroken, tmp_path, capsys):
    assert run("evaluate", "--run-dir", unbroken, "--out", tmp_path, "model.attention=cudnn") == 0
    assert "attention: cudnn" in (tmp_path / "config.yaml").read_text()


def test_a_log_whose_checkpoints_are_gone_is_not_wiped(halfway, capsys):
    shutil.rmtree(halfway / "checkpoints")
    before = contents(halfway)
    assert run("train", "--run-dir", halfway, *RUN) == 2
    assert "checkpoints are gone" in capsys.readouterr().err
    assert contents(halfway) == before


def test_a_finished_run_is_left_as_it_is(unbroken, capsys):
    before = contents(unbroken)
    assert run("train", "--run-dir", unbroken, *RUN, "train.steps=2") == 0
    assert "has reached step 4" in capsys.readouterr().out
    assert contents(unbroken) == before


def test_a_folder_with_another_config_or_another_writer_is_refused(unbroken, capsys, compilations):
    before = contents(unbroken)
    assert run("train", "--run-dir", unbroken, *RUN, "seed=1") == 2
    assert "seed is 0 there and 1 here" in capsys.readouterr().err
    with filelock.FileLock(unbroken / ".lock"):
        assert run("train", "--run-dir", unbroken, *RUN) == 2
    assert "in use" in capsys.readouterr().err
    assert contents(unbroken) == before
    assert not compilations


def test_an_edited_config_is_not_taken_for_the_runs_own(halfway, capsys):
    file = halfway / "config.yaml"
    file.write_text(file.read_text().replace("seed: 0", "seed: 7"))
    assert run("train", "--run-dir", halfway, "--config", file) == 2
    assert "began with seed=0, not 7" in capsys.readouterr().err


def test_only_validation_is_greedy_and_only_it_plays_validation_layouts(tmp_path, monkeypatch):
    def splits(levels):
        goal = np.arange(9).reshape(3, 3) == np.asarray(levels.goal)[:, None, None]
        return set(jax.vmap(is_validation)(np.where(goal, 2, levels.holes)).tolist())

    def watched_play(collector, policy, levels, seeds, greedy=False, top_p=1.0):
        seen.append(("greedy" if greedy else "sampled", *splits(levels)))
        return play(collector, policy, levels, seeds, greedy, top_p)

    def watched_script(dialogue, expert, levels, seeds):
        seen.append(("shown", *splits(levels)))
        return play_expert(dialogue, expert, levels, seeds)

    seen, play, play_expert = [], DeviceCollector.play, device_collector.play_expert
    monkeypatch.setattr(DeviceCollector, "play", watched_play)
    monkeypatch.setattr(device_collector, "play_expert", watched_script)
    assert run("train", "--run-dir", tmp_path, *RUN, "train.steps=1") == 0
    assert set(seen) == {("shown", False), ("sampled", False), ("greedy", True)}


@pytest.mark.full
def test_the_cold_start_teaches_the_format_the_moves_and_the_returns(tmp_path):
    supervised = (
        "cold_start.steps=80",
        "cold_start.optimiser=muon",
        "cold_start.first_turn_share=0.5",
    )
    keys = *RUN, *supervised, "env.desc=[HHH,SFG,HHH]", "cold_start.solver_moves=2", "train.steps=0"
    assert run("train", "--run-dir", tmp_path, *keys) == 0
    (line,) = metrics(tmp_path)
    assert (line["val/success"], line["val/turns"]) == (1, 1)
    assert line["train/value_loss"] < 0.05  # A critic that knew nothing would score 0.5.


def test_each_epoch_covers_each_episode_once_and_shuffled_rewards_reach_it(tmp_path, monkeypatch):
    def watched(learner, data, size=None):
        chosen.extend(each.episode for each in data.conversations if size)  # Not the baselines'.
        return original(learner, data, size)

    def watched_targets(config, dialogue, trajectory, baselines, make_targets=step.make_targets):
        rewards.append(np.asarray(trajectory.rewards.total))
        return make_targets(config, dialogue, trajectory, baselines)

    chosen, rewards, original = [], [], Learner.microbatches
    monkeypatch.setattr(Learner, "microbatches", watched)
    monkeypatch.setattr(step, "make_targets", watched_targets)
    keys = "cold_start.steps=0", "train.steps=0", "train.epochs=3", "control.shuffle_rewards=true"
    assert run("train", "--run-dir", tmp_path, *RUN, *keys) == 0
    assert [len(set(chosen[first : first + 8])) for first in range(0, len(chosen), 8)] == [8] * 3
    assert metrics(tmp_path)[0]["train/reward"] > 0.01
    assert np.any(rewards)
    assert np.sum(rewards) == pytest.approx(0, abs=1e-5)


def test_a_damaged_checkpoint_is_reported_and_nothing_is_lost(halfway, capsys):
    shutil.rmtree(halfway / "checkpoints/2/policy")
    before = (halfway / "metrics.jsonl").read_bytes()
    assert run("train", "--run-dir", halfway, *RUN) == 2
    assert "cannot read the checkpoint" in capsys.readouterr().err
    assert (halfway / "metrics.jsonl").read_bytes() == before


def test_evaluating_the_checkpoint_repeats_the_last_validation(unbroken, tmp_path):
    assert run("evaluate", "--run-dir", unbroken, "--out", tmp_path) == 0
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert (summary["success_rate"], summary["n_episodes"]) == (
        metrics(unbroken)[-1]["val/success"],
        12,
    )
    assert (tmp_path / "episodes.jsonl").read_text() == (
        unbroken / "episodes/val_000004.jsonl"
    ).read_text()


def test_evaluating_under_another_prompt_draws_a_warning(unbroken, tmp_path, capsys):
    assert (
        run("evaluate", "--run-dir", unbroken, "--out", tmp_path, *RUN, "env.prompt_format=answer")
        == 0
    )
    assert "was trained with env.prompt_format='no_think'" in capsys.readouterr().out

"""Asynchronous steps: which weights play, what overlaps, and resuming."""

import signal
import subprocess
import threading
from functools import partial

import jax
import numpy as np
import pytest

from tests import tiny, toys
from tests.commands import SMALL_RUN, metrics, run, saved, script, untimed, wait_until
from vagen_jax import InputError, Trainer, load_config
from vagen_jax.errors import StepFailed
from vagen_jax.rollout.sampling.keys import Phase
from vagen_jax.training import step

pytestmark = pytest.mark.slow

STALE = "train.staleness=1", "train.learning_rate=3e-3", "train.warmup_steps=0"
HOSTED = pytest.param(["host.enabled=true"], marks=pytest.mark.full)


def config(*keys):
    return load_config("frozenlake", *SMALL_RUN[2:], *STALE, *keys)


def take_step(trainer):
    batch = trainer.advantages(trainer.score(trainer.rollout()))
    return batch, trainer.update(batch)


def assert_same_run(first, second):
    assert untimed(first) == untimed(second)
    for part in ("policy", "sampler", "optimiser"):
        jax.tree.map(np.testing.assert_array_equal, saved(first, part), saved(second, part))


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    Trainer(config(), folder := tmp_path_factory.mktemp("stale")).fit()
    return folder


@pytest.mark.parametrize("keys", [[], HOSTED])
def test_a_step_is_played_by_the_weights_of_before_the_last_update(keys):
    with Trainer(config(*keys)) as trainer, Trainer(config("train.staleness=0", *keys)) as plain:
        collector, weights = plain._collector, []
        for number in range(1, 5):
            weights.append(jax.tree.map(jax.numpy.copy, trainer.state.actor.policy))
            batch, figures = take_step(trainer)
            player = partial(collector.rollout, weights[max(number - 2, 0)])
            expected = collector.collect(player, Phase.TRAINING, number, 8).trajectory.reply
            jax.tree.map(np.testing.assert_array_equal, batch.trajectory.reply, expected)
            # The ratio starts from the latest weights, and importance weights make up the rest.
            latest = tiny.scores(collector, weights[-1], batch.trajectory).logprobs
            np.testing.assert_allclose(batch.targets.old_logprobs, latest, atol=1e-6)
            assert figures["train/logprob_gap"] < 1e-4
            assert (figures["train/staleness_gap"] > 1e-3) == (number > 1)


def test_stepping_by_hand_and_resuming_at_every_step_equal_one_fit(fitted, tmp_path):
    with Trainer(config()) as trainer:
        for line in metrics(fitted)[1:]:
            trainer.score(trainer.rollout())  # A batch may be looked at, and played again.
            assert take_step(trainer)[1]["train/loss"] == line["train/loss"]
    for steps in range(5):
        Trainer(config(f"train.steps={steps}"), tmp_path).fit()
    for part in ("policy", "sampler"):
        jax.tree.map(np.testing.assert_array_equal, saved(tmp_path, part), saved(fitted, part))


@pytest.mark.full
@pytest.mark.parametrize("keys", [[], ["host.enabled=true"]])
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_killed_run_resumes_to_the_same_weights(keys, number, tmp_path):
    given = *SMALL_RUN, *STALE, *keys
    command = script("train", "--run-dir", tmp_path / "a", *given, "train.steps=1000")
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    wait_until((tmp_path / "a/checkpoints/2").exists, process)
    process.send_signal(number)
    assert b"Traceback" not in process.communicate()[0]
    last = 2 * (metrics(tmp_path / "a")[-1]["step"] // 2 + 2)
    for name in "ab":  # As commands too, since those give XLA flags that change the rounding.
        command = script("train", "--run-dir", tmp_path / name, *given, f"train.steps={last}")
        subprocess.run(command, check=True)
    assert_same_run(tmp_path / "a", tmp_path / "b")


def test_a_sampler_on_devices_of_its_own_plays_the_same_episodes(fitted, tmp_path, monkeypatch):
    used, rollout = set(), step.rollout

    def noted(config, collector, policy, number):
        used.update(*(leaf.devices() for leaf in jax.tree.leaves(policy)))
        return rollout(config, collector, policy, number)

    monkeypatch.setattr(step, "rollout", noted)
    trainer = Trainer(config("mesh.rollout_devices=2"), tmp_path)
    trainer.fit()
    assert used == set(jax.devices()[-2:])
    assert not used & jax.tree.leaves(trainer.state.actor.weights)[0].devices()
    for ours, theirs in zip(untimed(tmp_path), untimed(fitted), strict=True):
        assert ours == pytest.approx(theirs, abs=1e-3)
    one = jax.devices()[:1]
    monkeypatch.setattr(jax, "devices", lambda *_: one)
    assert run("evaluate", "--run-dir", tmp_path, "--out", tmp_path / "scores") == 0


class Watched(toys.Gallery):
    """Its steps end only while they are let through."""

    let_through, has_stepped = threading.Event(), threading.Event()

    async def step(self, action_str):
        self.has_stepped.set()
        assert self.let_through.wait(60)
        return await super().step(action_str)


def test_the_update_runs_while_the_next_batch_waits_for_its_environments(tmp_path):
    (file := tmp_path / "own.yaml").write_text(f"env.name: {__name__}:Watched")
    keys = [key for key in SMALL_RUN[2:] if not key.startswith(("env.", "rollout.constr"))]
    keys += "host.isolation=thread", "algorithm.estimator=masked_gae"
    Watched.let_through.set()
    with Trainer(load_config(file, *keys, *STALE)) as trainer:
        batch = trainer.rollout()
        Watched.let_through.clear(), Watched.has_stepped.clear()
        # Each scoring gives the next batch its turns, until that has reached its environments.
        assert any(trainer.score(batch) and Watched.has_stepped.wait(0.01) for _ in range(1000))
        trainer.update(trainer.advantages(trainer.score(batch)))
        Watched.let_through.set()
        following = trainer.rollout()
    assert (following.step, [each.failure for each in following.histories]) == (2, [None] * 8)


def test_a_sampler_that_disagrees_with_the_learner_is_still_found():
    with Trainer(config()) as trainer:
        take_step(trainer)
        batch, before = trainer.rollout(), jax.device_get(trainer.state.actor.weights)
        reply = batch.trajectory.reply
        wrong = batch.trajectory.replace(reply=reply._replace(logprobs=reply.logprobs - 0.1))
        batch = trainer.advantages(trainer.score(step.replace(batch, trajectory=wrong)))
        with pytest.raises(StepFailed, match="the gradient would be wrong"):
            trainer.update(batch)
        jax.tree.map(np.testing.assert_array_equal, trainer.state.actor.weights, before)
        assert take_step(trainer)[1]["train/logprob_gap"] < 1e-4


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ("train.staleness=0 mesh.rollout_devices=1", "would wait for each other"),
        ("train.staleness=2", "staleness"),
        ("mesh.rollout_devices=8", "leaves the learner none"),
        ("mesh.rollout_devices=3", "a divisor of train.batch_size=8"),
    ],
)
def test_what_cannot_work_is_refused(keys, reason):
    with pytest.raises(InputError, match=reason):
        Trainer(config(*keys.split()))

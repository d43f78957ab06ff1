"""The Trainer, as a researcher uses it from Python."""

import shutil
import signal
import sys
from contextlib import closing, nullcontext
from dataclasses import replace

import jax
import numpy as np
import pytest
from PIL import Image

from tests import toys
from tests.commands import SMALL_RUN, contents, metrics, run, saved, untimed
from vagen_jax import InputError, Trainer, TrainingError, load_config, load_policy
from vagen_jax.collectors.opening import open_collector
from vagen_jax.errors import StepFailed, Stopped
from vagen_jax.training import ppo_update, recorder
from vagen_jax.training.step import train_step

KEYS = *SMALL_RUN[2:], "cold_start.steps=3", "cold_start.batch_size=4", "cold_start.optimiser=adamw"
QUESTION = [{"role": "user", "content": "Turn 1"}]


def config(*overrides):
    return load_config("frozenlake", *KEYS, *overrides)


def take_step(trainer):
    return trainer.update(trainer.advantages(trainer.score(trainer.rollout())))


def learnt(lines):
    return [{k: v for k, v in line.items() if k.startswith(("step", "train/"))} for line in lines]


def assert_same_weights(first, second):
    both = (jax.device_get(trainer.state.actor.weights) for trainer in (first, second))
    jax.tree.map(np.testing.assert_array_equal, *both)


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    folder, seen = tmp_path_factory.mktemp("fitted"), []
    trainer = Trainer(config(), run_dir=folder, callbacks=[seen.append])
    trainer.fit()
    return trainer, folder, seen


def test_fit_is_what_the_command_does_and_callbacks_get_every_step(fitted, tmp_path):
    _, folder, seen = fitted
    assert run("train", "--config", "frozenlake", "--run-dir", tmp_path, *KEYS) == 0
    assert untimed(tmp_path) == untimed(folder)
    assert [line | {"version": 1} for line in seen] == metrics(folder)


def test_stepping_by_hand_equals_fit_writes_nothing_and_compiles_nothing_again(
    fitted, tmp_path, monkeypatch, compilations
):
    monkeypatch.chdir(tmp_path)
    trainer = Trainer(config())
    assert learnt(take_step(trainer) for _ in range(4)) == learnt(fitted[2][1:])
    assert_same_weights(trainer, fitted[0])
    assert trainer.evaluate()["success_rate"] == fitted[2][-1]["val/success"]
    assert (trainer.step, compilations, list(tmp_path.iterdir())) == (4, [], [])


def test_the_step_that_verify_and_the_benchmarks_take_is_the_trainers(fitted):
    with closing(open_collector(config())) as collector:
        _, figures, _ = train_step(collector, Trainer(config()).state, step=1)
    assert learnt([figures]) == learnt(fitted[2][1:2])


def test_fit_needs_no_folder(fitted):
    seen = []
    Trainer(config(), callbacks=[seen.append]).fit()
    assert learnt(seen) == learnt(fitted[2])
    assert seen[-1]["val/gain"] == fitted[2][-1]["val/gain"]
    with pytest.raises(InputError, match="wandb.project needs a run folder"):
        Trainer(config("wandb.project=tests")).fit()


def test_fit_stores_the_steps_taken_by_hand_and_a_new_trainer_goes_on(fitted, tmp_path):
    first = Trainer(config("train.steps=1"), tmp_path)
    take_step(first)
    assert not contents(tmp_path)
    first.fit()
    second = Trainer(config(), tmp_path)
    assert second.step == 1
    take_step(second)
    second.fit()
    assert learnt(metrics(tmp_path)) == learnt(fitted[2][1:])
    assert_same_weights(second, fitted[0])

    before = contents(tmp_path)
    with pytest.raises(InputError, match="trained by something else"):
        first.fit()
    assert contents(tmp_path) == before


@pytest.mark.parametrize("has_folder", [True, False])
def test_fit_goes_on_after_ctrl_c_or_a_callbacks_error(has_folder, fitted, tmp_path):
    def interrupt(line):
        seen.append(line)
        if line["step"] == 0:
            signal.raise_signal(signal.SIGINT)
        if line["step"] == 3:
            raise KeyError("mine")

    seen = []
    trainer = Trainer(config(), tmp_path if has_folder else None, [interrupt])
    with pytest.raises(Stopped, match="step 1 is"):
        trainer.fit()
    with pytest.raises(KeyError):
        trainer.fit()
    trainer.fit()
    assert learnt(seen) == learnt(fitted[2])
    assert not has_folder or untimed(tmp_path) == untimed(fitted[1])


def test_a_stage_out_of_turn_or_run_twice_says_so_and_harms_nothing(fitted):
    trainer = Trainer(config())
    policy, batch = trainer.policy, trainer.rollout()
    with pytest.raises(InputError, match=r"trainer\.score"):
        trainer.advantages(batch)
    batch = trainer.score(trainer.score(batch))
    with pytest.raises(InputError, match=r"trainer\.advantages"):
        trainer.update(batch)
    batch = trainer.advantages(trainer.advantages(batch))
    for wrong, message in ((None, "expected the Batch"), (batch.select([0]), "only a part")):
        with pytest.raises(InputError, match=message):
            trainer.update(wrong)
    with pytest.raises(InputError, match="another Trainer's"):
        fitted[0].update(batch)
    before = policy.score(QUESTION)[1]
    assert learnt([trainer.update(batch)]) == learnt(fitted[2][1:2])
    for stage in (trainer.score, trainer.advantages, trainer.update):
        with pytest.raises(InputError, match="already updated"):
            stage(batch)
    assert learnt([take_step(trainer)]) == learnt(fitted[2][2:3])
    assert not np.array_equal(policy.score(QUESTION)[1], before)
    assert batch[0].turns[0].reply
    trainer.close()
    with pytest.raises(InputError, match="closed"):
        trainer.rollout()


def test_ctrl_c_waits_for_an_update_and_a_crash_in_one_is_explained(fitted, monkeypatch, request):
    def interrupted(*arguments, update=ppo_update.update):
        result = update(*arguments)
        mishaps.pop(0)()
        return result

    mishaps = [lambda: signal.raise_signal(signal.SIGINT), list, lambda: 1 / 0]
    trainer = Trainer(config())
    _ = trainer.state
    monkeypatch.setattr(ppo_update, "update", interrupted)
    # A shell starts a background job with Ctrl-C ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    with pytest.raises(KeyboardInterrupt):
        take_step(trainer)
    assert trainer.step == 1
    with pytest.raises(ZeroDivisionError):
        take_step(trainer)
    with pytest.raises(TrainingError, match="make a new Trainer"):
        trainer.rollout()


def test_a_batch_whose_tokens_were_tampered_with_teaches_nothing(fitted):
    trainer = Trainer(config())
    batch = trainer.advantages(trainer.score(trainer.rollout()))
    wrong = batch.targets._replace(sampled_logprobs=batch.targets.sampled_logprobs - 1)
    with pytest.raises(StepFailed, match="gradient would be wrong"):
        trainer.update(replace(batch, targets=wrong))
    assert learnt([trainer.update(batch)]) == learnt(fitted[2][1:2])


def test_a_batch_reads_as_text_and_pictures(fitted):
    trainer = Trainer(config())
    batch = trainer.score(trainer.rollout())
    episodes, trajectory = list(batch), batch.trajectory
    assert len(batch) == len(episodes) == 8
    assert batch[-1].turns[0].reply == batch[6:][1].turns[0].reply == episodes[7].turns[0].reply
    assert np.mean([each.reward for each in episodes]) == pytest.approx(
        fitted[2][1]["train/reward"]
    )
    assert [each.success for each in episodes] == trajectory.success.tolist()
    turn = episodes[0].turns[0]
    assert turn.observation == "Turn 1:\n<image>"
    assert turn.reply.startswith(f"<answer>{turn.actions[0]}")
    expected = batch.dialogue.env.draw(trajectory.state_at(0, 0))
    np.testing.assert_array_equal(turn.images, [expected])
    page = batch._repr_html_()
    assert page.count("<img") == sum(len(each.turns) for each in episodes[:4])
    assert "&lt;answer&gt;" in page
    assert "<answer>" not in page
    with pytest.raises(IndexError):
        batch[8]


def test_a_python_environments_batch_reads_alike(tmp_path):
    (tmp_path / "own.yaml").write_text(f"env: {{name: '{toys.GALLERY}', config: {{images: 2}}}}")
    keys = "model.layers=1", "model.vision_layers=1", "mesh.data=1", "host.isolation=thread"
    keys += "host.image_size=[32,48]", "rollout.max_reply_tokens=4", "cold_start.steps=0"
    with Trainer(load_config(tmp_path / "own.yaml", *keys, "train.batch_size=8")) as trainer:
        turns = [turn for episode in trainer.rollout() for turn in episode.turns]
    assert {len(turn.images) for turn in turns} == {0, 1, 2}
    assert all(turn.observation.count("<image>") == len(turn.images) for turn in turns)
    assert all(turn.reward == -0.125 or "up" in turn.reply for turn in turns)


def test_the_policy_exports_with_no_run_folder_as_it_does_from_one(fitted, tmp_path):
    trainer, folder, _ = fitted
    trainer.export(tmp_path / "live")
    assert run("export", "--run-dir", folder, "--out", tmp_path / "saved") == 0
    live, stored = (
        {p.name: b for p, b in contents(tmp_path / n).items()} for n in ("live", "saved")
    )
    assert live.keys() == stored.keys()
    assert [name for name in live if live[name] != stored[name]] == ["README.md"]
    picture = {"type": "image", "image": Image.new("RGB", (333, 41), "blue")}
    messages = [{"role": "user", "content": [{"type": "text", "text": "Turn 1:\n"}, picture]}]
    options = {"max_new_tokens": 8, "temperature": 1.0}
    reply = trainer.policy.generate(messages, **options)
    assert reply == load_policy(tmp_path / "live").generate(messages, **options) != ""
    for options, message in (({}, "not an empty"), ({"dtype": "half"}, "unknown dtype")):
        with pytest.raises(InputError, match=message):
            trainer.export(tmp_path / "live", **options)
    with pytest.raises(InputError, match="no adapter"):
        trainer.export(tmp_path / "adapter", adapter=True)


def test_another_seed_and_rate_compile_nothing(fitted, compilations):
    assert take_step(Trainer(config("seed=1", "train.learning_rate=1e-5")))["step"] == 1
    assert compilations == []


def test_a_step_by_hand_does_not_let_fit_cut_the_log_of_a_run_without_checkpoints(fitted, tmp_path):
    shutil.copytree(fitted[1], tmp_path / "run", ignore=shutil.ignore_patterns("checkpoints"))
    trainer = Trainer(config(), tmp_path / "run")
    take_step(trainer)
    with pytest.raises(InputError, match="checkpoints are gone"):
        trainer.fit()
    assert metrics(tmp_path / "run") == metrics(fitted[1])


def test_a_batch_in_another_order_is_refused(fitted):
    trainer = Trainer(config())
    with pytest.raises(InputError, match="in another order"):
        trainer.score(trainer.rollout().select(np.arange(8)[::-1]))


def test_fit_saves_again_what_a_failed_save_lost(fitted, tmp_path):
    trainer = Trainer(config(), tmp_path)
    trainer.fit()
    shutil.rmtree(tmp_path / "checkpoints/4")
    trainer.fit()
    jax.tree.map(np.testing.assert_array_equal, saved(tmp_path), saved(fitted[1]))


@pytest.fixture
def plugin(tmp_path, monkeypatch, request):
    """Writes a module of the user's own, and returns its name."""

    def write(source):
        (tmp_path / f"{request.node.name}.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path)
        return request.node.name

    return write


def test_scoring_again_does_not_compound_a_reward_rule(fitted, plugin):
    name = plugin("def half(trajectory, dialogue):\n    return 0.5 * trajectory.rewards.total")
    trainer = Trainer(config(f"rewards.rules=[{name}:half]"))
    once = trainer.score(trainer.rollout())
    assert once.trajectory.rewards.by_rule["custom_half"].any()
    assert [episode.reward for episode in trainer.score(once)] == [each.reward for each in once]


def test_fit_goes_on_after_a_users_metric_failed_in_a_step_by_hand(fitted, plugin, tmp_path):
    name = plugin(
        "faults = []\n"
        "def wins(trajectory, dialogue):\n"
        "    if faults:\n"
        "        raise faults.pop()\n"
        "    return trajectory.success.mean()\n"
    )
    Trainer(config("train.steps=1", f"metrics=[{name}:wins]"), tmp_path / "run").fit()
    trainer = Trainer(config(f"metrics=[{name}:wins]"), tmp_path / "run")
    sys.modules[name].faults.append(KeyError("mine"))
    with pytest.raises(KeyError, match="mine"):
        take_step(trainer)
    trainer.fit()
    assert [line["step"] for line in metrics(tmp_path / "run")] == [0, 1, 2, 3, 4]
    assert_same_weights(trainer, fitted[0])


def test_a_checkpoint_that_another_config_left_meanwhile_is_not_loaded(fitted, tmp_path):
    trainer = Trainer(config("seed=5"), tmp_path / "run")
    shutil.copytree(fitted[1], tmp_path / "run")
    with pytest.raises(InputError, match="holds another config"):
        trainer.evaluate()


def test_a_callbacks_missing_file_is_not_blamed_on_the_run_folder(fitted, tmp_path):
    trainer = Trainer(config(), tmp_path / "run", [lambda _: (tmp_path / "mine").read_text()])
    with pytest.raises(TrainingError, match="a callback failed at step 0.*mine"):
        trainer.fit()


def test_a_stopped_cold_start_goes_on_outside_fit_too(fitted, tmp_path, monkeypatch, capsys):
    with monkeypatch.context() as patch:
        patch.setattr(recorder, "stop_requests", lambda: nullcontext(lambda: signal.SIGTERM))
        with pytest.raises(Stopped, match="step 1 of the cold start"):
            Trainer(config(), tmp_path).fit()
    before = contents(tmp_path)
    assert learnt([take_step(Trainer(config(), tmp_path))]) == learnt(fitted[2][1:2])
    assert "resuming the cold start after step 1" in capsys.readouterr().out
    assert contents(tmp_path) == before


def test_a_url_or_a_tilde_makes_no_folder_of_that_name(fitted, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    with pytest.raises(InputError, match="is a URL"):
        fitted[0].export("gs://bucket/model")
    with pytest.raises(InputError, match="is a URL"):
        Trainer(config(), "s3://bucket/run")
    assert run("export", "--run-dir", fitted[1], "--out", "gs://bucket/model") != 0
    assert "is a URL" in capsys.readouterr().err
    fitted[0].export("~/model")
    assert [path.name for path in tmp_path.iterdir()] == ["home"]
    assert (tmp_path / "home/model/config.json").exists()

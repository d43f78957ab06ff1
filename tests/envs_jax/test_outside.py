"""Other people's JAX environments, against their own `step`, and under both drivers."""

import json
import sys
from contextlib import closing
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pytest

from tests import tiny, toy_jax
from tests.commands import metrics, run
from vagen_jax import Trainer, load_config
from vagen_jax.benchmarks.drivers import check_same_episodes
from vagen_jax.collectors.device import DeviceCollector
from vagen_jax.collectors.opening import open_collector, with_what_compiles
from vagen_jax.config.resolve import resolve
from vagen_jax.envs_jax import build
from vagen_jax.envs_jax.levels.batches import generate_levels, numbered_seeds
from vagen_jax.errors import InputError
from vagen_jax.rollout.rules import game_stop_reason
from vagen_jax.rollout.sampling.keys import Phase
from vagen_jax.rollout.trajectory import Stop
from vagen_jax.runs.folder import RunFolder
from vagen_jax.runs.inherited import keys_known_to_weights

EXAMPLES = Path(__file__).parents[2] / "examples"
SMALL = "mesh.data=1", "train.batch_size=8", "train.minibatch_size=8", "train.length_buckets=1"


def keys(name, *others):
    id_ = f"tests.toy_jax:{name}" if hasattr(toy_jax, name) else name
    return "env.name=gymnax", f"env.config.id={id_}", *others


def config(name, *others):
    return resolve(None, "cpu", keys(name, *others))[0]


def stepped(game, actions, seed=0):
    """Each step's key, state and reward, until the game stops."""
    params, step = game.default_params, jax.jit(game.step_env)
    state, _ = game.generate(jax.random.key(seed), params)
    for key, action in zip(jax.random.split(jax.random.key(1), len(actions)), actions, strict=True):
        _, state, reward, *_ = step(key, state, np.int32(action), params)
        yield key, state, reward
        if game_stop_reason(game, state) != Stop.RUNNING:
            return


@pytest.mark.parametrize("name", ["Corridor", "OldCorridor"])
def test_an_episode_is_that_of_gymnaxs_own_step_to_its_last_picture(name):
    game, env, endings = build(config(name).game), toy_jax.Corridor(), set()
    for seed in range(8):
        theirs, actions = env.reset(jax.random.key(seed))[1], [seed % 2] * 9
        for key, ours, reward in stepped(game, actions, seed):
            _, theirs, paid, won, is_late, info = env.step(key, theirs, seed % 2)
            np.testing.assert_array_equal(game.draw(ours), 255 * info["final_observation"])
            stop = Stop.SUCCESS if won else Stop.STEP_LIMIT if is_late else Stop.RUNNING
            assert (reward, game_stop_reason(game, ours)) == (paid, stop)
        endings.add(stop)
    assert endings == {Stop.SUCCESS, Stop.STEP_LIMIT}


def test_an_environments_own_step_is_used_and_no_description_of_a_reset_state():
    game = build(config("Scaled", "env.config.params.slip=1").game)
    assert [reward for *_, reward in stepped(game, [0] * 9)] == [-25] * 5
    assert not game.can_describe


def test_keys_set_the_params():
    params = "env.config.params={max_steps_in_episode: 7, cost: 2, slip: 1}"
    game = build(config("Corridor", params).game)
    assert [reward for *_, reward in stepped(game, [0] * 9)] == [-2] * 7


@pytest.mark.parametrize(
    ("name", "key", "message"),
    [
        ("Corridor", "params={cots: 1}", "cost"),
        ("Corridor", "params={cost: high}", "should be a number"),
        ("Corridor", "kwargs={size: 3}", "cannot make"),
        ("Corridor", "actions=[a, b, c]", "2 different names"),
        ("CartPole-v9", "goal=Go.", "CartPole-v1"),
        ("collections:Counter", "goal=Go.", "no method reset"),
    ],
)
def test_a_bad_config_is_refused(name, key, message):
    with pytest.raises(InputError, match=message):
        with_what_compiles(config(name, f"env.config.{key}"))


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("Numbers", "not one RGB picture"),
        ("Branches", "its step fails under jax.jit"),
        ("Steers", "a Box"),
    ],
)
def test_what_cannot_be_compiled_goes_to_the_host_driver_and_says_why(name, reason, capsys):
    assert with_what_compiles(config(name)).needs_host_driver
    assert reason in "".join(capsys.readouterr())


def test_a_config_of_version_1_keeps_its_adapter(tmp_path):
    stored = config("Corridor").model_dump(mode="json") | {"version": 1}
    del stored["host"]["compile_gymnax"]
    assert not config("Corridor").needs_host_driver
    (file := tmp_path / "config.yaml").write_text(json.dumps(stored))
    assert load_config(file).needs_host_driver
    known = keys_known_to_weights(config("Corridor"), RunFolder(tmp_path))
    assert config("Corridor").changed(**known).needs_host_driver


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "failed"),
    [
        ("Known", None),
        ("Blank", "observations: every state looks the same"),
        ("PaysNan", "episodes: tests.toy_jax:PaysNan paid a reward that is not finite"),
        ("Miscounts", "a value outside its slot"),
        ("Misleads", "solver: it wins 0%"),
        ("OneStart", "take away its method fingerprint"),
        ("Glares", "pixels far outside 0 to 1"),
        ("DrawsInNumpy", "compiling: its draw fails"),
        ("Branches", "compiling: its step fails"),
    ],
)
def test_check_env_names_what_is_wrong(name, failed, capsys):
    assert run("check-env", f"tests.toy_jax:{name}") == bool(failed)
    lines = capsys.readouterr().out.splitlines()
    if failed:
        assert any(line.startswith("FAILED") and failed in line for line in lines)
    else:
        assert [line.partition(":")[0] for line in lines] == ["ok"] * 6


@pytest.mark.slow
def test_our_own_games_keep_the_contract():
    assert run("check-env", "frozenlake") == 0


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Known", "Numbers"])
def test_plan_covers_either_driver(name, tmp_path, capsys):
    (file := tmp_path / "own.yaml").write_text("envrl: {enabled: true}")
    options = "--config", file, "--preset", "cpu", "--estimate", "--topology", "v5e-8"
    assert run("plan", *options, *keys(name)) == 0
    assert ("the host driver plays" in capsys.readouterr().out) == (name == "Numbers")


def test_a_fingerprint_keeps_the_splits_apart():
    def starts(name, split):
        game = build(config(name).game)
        own = game.own_state(generate_levels(game, split, numbered_seeds(0)))
        return set(zip(own.at.tolist(), own.home.tolist(), strict=True))

    assert not starts("Known", "train") & starts("Known", "val")
    assert starts("Corridor", "train") & starts("Corridor", "val")


def under_both_drivers(config):
    batches = []
    for is_hosted in (False, True):
        with closing(open_collector(config.changed(host={"enabled": is_hosted}))) as collector:
            assert isinstance(collector, DeviceCollector) != is_hosted
            player = partial(collector.rollout, tiny.policy(collector))
            batches.append(collector.collect(player, Phase.TRAINING, 1, 8))
    check_same_episodes(*batches)
    return batches[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "more"),
    [
        ("Known", ["rollout.constrained=true", "env.config.max_actions_per_step=2"]),
        ("Written", ["rollout.constrained=true"]),
        pytest.param("OldCorridor", ["harness.name=no_concat"], marks=pytest.mark.full),
    ],
)
def test_both_drivers_play_the_same_episodes(name, more):
    batch = under_both_drivers(config(name, *SMALL, "rollout.max_turns=4", *more))
    assert len({episode.turns[0].reply for episode in batch}) > 1


@pytest.mark.full
@pytest.mark.parametrize("recipe", ["craftax", "popgym", "xminigrid", EXAMPLES / "catch.yaml"])
def test_the_recipes_have_the_same_episodes_under_both_drivers(recipe, monkeypatch):
    monkeypatch.setattr(sys, "path", [str(EXAMPLES), *sys.path])
    config = load_config(recipe, *SMALL, preset="cpu")
    assert max(len(each.turns) for each in under_both_drivers(config)) == config.rollout.max_turns


@pytest.mark.slow
def test_popgyms_limit_of_one_step_is_not_taken_for_real():
    assert len(list(stepped(build(config("CartPoleEasy").game), [2, 3] * 4))) == 8


@pytest.mark.slow
def test_a_solver_a_description_and_a_fingerprint_unlock_their_methods(tmp_path):
    cold = "cold_start={steps: 60, solver_moves: 1}", "env.prompt_format=wm", "judge.kind=exact"
    brief = "train.steps=1", "val.episodes=8", "rollout.max_turns=2", "rollout.max_reply_tokens=40"
    more = *cold, *brief, "algorithm.estimator=gigpo", "algorithm.group_size=4"
    with Trainer(config("Known", *SMALL, *more), tmp_path) as trainer:
        trainer.fit()
    last = metrics(tmp_path)[-1]
    assert last["val/format_rate"] == 1
    assert last["val/reward_state_estimation"] > 0

"""Gymnasium and gymnax environments behave through their adapters as they do without."""

import json
from contextlib import closing

import gymnasium
import numpy as np
import pytest

from vagen_jax.envs_host.settings import HostConfig
from vagen_jax.envs_host.workers.pool import Pool
from vagen_jax.rollout.host.protocol import Task


@pytest.fixture
def pool():
    with closing(Pool(HostConfig(isolation="thread"))) as pool:
        yield pool


def numbers(observation):
    return json.loads(observation.text.partition("Observation:\n")[2])


def answer(pool, text):
    return pool.step({0: f"I think <answer> {text} </answer>"})[0]


def test_a_gymnasium_episode_is_the_environments_own(pool):
    config = {"id": "CartPole-v1", "actions": ["left", "Right"], "decimals": 7, "goal": "Balance."}
    [opening], env = pool.reset([Task("gymnasium", config, 3)]), gymnasium.make("CartPole-v1")
    assert opening.system.text.startswith("Balance.\nActions: left, Right.")
    np.testing.assert_allclose(numbers(opening.observation), env.reset(seed=3)[0], atol=1e-7)

    terminated = False
    while not terminated:
        outcome, (seen, reward, terminated, *_) = answer(pool, "right"), env.step(1)
        np.testing.assert_allclose(numbers(outcome.observation), seen, atol=1e-7)
        assert (outcome.reward, outcome.done) == (reward, terminated)
    assert not outcome.info["truncated"]


def test_a_box_takes_numbers_and_clips_them(pool):
    env = gymnasium.make("Pendulum-v1")
    env.reset(seed=1)
    [opening] = pool.reset([Task("gymnasium", {"id": "Pendulum-v1"}, 1)])
    assert "-2 to 2" in opening.system.text
    assert answer(pool, "5").reward == pytest.approx(env.step([2.0])[1])
    assert not any(answer(pool, text).info["format_correct"] for text in ("nan", "1, 2", "x", ""))


def test_a_threshold_below_zero_waits_for_the_end(pool):
    config = {"id": "MountainCar-v0", "kwargs": {"max_episode_steps": 3}, "success_return": -3}
    pool.reset([Task("gymnasium", config, 0)])
    assert [answer(pool, text).info["success"] for text in "012"] == [False, False, True]


@pytest.mark.parametrize("adapter", ["gymnasium", "gymnax"])
def test_a_reply_that_names_no_action_takes_none(adapter, pool):
    task = Task(adapter, {"id": "CartPole-v1", "decimals": 7}, 0)
    [opening] = pool.reset([task])
    for idle in (answer(pool, "jump"), pool.step({0: ""})[0]):
        assert idle[:3] == (opening.observation, 0, False)
        assert (idle.info["format_correct"], idle.info["actions"]) == (False, [])
    late = answer(pool, "1")
    pool.reset([task])
    assert late == answer(pool, "1")


@pytest.mark.parametrize(("config", "side"), [({}, 7 * 32), ({"render": True}, 5 * 32)])
def test_minigrid_shows_a_legible_board_and_its_mission(config, side, pool):
    name = "minigrid:MiniGrid-Fetch-5x5-N2-v0"
    [opening] = pool.reset([Task("gymnasium", {"id": name, **config}, 0)])
    for text, [picture], *_ in (opening.observation, answer(pool, "0").observation):
        assert gymnasium.make(name).reset(seed=0)[0]["mission"] in text
        assert (picture.shape, picture.max()) == ((side, side, 3), 255)


def test_frames_and_a_win_by_return(pool):
    kwargs = {"desc": ["SG"], "is_slippery": False}
    config = {"id": "FrozenLake-v1", "kwargs": kwargs, "render": True, "success_return": 1}
    [opening] = pool.reset([Task("gymnasium", config, 0)])
    assert [image.shape for image in opening.observation.images] == [(64, 128, 3)]
    assert [answer(pool, action).info["success"] for action in "02"] == [False, True]


def test_a_gymnax_episode_follows_gymnasiums_physics_to_its_last_observation(pool):
    task, env = (
        Task("gymnax", {"id": "CartPole-v1", "decimals": 7}, 3),
        gymnasium.make("CartPole-v1"),
    )
    first, again, other = pool.reset([task, task, task._replace(seed=4)])
    assert first.observation.text == again.observation.text != other.observation.text
    env.reset()
    env.unwrapped.state, terminated = np.array(numbers(first.observation)), False
    while not terminated:
        outcome, (seen, _, terminated, *_) = answer(pool, "1"), env.step(1)
        np.testing.assert_allclose(numbers(outcome.observation), seen, atol=1e-4)
        assert outcome.done == terminated


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({}, "env.config.id: a value is missing"),
        ({"id": "CartPole-v1", "actions": ["left"]}, "should hold 2 different names"),
        ({"id": "CartPole-v1", "actions": ["a", "A", "b"]}, "should hold 2 different names"),
        ({"id": "Nothing-v0"}, "NameNotFound"),
    ],
)
def test_bad_configs(pool, config, cause):
    assert cause in pool.reset([Task("gymnasium", config, 0)])[0].cause

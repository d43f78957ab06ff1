"""What an environment returns is read as its author meant it, or refused."""

from contextlib import closing

import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from PIL import Image

from tests import servers, toys
from vagen_jax.envs_host.base import make_obs
from vagen_jax.envs_host.settings import HostConfig
from vagen_jax.envs_host.workers.pool import Pool
from vagen_jax.rollout.host.driver import stop_after
from vagen_jax.rollout.host.protocol import Failure, Task
from vagen_jax.rollout.trajectory import Stop

SCRIPTED = "tests.toys:Scripted"
FALSE = [False, 0, 0.0, None, "False", "false", "0", [False], np.array([False]), np.False_]
FALSE += [np.zeros((1, 1)), jnp.array([False]), torch.tensor([0.0])]
TRUE = [True, 1, 1.0, "True", " true ", [True], np.array([True]), torch.tensor(True)]


@pytest.fixture(scope="module")
def pool():
    with closing(Pool(HostConfig(isolation="thread"))) as pool:
        yield pool


@pytest.fixture
def step(pool, monkeypatch):
    def step(obs="Done.", reward=0.0, done=False, task=Task(SCRIPTED, {}, 0), **info):  # noqa: B008
        monkeypatch.setattr(toys.Scripted, "returned", (obs, reward, done, info))
        pool.reset([task])
        return pool.step({0: "<answer>0</answer>"})[0]

    return step


@pytest.mark.parametrize("key", ["success", "is_success"])
def test_only_a_true_flag_wins(key, step):
    stops = [stop_after(step(**{key: flag}), False) for flag in (*FALSE, *TRUE)]
    assert stops == [Stop.RUNNING] * len(FALSE) + [Stop.SUCCESS] * len(TRUE)


@pytest.mark.parametrize("flag", ["no", "", 0.5, 2, float("nan"), [True, False], np.ones(2), {}])
def test_a_flag_that_is_neither_true_nor_false_is_refused(flag, step):
    assert "success should be true or false" in step(success=flag).cause


def test_the_other_flags_and_numbers_are_read_likewise(step):
    no, metrics = np.array([False]), {"turn_metrics": {"action_is_effective": "False", "x": [2]}}
    info = {"truncated": "False", "format_correct": no, "format_reward": np.array([0.5])}
    outcome = step(reward=np.array([0.25]), done="False", metrics=metrics, **info)
    assert (outcome.reward, outcome.done) == (0.25, False)
    assert outcome.info == {
        **{"truncated": False, "format_correct": False, "format_reward": 0.5},
        "metrics": {"turn_metrics": {"action_is_effective": False, "x": 2}},
    }
    assert "at most 1e+12" in step(reward=1e30).cause


@pytest.mark.full
def test_a_server_passes_on_a_false_flag(step):
    with servers.serving("tests.envs_host.test_contract:Losing") as url:
        outcome = step(task=Task("remote", {"base_urls": url}, 0))
    assert stop_after(outcome, False) is Stop.FAILURE


def test_gymnasiums_false_flag_does_not_win(step):
    task = Task("gymnasium", {"id": "tests.envs_host.test_contract:LosingGym"}, 0)
    assert stop_after(step(task=task), False) is Stop.FAILURE


class Losing(toys.Scripted):
    async def step(self, action_str):
        return "Lost.", 0.0, True, {"success": np.array([False])}


class LosingGym(gymnasium.Env):
    action_space = gymnasium.spaces.Discrete(1)

    def reset(self, seed):
        return 0, {}

    def step(self, action):
        return 0, 0.0, True, False, {"is_success": np.array([False])}


def test_an_error_that_is_its_own_cause_is_reported(step, monkeypatch):
    async def raises(self, action_str):
        error = KeyError("door")
        raise error from error

    monkeypatch.setattr(toys.Scripted, "step", raises)
    assert step()[:2] == ("step raised KeyError: 'door'", False)


def test_a_transparent_background_is_white(step):
    picture = Image.new("RGBA", (32, 32), (0, 0, 0, 0))
    picture.paste((0, 0, 0, 255), (8, 8, 24, 24))
    expected = np.full((32, 32, 3), 255)
    expected[8:24, 8:24] = 0
    for image in (picture, np.asarray(picture)):
        [shown] = step(make_obs("<image>", [image])).observation.images
        np.testing.assert_array_equal(shown, expected)


def blank(*shape):
    return np.broadcast_to(np.uint8(0), shape)


@pytest.mark.parametrize(
    ("obs", "cause"),
    [
        (make_obs("<image>", [blank(20_000, 20_000, 3)]), "pixels, not 20000x20000"),
        (make_obs("<image>" * 9, [blank(4000, 4000, 3)] * 9), "pixels in all"),
        (make_obs("<image>", [blank(3, 32, 32)]), "channels last"),
        (make_obs("box " * 1_250_000), "1,048,576 characters"),
    ],
    ids=["frame", "frames", "channels first", "text"],
)
def test_an_observation_past_a_limit_is_refused(obs, cause, step):
    failure = step(obs)
    assert isinstance(failure, Failure)
    assert cause in failure.cause

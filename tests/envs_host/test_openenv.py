"""Episodes on servers that the real `openenv` package runs, on loopback."""

import base64
import json
from contextlib import closing

import pytest
from fastmcp import FastMCP
from openenv.core.env_server import Action, Environment, Observation, State, create_fastapi_app
from openenv.core.env_server.mcp_environment import MCPEnvironment
from openenv.core.env_server.mcp_types import CallToolAction, CallToolObservation

from tests import servers, toys
from tests.commands import metrics, run
from tests.training.test_host_runs import SMALL, written
from vagen_jax.envs_host.adapters.for_openenv import capacity
from vagen_jax.envs_host.settings import HostConfig
from vagen_jax.envs_host.workers.pool import Pool
from vagen_jax.inputs.pictures import png
from vagen_jax.rollout.host.protocol import Task


class Guess(Action):
    number: int


class Say(Action):
    message: str | None


class Move(Action):
    number: int
    loud: bool


class Hint(Observation):
    hint: str
    screen: str | list | None = None
    success: bool = False


class Guessing(Environment):
    SUPPORTS_CONCURRENT_SESSIONS = True

    def reset(self, seed=None, episode_id=None, screen=None):
        self.secret, picture = seed % 3, toys.picture(0)
        shown = {"png": base64.b64encode(png(picture)).decode(), "list": [[[9, 8, 7]] * 16] * 16}
        return Hint(hint="Guess.", screen=shown.get(screen), metadata={"secret": self.secret})

    def step(self, action, timeout_s=None):
        if isinstance(action, Say):
            return Hint(hint=f"You said {action.message}", reward=len(action.message))
        if action.number == 13:
            raise KeyError("unlucky")
        won = action.number == self.secret
        return Hint(hint="Yes." if won else "No.", reward=won or -0.5, done=won, success=True)

    @property
    def state(self):
        return State()


def serving(action=Guess, sessions=4):
    return servers.running(create_fastapi_app(Guessing, action, Hint, sessions))


@pytest.fixture
def pool():
    with closing(Pool(HostConfig())) as pool:
        yield pool


def answer(pool, text, episode=0):
    return pool.step({episode: f"<answer>{text}</answer>"})[episode]


def test_each_episode_has_its_own_session_and_the_servers_rewards(pool):
    with serving() as url:
        config = {"base_urls": [url], "goal": "Find it.", "reset": {"screen": "png"}}
        first, _ = pool.reset([Task("openenv", config, seed) for seed in (1, 2)])
        assert first.system.text.startswith('Find it.\nAn action is a value with this schema: {"t')
        assert first.observation.text == "hint: Guess.\nscreen: <image>\nsuccess: false"
        assert (first.observation.images[0] == toys.picture(0)).all()
        won, lost = answer(pool, 1, 0), answer(pool, 1, 1)
        assert (won.reward, won.done, won.info["success"]) == (1, True, True)
        assert (lost.reward, lost.done, lost.info.get("success")) == (-0.5, False, None)
        for slip in (answer(pool, "one", 1), pool.step({1: "2"})[1]):
            assert (slip.reward, slip.info["turn_skipped"]) == (0, True)
            assert slip.observation.text.startswith("That is not an action")
        broken = answer(pool, 13, 1)
        assert ("unlucky" in broken.cause, broken.is_outage) == (True, False)
        pool.finish()


@pytest.mark.parametrize(
    ("action", "text", "shown"),
    [(Say, "12", "You said 12"), (Move, json.dumps({"number": 0, "loud": True}), "Yes.")],
)
def test_an_action_is_text_or_json_as_the_schema_has_it(action, text, shown, pool):
    with serving(action) as url:
        pool.reset([Task("openenv", {"base_urls": url, "show": ["hint"]}, 0)])
        assert answer(pool, text).observation.text == shown
        pool.finish()


class Doubling(MCPEnvironment):
    state, _step_impl = Guessing.state, Guessing.step

    def __init__(self):
        (server := FastMCP("doubling")).tool(lambda text: text * 2, name="double")
        super().__init__(server)

    def reset(self, seed=None, episode_id=None):
        return Observation()


def test_the_tools_of_an_mcp_environment_are_listed_and_can_be_called(pool):
    with servers.running(create_fastapi_app(Doubling, CallToolAction, CallToolObservation)) as url:
        [opening] = pool.reset([Task("openenv", {"base_urls": url}, 0)])
        assert all(f'"{word}"' in opening.system.text for word in ("arguments", "double", "text"))
        called = json.dumps({"tool_name": "double", "arguments": {"text": "ab"}})
        assert "abab" in answer(pool, called).observation.text
        pool.finish()


def test_episodes_go_where_there_is_room_and_a_lost_server_is_an_outage(pool):
    with serving(sessions=1) as small, serving(sessions=2) as large:
        config = {"base_urls": [small, large], "reset": {"screen": "list"}}
        assert (capacity(config, 64), capacity(config, 2)) == (3, 2)
        for _ in range(3):
            openings = pool.reset([Task("openenv", config, 0)] * 3)
            assert [each.observation.images[0].shape for each in openings] == [(16, 16, 3)] * 3
    assert answer(pool, 0).is_outage
    assert "cannot reach" in pool.reset([Task("openenv", config, 0)])[0].cause


@pytest.mark.slow
def test_a_run_trains_on_a_server_with_less_room_than_a_batch(tmp_path, capsys):
    env = {"name": "openenv", "prompt_format": "no_think", "answers": ["0", "1", "2"]}
    config = written(tmp_path / "own.yaml", env=env, rollout={"constrained": True, "max_turns": 2})
    with serving() as url:
        keys = *SMALL, f"env.config.base_urls=[{url}]", "val.episodes=6"
        assert run("train", "--config", config, "--run-dir", tmp_path / "run", *keys) == 0
    assert "episodes 4 at a time" in capsys.readouterr().out
    for line in metrics(tmp_path / "run"):
        assert (line["train/environment_errors"], line["train/format_rate"]) == (0, 1)
        assert 0 < line["train/success"] < 1

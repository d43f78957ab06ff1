"""`evaluate --backend VENDOR`, through each SDK, against a local server."""

import itertools
import json
import threading

import numpy as np
import pytest

from tests.commands import contents, run
from tests.fakes import fake_vendors
from tests.fakes.fake_vendors import KEY_VARIABLES, VENDORS, Reply
from vagen_jax.envs_jax import make

MAP, KEY = ["SFFG", "FHFF"], "sk-not-a-real-key"
RIGHT = "<answer>right</answer>"
GAME = (
    *("--config", "frozenlake", f"env.desc={MAP}", "env.prompt_format=no_think"),
    *("env.cell_pixels=16", "rollout.max_turns=4", "val.episodes=4", "api.concurrency=2"),
)
SHORT = "rollout.prompt=short"


@pytest.fixture
def server(monkeypatch):
    with fake_vendors.serving(monkeypatch) as server:
        server.respond = lambda request: RIGHT
        yield server


def evaluate(server, vendor, out, *keys, status=0):
    where = "api.model=m", f"api.base_url={server.url_for(vendor)}"
    assert run("evaluate", "--backend", vendor, "--out", out, *GAME, *where, SHORT, *keys) == status
    return None if status else json.loads((out / "summary.json").read_text())


def episodes(out):
    return [json.loads(line) for line in (out / "episodes.jsonl").read_text().splitlines()]


def test_it_gets_the_full_prompt_by_default(server, tmp_path):
    where = "api.model=m", f"api.base_url={server.url_for('openai')}"
    assert run("evaluate", "--backend", "openai", "--out", tmp_path, *GAME, *where) == 0
    last = server.requests[-1]
    assert "green flag" in last.system
    assert last.system.endswith("<answer>up,right</answer>")
    assert last.texts[-1].startswith("Turn 3:\n<image>\n")
    assert "prompt: full" in (tmp_path / "config.yaml").read_text()


@pytest.mark.parametrize("vendor", VENDORS)
def test_it_is_shown_the_whole_game_and_wins_through_a_rate_limit(
    vendor, server, tmp_path, monkeypatch
):
    monkeypatch.setenv(KEY_VARIABLES[vendor], KEY)
    count = itertools.count()
    server.respond = lambda request: 429 if next(count) == 1 else RIGHT
    summary = evaluate(server, vendor, tmp_path, "api.temperature=0.5", "api.extra_body.Own=1")
    assert (summary["success_rate"], summary["n_episodes"], summary["n_errors"]) == (1, 4, 0)
    figures = summary["metrics"]
    assert (figures["format_rate"], figures["turns"], figures["reply_tokens"]) == (1, 3, 7)
    assert (figures["api_input_tokens"], figures["api_output_tokens"]) == (1200, 84)

    last, (env, _) = server.requests[-1], make("frozenlake", desc=MAP, cell_pixels=16)
    assert len(server.requests) == 13
    assert last.system.endswith("Reply as:\n<answer>moves</answer>")
    assert last.texts == ["Turn 1:\n<image>", RIGHT, "Turn 2:\n<image>", RIGHT, "Turn 3:\n<image>"]
    np.testing.assert_array_equal(last.turns[-1][1], env.draw(env.from_text(["FFSG", "FHFF"])))
    assert (last.key, last.max_tokens, last.body["Own"]) == (KEY, 2048, 1)
    assert last.body.get("generationConfig", last.body)["temperature"] == 0.5


@pytest.mark.parametrize("vendor", VENDORS)
def test_errors_are_no_losses_and_are_played_again(vendor, server, tmp_path, monkeypatch):
    monkeypatch.setenv(KEY_VARIABLES[vendor], KEY)
    # The first two episodes fail, and the other two lose.
    mishaps = iter([500, b"{}", Reply(None), Reply(RIGHT, is_cut_off=True)])
    server.respond = lambda request: next(mishaps, f"I know {KEY} \ud800")
    keys = "api.retries=0", "api.concurrency=4"
    summary = evaluate(server, vendor, tmp_path, *keys)
    assert (summary["n_episodes"], summary["n_errors"], summary["n_model_errors"]) == (2, 2, 2)
    assert {cause.partition("server: ")[2] for cause in summary["errors"]} == {
        "HTTP 500: no, [key]",
        "a response that is not a chat completion",
    }
    assert (summary["success_rate"], summary["metrics"]["format_rate"]) == (0, 0)
    assert summary["metrics"]["cut_off_rate"] == 1 / 8
    assert not any(KEY.encode() in content for content in contents(tmp_path).values())

    server.respond, lost = lambda request: RIGHT, [e for e in episodes(tmp_path) if e["turns"]]
    summary = evaluate(server, vendor, tmp_path, "api.retries=1")
    assert (summary["n_episodes"], summary["n_errors"], summary["success_rate"]) == (4, 0, 0.5)
    assert [each for each in episodes(tmp_path) if not each["success"]] == lost
    assert not (tmp_path / "progress.jsonl").exists()


@pytest.mark.parametrize("vendor", VENDORS)
def test_a_wrong_key_stops_it_at_once_and_silence_is_an_error(vendor, server, tmp_path, capsys):
    server.respond = lambda request: 401
    evaluate(server, vendor, tmp_path, status=2)
    assert f"check the key in ${KEY_VARIABLES[vendor]}" in capsys.readouterr().err
    assert len(server.requests) == 2

    over = threading.Event()
    server.respond = lambda request: over.wait()
    evaluate(server, vendor, tmp_path, "api.timeout=0.2", "api.retries=0", status=1)
    over.set()
    assert "no answer within api.timeout" in capsys.readouterr().err


def test_an_outage_loses_no_episode_and_no_other_model_may_use_them(server, tmp_path, capsys):
    count, keys = itertools.count(), ("api.retries=0", "host.max_failure_rate=0.2")
    server.respond = lambda request: RIGHT if next(count) < 6 else 503
    evaluate(server, "openai", tmp_path, *keys, status=1)
    assert "2 of 4 episodes ended in an error" in capsys.readouterr().err

    before, server.respond = contents(tmp_path), lambda request: RIGHT
    for change in ("api.model=n", "api.temperature=1", "env.is_slippery=true", "--repeats=2"):
        evaluate(server, "openai", tmp_path, change, status=2)
        assert f"({change.partition('=')[0].strip('-')} is " in capsys.readouterr().err
    assert contents(tmp_path) == before

    with (tmp_path / "progress.jsonl").open("a") as journal:
        journal.write('{"record": {"epis')  # As a kill leaves it.
    server.requests.clear()
    assert evaluate(server, "openai", tmp_path)["success_rate"] == 1
    assert len(server.requests) == 6


@pytest.mark.parametrize(
    ("vendor", "message"),
    [
        ("openai", "This model's maximum context length is 4096 tokens."),
        ("anthropic", "prompt is too long: 200001 tokens > 200000 maximum"),
        ("gemini", "The input token count (9) exceeds the maximum number of tokens allowed (8)."),
    ],
    ids=VENDORS,
)
def test_outgrowing_the_context_is_a_loss(vendor, message, server, tmp_path):
    server.respond = lambda request: RIGHT if len(request.turns) < 5 else (400, message)
    summary = evaluate(server, vendor, tmp_path, "val.episodes=2")
    assert (summary["success_rate"], summary["n_episodes"], summary["n_errors"]) == (0, 2, 0)
    assert [len(each["turns"]) for each in episodes(tmp_path)] == [2, 2]


def test_an_episode_that_always_fails_does_not_hold_up_the_rest(server, tmp_path):
    keys = "api.concurrency=1", "api.retries=0"
    server.respond = lambda request: 503
    evaluate(server, "openai", tmp_path, *keys, status=1)
    count = itertools.count()
    server.respond = lambda request: RIGHT if next(count) < 9 else 503
    summary = evaluate(server, "openai", tmp_path, *keys)
    assert [each["success"] for each in episodes(tmp_path)] == [None, True, True, True]
    [warning] = summary["warnings"]
    assert "HTTP 503" in warning
    assert "as losses they would make the success rate 0.750" in warning


def test_without_concat_it_sees_only_its_window(server, tmp_path):
    evaluate(server, "openai", tmp_path, "harness.name=no_concat", "harness.window=1")
    assert server.requests[-1].texts == ["Turn 2:\n<image>", RIGHT, "Turn 3:\n<image>"]


def test_it_is_asked_for_a_summary_when_its_own_count_nears_the_budget(server, tmp_path):
    def respond(request):
        text = "Two right." if request.texts[-1].startswith("Sum up") else RIGHT
        return Reply(text, read=100 * len(request.turns))

    server.respond = respond
    keys = "harness.name=compact", "harness.compact_budget=500", "harness.compact_summary_budget=9"
    summary = evaluate(server, "openai", tmp_path, *keys, "val.episodes=1")
    assert (summary["success_rate"], summary["metrics"]["summaries"]) == (1, 1)
    *_, asked, last = server.requests
    assert (len(asked.turns), asked.max_tokens) == (5, 9)
    assert last.texts == ["Summary:\nTwo right.\nTurn 3:\n<image>"]


def test_what_is_missing_is_named(server, tmp_path, capsys):
    assert run("evaluate", "--backend", "gemini", "--out", tmp_path / "out", *GAME) == 2
    assert "needs api.model" in capsys.readouterr().err
    assert (
        run("evaluate", "--backend", "gemini", "--out", tmp_path / "out", *GAME, "api.model=m") == 2
    )
    assert "needs a key in $GEMINI_API_KEY" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()

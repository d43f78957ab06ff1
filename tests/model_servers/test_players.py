"""What `evaluate` makes of the answers that real servers give."""

import itertools
import json
import threading

import pytest

from tests.commands import contents, run
from tests.evaluation.test_api_models import KEY, RIGHT, episodes, evaluate
from tests.fakes import fake_vendors
from tests.fakes.fake_openai import completion, error, skip_sleeps
from tests.fakes.fake_vendors import KEY_VARIABLES, VENDORS, Raw, Reply
from vagen_jax.envs_host.base import GymImageEnv, make_obs

WIN = "<answer>right,right,right</answer>"
THINKING = "env.prompt_format=free_think"


class Asker(GymImageEnv):
    async def reset(self, seed):
        return make_obs("Your move?"), {}

    async def system_prompt(self):
        return make_obs("Reason within <think> and </think> first.")

    async def step(self, action_str):
        return make_obs("Over."), 0.0, True, {}


@pytest.fixture
def server(monkeypatch):
    with fake_vendors.serving(monkeypatch) as server:
        yield server


def in_turn(*responses):
    """With one turn to an episode, each episode gets one of them."""
    queue = iter(responses)
    return lambda request: Raw(*next(queue))


def replies(out):
    return [turn["reply"] for episode in episodes(out) for turn in episode["turns"]]


def test_every_servers_wording_of_an_overflow_is_a_loss(server, tmp_path):
    overflows = [
        error(400, "The decoder prompt (length 5000) is longer than the maximum model length of 9"),
        error(400, "Input length (5000 tokens) exceeds the maximum allowed length (4096 tokens)."),
        error(400, "Too many.", type="exceed_context_size_error"),
        error(400, "Please reduce the length of the messages or completion."),
        error(400, "This model's maximum prompt length is 4096 but the request contains 5000."),
        error(400, "Input is too long for requested model."),
        error(413, "Request exceeds the maximum allowed number of bytes."),
        error(500, "the input length exceeds the context length"),
        error(200, "Provider returned error", code=400, metadata={"raw": "prompt is too long"}),
        (422, '{"error": "`inputs` tokens + `max_new_tokens` must be <= 4096. Given: 5000"}'),
    ]
    overflow, count = in_turn(*overflows), len(overflows)
    server.respond = lambda request: RIGHT if len(request.turns) == 1 else overflow(request)
    summary = evaluate(server, "openai", tmp_path, f"val.episodes={count}", "api.retries=0")
    assert (summary["success_rate"], summary["n_episodes"], summary["n_errors"]) == (0, count, 0)
    assert summary["metrics"]["stop_context_limit"] == 1


def test_a_thought_that_the_server_parsed_out_is_put_back(server, tmp_path):
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": "Go."}]}
    server.respond = in_turn(
        completion(WIN, reasoning_content="Go."),
        completion(WIN, reasoning="Go."),
        completion([thought, {"type": "text", "text": WIN}]),
        completion(f"<think>Go.</think>{WIN}", reasoning="Hidden."),
    )
    assert evaluate(server, "openai", tmp_path, THINKING)["metrics"]["format_rate"] == 1
    assert replies(tmp_path) == [f"<think>Go.</think>{WIN}"] * 4


@pytest.mark.parametrize("vendor", ["anthropic", "gemini"])
def test_a_vendors_thinking_block_counts_as_the_thought(vendor, server, tmp_path):
    server.respond = lambda request: WIN
    summary = evaluate(server, vendor, tmp_path, THINKING)
    assert (summary["success_rate"], summary["metrics"]["format_rate"]) == (1, 1)


@pytest.mark.parametrize(
    ("name", "thought", "text"),
    [
        ("no_think", "Go.", WIN),
        ("grounding", "<observation>Ice.</observation><reasoning>Go.</reasoning>", WIN),
        ("wm", "<observation>Ice.</observation>Go.", f"{WIN}<prediction>Won.</prediction>"),
        ("wm", "Go.", f"<observation>Ice.</observation>{WIN}<prediction>Won.</prediction>"),
    ],
)
def test_a_thought_goes_where_the_format_has_it(name, thought, text, server, tmp_path):
    server.respond = lambda request: Raw(*completion(text, reasoning=thought))
    summary = evaluate(server, "openai", tmp_path, f"env.prompt_format={name}")
    assert (summary["success_rate"], summary["metrics"]["format_rate"]) == (1, 1)


def test_an_answer_that_is_only_thought_of_is_not_played(server, tmp_path):
    server.respond = in_turn(
        completion("<answer>down</answer>", reasoning=f"Maybe {WIN}"),
        completion(None, "length", reasoning=f"Maybe {WIN}"),
    )
    keys = THINKING, "env.strict_format=false", "rollout.max_turns=1", "val.episodes=2"
    summary = evaluate(server, "openai", tmp_path, *keys)
    assert (summary["success_rate"], summary["metrics"]["format_rate"]) == (0, 0.5)


def test_a_long_thought_is_shortened_and_its_answer_is_played(server, tmp_path):
    long = "Hm, \u00e9. " * 10_000
    server.respond = in_turn(
        completion(WIN, reasoning=long), completion(f"<think>{long}</think>{WIN}")
    )
    keys = THINKING, "api.max_reply_tokens=64", "val.episodes=2"
    summary = evaluate(server, "openai", tmp_path, *keys)
    assert (summary["success_rate"], summary["metrics"]["format_rate"]) == (1, 1)


def test_a_reply_that_the_model_spoilt_is_a_bad_format_and_no_error(server, tmp_path):
    spoilt = [
        completion(WIN, "content_filter"),
        completion([{"type": "refusal", "refusal": "No."}]),
        completion(None, "tool_calls", tool_calls=[]),
        completion("x" * 4_000_000 + WIN),
        error(500, "Failed to parse input at pos 13: <|channel>"),
        error(500, "unexpected tokens remaining in message header"),
    ]
    server.respond = in_turn(*spoilt)
    keys = "rollout.max_turns=1", "api.max_reply_tokens=8", "api.retries=0", "val.episodes=6"
    summary = evaluate(server, "openai", tmp_path, *keys)
    assert (summary["success_rate"], summary["n_episodes"], summary["n_errors"]) == (0, 6, 0)
    assert summary["metrics"]["format_rate"] == 0


def test_replies_that_are_cut_off_are_warned_of_with_their_budget(server, tmp_path, capsys):
    server.respond = lambda request: Reply("Let me see", is_cut_off=True)
    [warning] = evaluate(server, "openai", tmp_path, "api.max_reply_tokens=16")["warnings"]
    assert warning.startswith("100% of the replies were cut off")
    assert "api.max_reply_tokens=16" in capsys.readouterr().out


def test_a_usage_without_counts_does_not_spoil_a_reply(server, tmp_path):
    body = json.loads(completion(WIN)[1]) | {"usage": {"prompt_tokens": None}}
    server.respond = lambda request: Raw(200, json.dumps(body))
    assert evaluate(server, "openai", tmp_path)["success_rate"] == 1


@pytest.mark.parametrize(
    ("mishap", "is_loss"),
    [
        (error(400, "At most 1 image(s) may be provided in one prompt."), True),
        (error(403, "Your input was flagged by moderation."), True),
        (error(500), True),
        (error(504), True),
        ((200, "{}"), True),
        (error(429), False),
        (error(503), False),
    ],
    ids=str,
)
def test_an_error_that_the_model_may_have_caused_is_a_loss(mishap, is_loss, server, tmp_path):
    """One episode does not win at once, and meets the error on its second turn."""
    openings = iter([RIGHT, WIN, WIN, WIN])
    server.respond = lambda request: next(openings) if len(request.turns) == 1 else Raw(*mishap)
    summary = evaluate(server, "openai", tmp_path, "api.retries=0")
    assert (summary["success_rate"], summary["n_episodes"]) == ((0.75, 4) if is_loss else (1, 3))
    assert (summary["metrics"]["success"], summary["n_errors"]) == (summary["success_rate"], 1)
    assert [each["success"] for each in episodes(tmp_path)].count(False) == is_loss


def test_a_model_that_thinks_past_the_deadline_loses(server, tmp_path):
    count, over = itertools.count(), threading.Event()
    server.respond = lambda request: WIN if next(count) else over.wait()
    summary = evaluate(server, "openai", tmp_path, "api.deadline=3", "api.concurrency=4")
    over.set()
    assert (summary["success_rate"], summary["n_episodes"]) == (0.75, 4)


@pytest.mark.parametrize("vendor", VENDORS)
def test_a_huge_response_is_refused_and_is_a_loss(vendor, server, tmp_path):
    count, huge = itertools.count(), Raw(*completion("x" * 9 * 2**20))
    server.respond = lambda request: WIN if next(count) else huge
    summary = evaluate(server, vendor, tmp_path)
    assert (summary["success_rate"], summary["n_episodes"], len(server.requests)) == (0.75, 4, 4)
    assert "a response of more than 8 MiB" in summary["warnings"][0]


@pytest.mark.parametrize("vendor", VENDORS)
def test_a_refusal_is_shown_with_its_reason(vendor, server, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv(KEY_VARIABLES[vendor], KEY)
    server.respond = lambda request: (400, f"Only one picture is allowed. \x1b[2J{KEY}")
    evaluate(server, vendor, tmp_path, status=1)
    printed = capsys.readouterr().err
    assert "HTTP 400: Only one picture is allowed. [key]" in printed
    assert not any(KEY.encode() in content for content in contents(tmp_path).values())


DAILY = [{"violations": [{"quotaId": "GenerateRequestsPerDayPerProjectPerModel-FreeTier"}]}]


@pytest.mark.parametrize(
    ("vendor", "response", "advice"),
    [
        ("gemini", error(400, details=[{"reason": "API_KEY_INVALID"}]), "key in $GEMINI_API_KEY"),
        ("gemini", error(429, "You exceeded your current quota.", details=DAILY), "credit"),
        ("anthropic", error(400, "Your credit balance is too low."), "the account's credit"),
        ("openai", error(429, code="insufficient_quota"), "the account's credit"),
        ("openai", error(200, code=402), "the account's credit"),
    ],
)
def test_what_no_retry_mends_stops_it_at_once(vendor, response, advice, server, tmp_path, capsys):
    server.respond = lambda request: Raw(*response)
    evaluate(server, vendor, tmp_path, "api.retries=1", status=2)
    assert advice in capsys.readouterr().err
    assert len(server.requests) == 2


def test_geminis_retry_delay_is_waited_out(server, tmp_path, monkeypatch):
    delay = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "20s"}
    busy, waits = Raw(*error(429, "Slow down.", details=[delay])), skip_sleeps(monkeypatch)
    server.respond = lambda request: WIN if sum(waits) >= 20 else busy
    summary = evaluate(server, "gemini", tmp_path, "api.retries=2", "val.episodes=1")
    assert (summary["success_rate"], waits) == (1, [20])


def test_a_server_that_refuses_max_completion_tokens_is_sent_max_tokens(server, tmp_path):
    detail = [{"loc": ["body", "max_completion_tokens"], "msg": "Extra inputs are not permitted"}]
    refusal = Raw(422, json.dumps({"object": "error", "message": {"detail": detail}}))
    server.respond = lambda request: refusal if "max_completion_tokens" in request.body else RIGHT
    assert evaluate(server, "openai", tmp_path / "a", "val.episodes=1")["success_rate"] == 1
    assert [each.body.get("max_tokens") for each in server.requests] == [None, 2048, 2048, 2048]

    server.requests.clear()
    evaluate(server, "openai", tmp_path / "b", "val.episodes=1", "api.max_tokens_field=max_tokens")
    assert [each.body.get("max_tokens") for each in server.requests] == [2048] * 3


def test_a_secret_in_extra_body_is_sent_but_never_kept(server, tmp_path):
    secret, count = "a-secret-of-the-test", itertools.count()
    server.respond = lambda request: WIN if next(count) else (400, f"Not with {secret}.")
    evaluate(server, "openai", tmp_path, f"api.extra_body.login.api_key={secret}")
    assert server.requests[0].body["login"] == {"api_key": secret}
    assert not any(secret.encode() in content for content in contents(tmp_path).values())


def test_a_garbled_reply_does_not_stop_the_compact_harness(server, tmp_path):
    count, garbled = itertools.count(), Raw(*error(500, "error parsing tool call: raw='up'"))
    server.respond = lambda request: WIN if next(count) else garbled
    keys = "harness.name=compact", "harness.compact_budget=500", "val.episodes=1"
    summary = evaluate(server, "openai", tmp_path, *keys)
    assert (summary["success_rate"], summary["metrics"]["format_rate"]) == (1, 0.5)


def test_an_environment_with_its_own_format_gets_the_thought_if_it_asks(server, tmp_path):
    server.respond = lambda request: Raw(*completion(WIN, reasoning="Go."))
    (config := tmp_path / "asker.yaml").write_text(
        "env: {name: 'tests.model_servers.test_players:Asker'}"
    )
    command = "evaluate", "--backend", "openai", "--config", config, "--out", tmp_path / "out"
    keys = "api.model=m", f"api.base_url={server.url_for('openai')}", "val.episodes=1"
    assert run(*command, *keys) == 0
    assert replies(tmp_path / "out") == [f"<think>Go.</think>{WIN}"]


def test_a_rerun_plays_an_outage_again_and_gives_no_second_try_at_a_loss(server, tmp_path):
    openings, mishaps = iter([RIGHT, RIGHT, WIN, WIN]), in_turn(error(500), error(503))
    server.respond = lambda request: next(openings) if len(request.turns) == 1 else mishaps(request)
    keys = "api.retries=0", "api.concurrency=4"
    assert evaluate(server, "openai", tmp_path, *keys)["n_episodes"] == 3
    server.respond = lambda request: WIN
    summary = evaluate(server, "openai", tmp_path, *keys)
    assert (summary["success_rate"], summary["n_episodes"]) == (0.75, 4)
    assert not (tmp_path / "progress.jsonl").exists()

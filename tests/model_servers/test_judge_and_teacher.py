"""What the judge and the teacher make of the answers that real servers give."""

import gzip
import json
import time
from email.utils import formatdate

import pytest

from tests.commands import run
from tests.fakes.fake_openai import completion, error, skip_sleeps
from tests.judge.test_api import KEY, RIGHT, TRUTH, judge_on, scores
from vagen_jax.judge.model.questions import Case


def failures(judge, *texts):
    judgements = judge.judge([Case(text, TRUTH) for text in texts or ["a note"]]).judgements
    return [each.answer.failure for each in judgements]


def test_a_judge_that_only_thinks_is_cut_off_and_can_be_told_not_to_think(api, capsys):
    def respond(_):
        thinks = api.requests[-1].get("chat_template_kwargs") != {"enable_thinking": False}
        return completion(None, "length", reasoning_content="Hmm") if thinks else completion("end")

    api.respond = respond
    command = "judge", "--config", "sokoban", "--samples", 8, "judge.kind=api", "judge.model=m"
    command += (f"judge.base_url={api.url}",)
    assert run(*command) == 1
    assert "8 x an answer cut off at judge.max_answer_tokens=512" in capsys.readouterr().out
    assert run(*command, "judge.extra_body.chat_template_kwargs.enable_thinking=false") == 0


def test_a_teacher_gets_its_extra_body_and_its_servers_reason_is_shown(api, tmp_path, capsys):
    api.respond = lambda _: error(400, "Effort is not supported.")
    command = "demonstrate", "--config", "sokoban", "--out", tmp_path / "a.jsonl", "--episodes", 2
    keys = "teacher.model=m", f"teacher.base_url={api.url}", "teacher.extra_body.effort=low"
    assert run(*command, "env.prompt_format=rlvmr", *keys) == 1
    assert "HTTP 400: Effort is not supported; check teacher.model" in capsys.readouterr().err
    assert api.requests[0]["effort"] == "low"


def test_an_answer_may_be_a_list_of_parts(api):
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": "box above left"}]}
    api.respond = lambda _: completion([thought, {"type": "text", "text": RIGHT}])
    assert scores(judge_on(api), "a note") == [1.0]


@pytest.mark.parametrize(
    ("response", "failure"),
    [
        (error(500, "Out of memory."), "HTTP 500: Out of memory."),
        ((500, '{"error": "Out of memory."}'), "HTTP 500: Out of memory."),
        ((500, '{"object": "error", "message": "Out of memory."}'), "HTTP 500: Out of memory."),
        ((500, '[{"error": {"message": "Out of memory."}}]'), "HTTP 500: Out of memory."),
        ((500, '{"detail": [{"loc": ["body", "n"], "msg": "Odd"}]}'), "HTTP 500: body.n: Odd"),
        ((502, "<html>\n<h1>Bad Gateway</h1></html>"), "HTTP 502: Bad Gateway"),
        ((500, "[" * 100_000), "HTTP 500: " + "[" * 297 + "..."),
        (error(200, "Upstream is down.", code=502), "HTTP 502: Upstream is down."),
        (error(500, "a\x1b[31m\x9b\u202e\ud800\r\nb"), "HTTP 500: a b"),
        (error(500, "x" * 290 + KEY), "HTTP 500: " + "x" * 290 + "[key]"),
        (error(500, "Not sk-someone-elses-key"), "HTTP 500: Not [key]"),
        (completion(RIGHT, "abort"), "a reply that the server broke off (abort)"),
        (completion(None, refusal="No."), "a refusal"),
        (completion(None, reasoning="Hmm"), "a thought and no answer"),
    ],
    ids=range(14),
)
def test_a_failure_has_the_servers_reason_as_short_inert_text(api, response, failure, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    api.respond = lambda _: response
    assert failures(judge_on(api, retries=0)) == [failure]


def test_reasons_that_differ_only_in_their_numbers_count_as_one(api):
    api.respond = lambda _: error(429, f"Request req_{len(api.requests)}a must wait.")
    found = failures(judge_on(api, retries=0, concurrency=1), "a", "b")
    assert found == ["HTTP 429: Request req_1a must wait."] * 2


def test_an_error_with_status_200_is_tried_again(api, monkeypatch):
    skip_sleeps(monkeypatch)
    broken = json.loads(completion("box", "error")[1])
    broken["choices"][0]["error"] = {"code": 502, "message": "Lost the provider."}
    responses = iter([error(200, code=429), (200, json.dumps(broken)), completion(RIGHT)])
    api.respond = lambda _: next(responses)
    assert scores(judge_on(api), "a note") == [1.0]


def test_a_delay_is_waited_out_only_within_the_deadline(api, monkeypatch):
    waits, now = skip_sleeps(monkeypatch), 1_700_000_000
    monkeypatch.setattr(time, "time", lambda: now)
    delays = iter([200, formatdate(now + 300, usegmt=True), 5000])
    api.respond = lambda _: (*error(429), {"Retry-After": next(delays)})
    assert failures(judge_on(api, retries=5, deadline=1000)) == ["HTTP 429: no"]
    assert waits == [200, 300]


@pytest.mark.parametrize(
    ("status", "headers"),
    [(200, {"Content-Length": 10**8}), (200, {}), (500, {}), (200, {"Content-Encoding": "gzip"})],
)
def test_a_huge_response_is_refused(api, status, headers):
    content = completion("x" * 9 * 2**20)[1].encode()
    content = gzip.compress(content) if "Content-Encoding" in headers else content
    api.respond = lambda _: (status, content, headers)
    assert failures(judge_on(api)) == ["a response of more than 8 MiB"]
    assert len(api.requests) == 1


def test_a_server_that_ignores_max_completion_tokens_is_sent_max_tokens_too(api):
    def respond(_):
        limit = api.requests[-1].get("max_tokens")
        body = json.loads(completion(RIGHT, "length" if limit else "stop")[1])
        return 200, json.dumps(body | {"usage": {"completion_tokens": limit or 100}})

    api.respond = respond
    assert scores(judge_on(api, max_answer_tokens=4, concurrency=1), "a", "b") == [None, None]
    assert [each.get("max_tokens") for each in api.requests] == [None, 4, 4]


def test_a_teachers_thinking_is_not_taken_for_its_answer(api, tmp_path, capsys):
    def respond(text):
        turns = [each | {"tag": "explore", "thought": "Push."} for each in json.loads(text)]
        return completion(f"<think>The box is at [2, 3].</think>{json.dumps(turns)}")

    api.respond = respond
    command = "demonstrate", "--config", "sokoban", "--out", tmp_path / "a.jsonl", "--episodes", 2
    keys = "env.prompt_format=rlvmr", "teacher.model=m", f"teacher.base_url={api.url}"
    assert run(*command, *keys) == 0
    assert "wrote 2 episodes" in capsys.readouterr().out

"""Each side of the remote protocol, against the other as VAGEN's own code speaks it."""

import email
import email.policy
import io
import json
import socket
import subprocess
import threading
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from tests import servers, toys
from tests.commands import ROOT, run, script
from vagen_jax.envs_host.remote import wire
from vagen_jax.envs_host.settings import HostConfig
from vagen_jax.envs_host.workers.pool import Pool
from vagen_jax.errors import InputError
from vagen_jax.inputs.pictures import read_picture
from vagen_jax.rollout.host.protocol import Failure, Task

http = httpx.Client(trust_env=False, timeout=120)


def parts_of(content_type, body):
    head = f"Content-Type: {content_type}\r\n\r\n".encode()
    return list(email.message_from_bytes(head + body, policy=email.policy.HTTP).iter_parts())


def post(url, data, **options):
    part = None, json.dumps(data), "application/json; charset=utf-8"
    return http.post(url, files={"data": part}, **options)


def read(reply):
    assert reply.status_code == 200, reply.text
    assert reply.headers["content-type"].startswith('multipart/mixed; boundary="gym_env_')
    data, *images = parts_of(reply.headers["content-type"], reply.content)
    assert data.get_content_type() == "application/json"
    assert [(each.get_filename(), each.get_content_type()) for each in images] == [
        (f"{number}.png", "image/png") for number in range(len(images))
    ]
    pictures = [Image.open(io.BytesIO(each.get_payload(decode=True))) for each in images]
    return json.loads(data.get_payload(decode=True)), pictures


def call(url, session, method, **params):
    return post(f"{url}/call", {"session_id": session, "method": method, "params": params})


def test_a_whole_session_by_the_command(monkeypatch):
    monkeypatch.setenv("GYM_API_KEY", "sesame")
    command = script("serve-env", toys.GALLERY, "--port", 0, "images=3")
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().split()[3].rstrip(",")
            assert url.startswith("http://127.0.0.1:")
            health = {"ok": True, "service": "gym-env-service", "max_inflight": "unlimited"}
            assert http.get(f"{url}/health").json() == health
            for key in ({}, {"X-API-Key": "sesam"}):
                assert post(f"{url}/connect", {}, headers=key).status_code == 401
                assert http.get(f"{url}/sessions", headers=key).status_code == 401
            assert http.get(f"{url}/sessions?token=sesame").json()["num_sessions"] == 0

            monkeypatch.setitem(http.headers, "X-API-Key", "sesame")
            opened, pictures = read(post(f"{url}/connect", {"env_config": {}, "seed": 5}))
            session = opened["session_id"]
            assert (len(session), opened["info"]) == (32, {})
            assert opened["obs"].count("<image>") == len(pictures) > 0
            prompt, [picture] = read(call(url, session, "system_prompt"))
            assert prompt["obs"].startswith("Say up")
            np.testing.assert_array_equal(picture, toys.picture(0))
            read(call(url, session, "reset", seed=3))
            stepped, _ = read(call(url, session, "step", action_str="up"))
            assert (stepped["reward"], stepped["done"]) == (1, False)
            assert stepped["info"]["is_success"]
            [listed] = http.get(f"{url}/sessions").json()["sessions"]
            assert listed["session_id"] == session
            assert read(call(url, session, "close")) == ({"closed": True}, [])
            assert call(url, session, "step", action_str="up").status_code == 404
        finally:
            server.terminate()


def test_the_servers_refusals():
    with servers.serving(toys.FAULTY, max_sessions=1, max_body_bytes=2000) as url:
        broken = post(f"{url}/connect", {"env_config": {"faults": {"1": "at reset"}}, "seed": 1})
        assert (broken.status_code, broken.json()["detail"]) == (
            500,
            "reset raised OSError: no licence",
        )
        session = read(post(f"{url}/connect", {"env_config": {"faults": {}}}))[0]["session_id"]
        refusals = [
            (503, post(f"{url}/connect", {})),
            (400, post(f"{url}/call", {"method": "close"})),
            (400, post(f"{url}/connect", {"name": "sokoban"})),
            (400, post(f"{url}/call", [])),
            (400, http.post(f"{url}/call", json={})),
            (400, call(url, session, "step", action_str="before any reset")),
            (400, call(url, session, "reset", seed="1")),
            (500, call(url, session, "__init__")),
            (413, call(url, session, "step", action_str="up" * 1000)),
            (413, http.post(f"{url}/call", content=iter([b"up" * 600] * 2))),
            (403, post(f"{url}/connect", {}, headers={"Origin": "http://127.0.0.1:1"})),
        ]
        assert [reply.status_code for _, reply in refusals] == [status for status, _ in refusals]
        assert all(reply.json()["detail"] for _, reply in refusals)
        read(call(url, session, "reset", seed=1))


def test_an_idle_session_makes_room_and_a_client_cannot_name_code():
    defaults = {"id": "CartPole-v1"}
    with servers.serving("gymnax", defaults, max_sessions=1, session_timeout=1e-3) as url:
        first = read(post(f"{url}/connect", {}))[0]["session_id"]
        while http.get(f"{url}/sessions").json()["num_sessions"]:
            pass
        assert call(url, first, "close").status_code == 404
        assert post(f"{url}/connect", {"env_config": {"id": toys.GALLERY}}).status_code == 400


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("sokobam", "did you mean 'sokoban'"),
        ("sokoban --port 70000 board=2024-01-01", "config.board"),
        ("remote", "has a server already"),
        ("sokoban --host 0.0.0.0 --port 70000", "set a key in GYM_API_KEY"),
        ("sokoban --port 70000", "cannot listen"),
        ("sokoban --port 0 dim_rom=[6,6]", "did you mean 'dim_room'"),
        ("sokoban --max-sessions 0", "--max-sessions: should be greater"),
    ],
)
def test_bad_arguments(arguments, message, capsys, monkeypatch):
    monkeypatch.delenv("GYM_API_KEY", raising=False)
    assert run("serve-env", *arguments.split()) == 2
    assert message in capsys.readouterr().err


@contextmanager
def vagens_server(mishaps):
    """Yields its URL and the requests that it had. `mishaps` lists each method's, in order."""
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            [part] = parts_of(self.headers["Content-Type"], body)
            assert part.get_content_type() == "application/json"
            asked = json.loads(part.get_payload(decode=True))
            method = asked.get("method", "connect")
            seen.append((method, asked, self.headers["X-API-Key"]))
            mishap = mishaps[method].pop(0) if mishaps.get(method) else None
            if mishap == "hangs up":
                return
            if mishap == "stalls":
                self.rfile.read()
                return
            Image.new("RGBA", (3, 2), (9, 8, 7, 255)).save(png := io.BytesIO(), "PNG")
            data = {"session_id": "a" * 32, "obs": "<image>", "reward": 2, "done": True, "info": {}}
            self.send_response(mishap if isinstance(mishap, int) else 200)
            self.send_header("Content-Type", 'multipart/mixed; boundary="b"')
            self.end_headers()
            whole = (
                b"--b\r\nContent-Type: application/json\r\n\r\n%b\r\n" % json.dumps(data).encode()
            )
            whole += b"--b\r\nContent-Type: image/png\r\n\r\n%b\r\n--b--\r\n" % png.getvalue()
            self.wfile.write(whole[:-20] if mishap == "stops short" else whole)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", seen
        server.shutdown()


def play_one_step(**config):
    with closing(Pool(HostConfig())) as pool:
        [opening] = pool.reset([Task("RemoteEnv", {"backoff": 0} | config, 7)])
        return opening if isinstance(opening, Failure) else pool.step({0: "go"})[0]


def test_the_client_retries_what_is_safe_and_forwards_the_other_keys():
    with vagens_server({"connect": [503, "hangs up"], "system_prompt": [502]}) as (url, seen):
        outcome = play_one_step(base_urls=f"{url}/", token="key", scene=3)
    assert outcome.reward == 2
    np.testing.assert_array_equal(outcome.observation.images, np.full((1, 2, 3, 3), [9, 8, 7]))
    methods, requests, keys = zip(*seen, strict=True)
    assert methods == (*["connect"] * 3, *["system_prompt"] * 2, "step", "close")
    assert requests[0] == {"env_config": {"scene": 3}, "seed": 7}
    assert requests[-2] == {
        "session_id": "a" * 32,
        "method": "step",
        "params": {"action_str": "go"},
    }
    assert set(keys) == {"key"}


@pytest.mark.parametrize("mishap", [500, 503, "hangs up", "stalls", "stops short"])
def test_a_step_is_never_sent_twice(mishap):
    with vagens_server({"step": [mishap]}) as (url, seen):
        outcome = play_one_step(base_urls=url, timeout=2)
    assert isinstance(outcome, Failure)
    assert [method for method, *_ in seen].count("step") == 1


def test_connecting_fails_over_but_does_not_repeat_a_refusal(tmp_path):
    with socket.socket() as deaf, vagens_server({"connect": [401]}) as (url, seen):
        assert "status 401" in play_one_step(base_urls=[url]).cause
        assert len(seen) == 1
        deaf.bind(("127.0.0.1", 0))
        urls = tmp_path / "urls.txt"
        urls.write_bytes(
            f"\ufeffhttp://127.0.0.1:{deaf.getsockname()[1]}\r\n\r\n{url}\r\n".encode()
        )
        assert [play_one_step(url_file=str(urls)).reward for _ in range(2)] == [2, 2]


def test_retries_are_counted_and_logged(capsys):
    with vagens_server({"connect": [503] * 9}) as (url, seen):
        failure = play_one_step(base_urls=url, retries=2, log_retries=True)
    assert (len(seen), failure.is_outage) == (3, True)
    assert f"{url}: status 503" in failure.cause
    assert capsys.readouterr().out.count(f"retrying connect, after {url}: status 503") == 2


def test_connecting_fails_over_after_so_many_failures():
    busy = [503] * 9
    with vagens_server({"connect": busy}) as one, vagens_server({"connect": busy}) as two:
        play_one_step(base_urls=[one[0], two[0]], retries=3, failover_after_failures=3)
    assert sorted([len(one[1]), len(two[1])]) == [1, 3]


def test_a_message_may_have_only_so_many_parts():
    images = [toys.picture(2)] * wire.MAX_PARTS
    assert len(wire.decode(*wire.encode("mixed", {}, images[1:]))[1]) == wire.MAX_PARTS - 1
    with pytest.raises(wire.BadMessage, match="more than 257 parts"):
        wire.decode(*wire.encode("mixed", {}, images))


@settings(max_examples=60)
@given(st.data())
def test_a_damaged_message_is_read_or_refused(data):
    content_type, body = wire.encode("mixed", {"obs": "é\r\n--"}, [toys.picture(2)])
    assert wire.decode(content_type, body)[0] == {"obs": "é\r\n--"}
    at, size = (data.draw(st.integers(0, most)) for most in (len(body), 30))
    try:
        found, files = wire.decode(
            content_type, body[:at] + data.draw(st.binary()) + body[at + size :]
        )
        sizes = [read_picture(file, wire.IMAGE_FORMATS).size for file in files]
    except (wire.BadMessage, InputError):
        return
    assert isinstance(found, dict)
    assert sizes in ([], [(5, 9)])


@pytest.mark.parametrize(
    ("boundary", "parameters"),
    [("=b", b'; a="' + b";" * 2**20), ("=b", b"; name*1=a; name*=b"), ("*1=a; boundary*=b", b"")],
    ids=["long", "continued name", "continued boundary"],
)
def test_a_long_or_malformed_header_is_refused(boundary, parameters):
    body = b"--b\r\nContent-Disposition: form-data" + parameters + b"\r\n\r\n{}\r\n--b--"
    with pytest.raises(wire.BadMessage, match="header"):
        wire.decode(f"multipart/form-data; boundary{boundary}", body)

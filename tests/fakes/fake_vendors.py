"""Three vendors' APIs on loopback, in the shapes that their references give."""

import base64
import io
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import numpy as np
from PIL import Image

VENDORS = ("openai", "anthropic", "gemini")
KEY_VARIABLES = {vendor: f"{vendor.upper()}_API_KEY" for vendor in VENDORS}


class Request(NamedTuple):
    system: str
    turns: list  # Each a list of texts and arrays.
    max_tokens: int
    key: str
    body: dict

    @property
    def texts(self):
        return ["".join(p if isinstance(p, str) else "<image>" for p in t) for t in self.turns]


class Reply(NamedTuple):
    text: str | None  # None is a refusal.
    is_cut_off: bool = False
    read: int = 100


class Raw(NamedTuple):
    """A response as it stands, with no header for its length or for when to try again."""

    status: int
    body: str | bytes


class Server(ThreadingHTTPServer):
    """`respond` takes a Request, and returns text, a Reply, a Raw, a body as bytes, or a status,
    perhaps with a message."""

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.respond, self.requests = None, []

    def url_for(self, vendor):
        return f"http://127.0.0.1:{self.server_port}" + "/v1" * (vendor == "openai")

    def handle_error(self, *_):
        """A client that gave up has closed its connection."""


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        read, write, complain = {
            "/v1/chat/completions": (from_openai, to_openai, openai_error),
            "/v1/messages": (from_anthropic, to_anthropic, anthropic_error),
            "/v1/models/m:generateContent": (from_gemini, to_gemini, gemini_error),
        }[self.path.replace("/v1beta/", "/v1/")]
        request = read(body, self.headers)
        self.server.requests.append(request)
        answer, status = self.server.respond(request), 200
        if isinstance(answer, Raw):
            self.send_response(answer.status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(answer.body.encode() if isinstance(answer.body, str) else answer.body)
            return
        if isinstance(answer, int):
            answer = answer, f"no, {request.key}"
        if type(answer) is tuple:
            status, answer = answer[0], json.dumps(complain(*answer)).encode()
        elif not isinstance(answer, bytes):
            answer = json.dumps(
                write(Reply(answer) if isinstance(answer, str) else answer)
            ).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(answer)))
        self.send_header("Retry-After", "0.01")
        self.end_headers()
        self.wfile.write(answer)

    def log_message(self, *_):
        pass


def pixels(encoded):
    return np.asarray(Image.open(io.BytesIO(base64.urlsafe_b64decode(encoded)), formats=["PNG"]))


def by_turns(messages, key, model_role, part_of):
    assert [m["role"] for m in messages] == ["user", model_role] * (len(messages) // 2) + ["user"]
    turns = [[m[key]] if isinstance(m[key], str) else list(map(part_of, m[key])) for m in messages]
    assert all(part.strip() for turn in turns for part in turn if isinstance(part, str))
    return turns


def from_openai(body, headers):
    def part_of(part):
        if part["type"] == "text":
            return part["text"]
        return pixels(part["image_url"]["url"].removeprefix("data:image/png;base64,"))

    system, *rest = body["messages"]
    assert (system["role"], body["model"]) == ("system", "m")
    turns, key = by_turns(rest, "content", "assistant", part_of), headers["Authorization"][7:]
    limit = body.get("max_tokens") or body["max_completion_tokens"]
    return Request(system["content"], turns, limit, key, body)


def to_openai(reply):
    message = {"role": "assistant", "content": reply.text, "refusal": None if reply.text else "No."}
    choice = {
        "index": 0,
        "message": message,
        "finish_reason": "length" if reply.is_cut_off else "stop",
    }
    usage = {"prompt_tokens": reply.read, "completion_tokens": 7, "total_tokens": reply.read + 7}
    about = {"id": "1", "object": "chat.completion", "created": 0, "model": "m"}
    return about | {"choices": [choice], "usage": usage}


def openai_error(status, message):
    return {"error": {"message": message, "type": "error", "param": None, "code": str(status)}}


def from_anthropic(body, headers):
    def part_of(part):
        return part["text"] if part["type"] == "text" else pixels(part["source"]["data"])

    assert body["model"] == "m"
    turns = by_turns(body["messages"], "content", "assistant", part_of)
    key = headers["x-api-key"] or headers["Authorization"].removeprefix("Bearer ")
    return Request(body["system"], turns, body["max_tokens"], key, body)


def to_anthropic(reply):
    thought = {"type": "thinking", "thinking": "<answer>never</answer>", "signature": "s"}
    stop = "refusal" if reply.text is None else "max_tokens" if reply.is_cut_off else "end_turn"
    return {
        **{"id": "msg_1", "type": "message", "role": "assistant", "model": "m"},
        "content": [] if reply.text is None else [thought, {"type": "text", "text": reply.text}],
        "stop_reason": stop,
        "usage": {"input_tokens": reply.read - 5, "cache_read_input_tokens": 5, "output_tokens": 7},
    }


def anthropic_error(status, message):
    kind = {429: "rate_limit_error", 529: "overloaded_error"}.get(status, "api_error")
    return {"type": "error", "error": {"type": kind, "message": message}}


def from_gemini(body, headers):
    def part_of(part):
        return part["text"] if "text" in part else pixels(part["inlineData"]["data"])

    system, limit = (
        body["systemInstruction"]["parts"][0],
        body["generationConfig"]["maxOutputTokens"],
    )
    turns = by_turns(body["contents"], "parts", "model", part_of)
    return Request(system["text"], turns, limit, headers["x-goog-api-key"], body)


def to_gemini(reply):
    counts = {"promptTokenCount": reply.read, "candidatesTokenCount": 4, "thoughtsTokenCount": 3}
    if reply.text is None:
        return {"promptFeedback": {"blockReason": "SAFETY"}, "usageMetadata": counts}
    parts = [{"text": "<answer>never</answer>", "thought": True}, {"text": reply.text}]
    stop = "MAX_TOKENS" if reply.is_cut_off else "STOP"
    candidate = {"content": {"role": "model", "parts": parts}, "finishReason": stop}
    return {"candidates": [candidate], "usageMetadata": counts}


def gemini_error(status, message):
    kind = "RESOURCE_EXHAUSTED" if status == 429 else "INTERNAL"
    return {"error": {"code": status, "message": message, "status": kind}}


@contextmanager
def serving(monkeypatch):
    for name in (*KEY_VARIABLES.values(), "OPENAI_BASE_URL", "ANTHROPIC_BASE_URL"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.delenv("GOOGLE_GEMINI_BASE_URL", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Server() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()

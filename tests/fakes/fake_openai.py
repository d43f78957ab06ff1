"""A chat-completions server on loopback, which answers as a test tells it to."""

import asyncio
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

STALL, DRIP, HANG_UP = "stall", "drip", "hang up"


def completion(text, finish_reason="stop", **fields):
    message = {"role": "assistant", "content": text, **fields}
    choice = {"index": 0, "message": message, "finish_reason": finish_reason}
    body = {"id": "1", "object": "chat.completion", "created": 0, "model": "m", "choices": [choice]}
    return 200, json.dumps(body)


def error(status, message="no", **fields):
    return status, json.dumps({"error": {"message": message, **fields}})


def skip_sleeps(monkeypatch):
    """Returns the list that receives each wait's seconds."""
    waits, sleep = [], asyncio.sleep

    async def note(seconds):
        waits.extend([seconds] if seconds else [])
        await sleep(0)

    monkeypatch.setattr(asyncio, "sleep", note)
    return waits


class Server(ThreadingHTTPServer):
    """`respond` takes a request's last message, and returns a mishap, or a status and a body,
    perhaps with headers."""

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.respond, self.requests = lambda _: completion("end"), []
        self.closing = threading.Event()

    def handle_error(self, *_):
        """A client that gave up has closed its connection."""


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        server.requests.append(body | {"path": self.path, "key": self.headers["Authorization"]})
        response = server.respond(body["messages"][-1]["content"])
        if response == STALL:
            server.closing.wait()
        elif response == DRIP:  # Never silent for long, so a read never times out.
            self.begin(200, {})
            while not server.closing.wait(0.02):
                self.wfile.write(b" ")
        elif response != HANG_UP:
            status, content, *headers = response
            content = content.encode() if isinstance(content, str) else content
            usual = {"Content-Length": len(content), "Retry-After-Ms": 1}
            self.begin(status, headers[0] if headers else usual)
            self.wfile.write(content)

    def begin(self, status, headers):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def serving(monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Server() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()

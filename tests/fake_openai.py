"""A chat-completions server on loopback, which answers as a test tells it to."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

STALL, DRIP, HANG_UP = "stall", "drip", "hang up"


def completion(text, finish_reason="stop"):
    message = {"role": "assistant", "content": text}
    choice = {"index": 0, "message": message, "finish_reason": finish_reason}
    body = {"id": "1", "object": "chat.completion", "created": 0, "model": "m", "choices": [choice]}
    return 200, json.dumps(body)


def error(status, message="no"):
    return status, json.dumps({"error": {"message": message}})


class Server(ThreadingHTTPServer):
    """`respond` takes a request's last message, and returns a status and a body, or a mishap."""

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
            self.begin(200, 10**9)
            while not server.closing.wait(0.02):
                self.wfile.write(b" ")
        elif response != HANG_UP:
            status, text = response
            self.begin(status, len(text.encode()))
            self.wfile.write(text.encode())

    def begin(self, status, length):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(length))
        self.send_header("Retry-After-Ms", "1")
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

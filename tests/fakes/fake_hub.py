"""The few routes of the Hugging Face Hub that an upload uses, served on loopback."""

import base64
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from huggingface_hub import constants


class Hub(ThreadingHTTPServer):
    """It holds one repository."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.private, self.files, self.commits, self.refuses = None, {}, [], None


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        if "/tree/" in self.path:
            self.reply(
                [{"type": "file", "path": path, "size": 1, "oid": "0"} for path in hub.files]
            )
        elif hub.private is None:
            self.reply({"error": "Repository not found"}, 404)
        else:
            tags = ["vagen-jax"] * (b"- vagen-jax" in hub.files.get("README.md", b""))
            about = {"tags": tags, "siblings": [{"rfilename": path} for path in hub.files]}
            self.reply({"id": "me/mine", "private": hub.private, "sha": "0" * 40} | about)

    def do_POST(self):
        hub, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        if hub.refuses and hub.refuses in self.path:
            self.reply({"error": "Invalid credentials"}, 401)
        elif self.path.endswith("/repos/create"):
            is_new, asked = hub.private is None, json.loads(body)
            if is_new:
                hub.private = asked.get("private") or asked.get("visibility") == "private"
            self.reply({"url": f"{hub.url}/me/mine"}, 200 if is_new else 409)
        elif "/preupload/" in self.path:
            mode = {"uploadMode": "regular", "shouldIgnore": False}
            self.reply({"files": [{"path": f["path"]} | mode for f in json.loads(body)["files"]]})
        elif "/commit/" in self.path:
            self.commit([json.loads(line) for line in body.splitlines()])
            self.reply({"commitUrl": f"{hub.url}/me/mine/commit/1", "commitOid": "1"})
        else:
            self.reply({})

    def commit(self, lines):
        for line in lines:
            value = line["value"]
            if line["key"] == "header":
                self.server.commits.append(value["summary"])
            elif line["key"] == "deletedFile":
                del self.server.files[value["path"]]
            else:
                self.server.files[value["path"]] = base64.b64decode(value["content"])

    def reply(self, content, status=200):
        body = json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def serving(monkeypatch):
    with Hub() as hub:
        monkeypatch.setattr(constants, "ENDPOINT", hub.url)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", True)
        for_commands = {"HF_ENDPOINT": hub.url, "HF_HUB_OFFLINE": "0", "HF_HUB_DISABLE_XET": "1"}
        for name, value in (for_commands | {"HF_TOKEN": "a-test-token"}).items():
            monkeypatch.setenv(name, value)
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield hub
        finally:
            hub.shutdown()

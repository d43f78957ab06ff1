"""The parts of Cloud Storage's JSON API that gcsfs and TensorStore use, served on loopback."""

import itertools
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

_TIME = "2026-01-01T00:00:00.000Z"


class Storage(ThreadingHTTPServer):
    """It holds one bucket: names, each with a generation and its bytes."""

    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.objects, self.uploads = {}, {}
        self.generations, self.lock = itertools.count(1), threading.Lock()

    @property
    def environment(self):
        """Every address that a Google library might try leads here."""
        address = f"127.0.0.1:{self.server_port}"
        return {
            **dict.fromkeys(("GCE_METADATA_HOST", "GCE_METADATA_ROOT", "GCE_METADATA_IP"), address),
            **dict.fromkeys(
                ("STORAGE_EMULATOR_HOST", "TENSORSTORE_GCS_HTTP_URL"), f"http://{address}"
            ),
            "NO_GCE_CHECK": "true",
            "DO_NOT_TRACK": "1",
            "GOOGLE_APPLICATION_CREDENTIALS": "/nonexistent",
            "GOOGLE_AUTH_TOKEN_FOR_TESTING": "none",
            "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",  # It has a gRPC address of its own.
            "TENSORSTORE_GCS_BACKEND": "gcs",
            "TENSORSTORE_GCS_HTTP_VERSION": "v1",
            "no_proxy": "127.0.0.1",
        }

    def about(self, name):
        generation, content = self.objects[name]
        return {
            **{"kind": "storage#object", "bucket": "bucket", "name": name, "metageneration": "1"},
            **{"generation": str(generation), "size": str(len(content))},
            **{"timeCreated": _TIME, "updated": _TIME},
        }


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle_any(self):
        url = urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with self.server.lock:
            status, content, headers = self.answer(url.path, dict(parse_qsl(url.query)), body)
        if not isinstance(content, bytes):
            content, headers = (
                json.dumps(content).encode(),
                {"Content-Type": "application/json"} | headers,
            )
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(content)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_DELETE = handle_any

    def answer(self, path, query, body):
        objects = self.server.objects
        if path.startswith("/upload/"):
            return self.upload(query, body)
        if path.startswith("/batch/"):
            return self.delete_all(body)
        if re.search(r"/b/bucket/?$", path):
            return 200, {"kind": "storage#bucket", "name": "bucket"}, {}
        if re.search(r"/b/bucket/o/?$", path):
            return 200, self.listing(query.get("prefix", ""), query.get("delimiter")), {}
        name = unquote(path.partition("/b/bucket/o/")[2])
        if name not in objects:
            return failure(404)
        if status := self.unmet(name, query):
            return (status, b"", {}) if status == 304 else failure(status)
        if self.command == "DELETE":
            del objects[name]
            return 204, b"", {}
        if query.get("alt") != "media":
            return 200, self.server.about(name), {}
        generation, content = objects[name]
        headers = {"x-goog-generation": generation, "x-goog-metageneration": 1}
        if not (wanted := re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers.get("Range", ""))):
            return 200, content, headers
        first = int(wanted[1]) if wanted[1] else max(len(content) - int(wanted[2]), 0)
        part = content[first : int(wanted[2]) + 1 if wanted[1] and wanted[2] else None]
        span = f"bytes {first}-{first + len(part) - 1}/{len(content)}"
        return 206, part, headers | {"Content-Range": span}

    def unmet(self, name, query):
        generation = str(self.server.objects.get(name, [0])[0])
        if query.get("ifGenerationMatch", generation) != generation:
            return 412
        return 304 if query.get("ifGenerationNotMatch") == generation else None

    def upload(self, query, body):
        server, name = self.server, query.get("name")
        if "upload_id" in query:
            name, content = server.uploads[query["upload_id"]]
            content += body
            if self.headers["Content-Range"].endswith("*"):
                return 308, b"", {"Range": f"bytes=0-{len(content) - 1}"}
            body = bytes(content)
        elif query["uploadType"] == "resumable":
            number = str(next(server.generations))
            server.uploads[number] = name or json.loads(body)["name"], bytearray()
            where = f"http://{self.headers['Host']}/upload/storage/v1/b/bucket/o?upload_id={number}"
            return 200, b"", {"Location": where}
        elif query["uploadType"] == "multipart":
            boundary = b"--" + self.headers["Content-Type"].partition("=")[2].strip('"').encode()
            about, body = (
                re.sub(rb"\r?\n\Z", b"", re.split(rb"\r?\n\r?\n", part, maxsplit=1)[1], count=1)
                for part in body.split(boundary)[1:3]
            )
            name = json.loads(about)["name"]
        if self.unmet(name, query):
            return failure(412)
        server.objects[name] = next(server.generations), body
        return 200, server.about(name), {}

    def delete_all(self, body):
        parts = []
        for number, name in enumerate(re.findall(r"DELETE \S*/o/(\S+)", body.decode()), start=1):
            status = (
                "204 No Content"
                if self.server.objects.pop(unquote(name), None)
                else "404 Not Found"
            )
            parts.append(
                f"--b\r\nContent-ID: <response-b+{number}>\r\n\r\nHTTP/1.1 {status}\r\n\r\n"
            )
        return (
            200,
            f"{''.join(parts)}--b--".encode(),
            {"Content-Type": "multipart/mixed; boundary=b"},
        )

    def listing(self, prefix, delimiter):
        names = sorted(name for name in self.server.objects if name.startswith(prefix))
        deeper = [name for name in names if delimiter and delimiter in name[len(prefix) :]]
        return {
            "kind": "storage#objects",
            "items": [self.server.about(name) for name in names if name not in deeper],
            "prefixes": sorted({name[: name.index(delimiter, len(prefix)) + 1] for name in deeper}),
        }

    def log_message(self, *_):
        pass


def failure(status):
    return status, {"error": {"code": status, "message": str(status)}}, {}


@contextmanager
def serving():
    with Storage() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()

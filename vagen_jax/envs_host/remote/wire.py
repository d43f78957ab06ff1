"""The protocol's messages: a multipart body of one JSON object, and then any images."""

import io
import json
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from email.message import Message
from email.parser import BytesHeaderParser
from typing import Any

import numpy as np
from PIL import Image

KEY_HEADER = "X-API-Key"
IMAGE_FORMATS = ("PNG", "JPEG", "WEBP")
MAX_PARTS = 257
MAX_HEADER_BYTES = 2048  # The mail parser takes quadratic time over a long one.


class BadMessage(ValueError):
    """The other side does not speak the protocol."""


def encode(kind: str, data: Mapping[str, Any], images: Sequence[Any] = ()) -> tuple[str, bytes]:
    """The content type, and the body. A request's `kind` is form-data, and a reply's mixed."""
    parts = [('name="data"', "application/json; charset=utf-8", json.dumps(data).encode())]
    for number, image in enumerate(images):
        Image.fromarray(np.asarray(image)).save(png := io.BytesIO(), "PNG", compress_level=1)
        parts.append((f'name="images"; filename="{number}.png"', "image/png", png.getvalue()))
    boundary, body = f"gym_env_{secrets.token_hex(16)}", b""
    for naming, type_, content in parts:
        head = f"--{boundary}\r\nContent-Disposition: form-data; {naming}\r\nContent-Type: {type_}"
        body += f"{head}\r\n\r\n".encode() + content + b"\r\n"
    return f'multipart/{kind}; boundary="{boundary}"', body + f"--{boundary}--\r\n".encode()


def decode(content_type: str, body: bytes) -> tuple[dict[str, Any], list[bytes]]:
    """The object, and the images' files."""
    data, images = None, []
    for headers, content in _parts(content_type, body):
        with _reading_headers():
            name = headers.get_param("name", header="content-disposition")
        if headers.get_content_maintype() == "image":
            images.append(content)
        elif headers.get_content_type() == "application/json" or name == "data":
            try:
                data = json.loads(content)
            except (ValueError, RecursionError):
                raise BadMessage("the data part is not JSON") from None
    if not isinstance(data, dict):
        raise BadMessage("the body has no part with a JSON object")
    return data, images


def _parts(content_type: str, body: bytes) -> Iterator[tuple[Message, bytes]]:
    """Split here, since a mail parser may change the line ends within an image."""
    outer = Message()
    outer["Content-Type"] = content_type[:MAX_HEADER_BYTES]
    with _reading_headers():
        boundary = outer.get_boundary()
    if outer.get_content_maintype() != "multipart" or not boundary:
        raise BadMessage("the body should be multipart, with a boundary")
    _, *parts = (b"\r\n" + body).split(b"\r\n--" + boundary.encode(errors="replace"), MAX_PARTS + 1)
    if not parts or not parts.pop().startswith(b"--"):
        raise BadMessage(f"the body is cut short, or has more than {MAX_PARTS} parts")
    for part in parts:
        head, _, content = part.partition(b"\r\n\r\n")
        if len(head) > MAX_HEADER_BYTES:
            raise BadMessage(f"a part's headers may have {MAX_HEADER_BYTES} bytes")
        yield BytesHeaderParser().parsebytes(head.lstrip()), content


@contextmanager
def _reading_headers() -> Iterator[None]:
    """The mail parser fails in several ways on a malformed RFC 2231 parameter."""
    try:
        yield
    except (TypeError, ValueError):
        raise BadMessage("a header's parameters are malformed") from None

"""The remote protocol's messages: a multipart body of one JSON object, and then any images."""

import io
import json
import secrets
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from typing import Any

import httpx
import numpy as np
from PIL import Image
from python_multipart.multipart import parse_options_header

KEY_HEADER = "X-API-Key"
IMAGE_FORMATS = ("PNG", "JPEG", "WEBP")
MAX_PARTS = 257
MAX_HEADER_BYTES = 2048


class BadMessage(ValueError):
    """A message that does not follow the protocol."""


def encode(kind: str, data: Mapping[str, Any], images: Sequence[Any] = ()) -> tuple[str, bytes]:
    """Returns a message's content type and body.

    `kind` is "form-data" for a request, and "mixed" for a response.
    """
    parts: list[Any] = [("data", (None, json.dumps(data), "application/json; charset=utf-8"))]
    for number, image in enumerate(images):
        Image.fromarray(np.asarray(image)).save(png := io.BytesIO(), "PNG", compress_level=1)
        parts.append(("images", (f"{number}.png", png.getvalue(), "image/png")))
    boundary = f'boundary="gym_env_{secrets.token_hex(16)}"'
    # python-multipart only reads. httpx writes, though only as a form; both kinds have one body.
    as_form = {"Content-Type": f"multipart/form-data; {boundary}"}
    body = httpx.Request("POST", "/", headers=as_form, files=parts).read()
    return f"multipart/{kind}; {boundary}", body


def decode(content_type: str, body: bytes) -> tuple[dict[str, Any], list[bytes]]:
    """Returns a message's JSON object and its image files, or raises `BadMessage`."""
    data, images = None, []
    for headers, content in _split(content_type, body):
        media_type, _ = parse_options_header(headers.get(b"content-type"))
        _, disposition = parse_options_header(headers.get(b"content-disposition"))
        if media_type.startswith(b"image/"):
            images.append(content)
        elif media_type == b"application/json" or disposition.get(b"name") == b"data":
            try:
                data = json.loads(content)
            except (ValueError, RecursionError):
                raise BadMessage("the data part is not JSON") from None
    if not isinstance(data, dict):
        raise BadMessage("the body has no part with a JSON object, under a header that says so")
    return data, images


async def read_body(chunks: AsyncIterator[bytes], limit: int, too_large: Exception) -> bytes:
    """Joins a streamed body, and raises `too_large` as soon as it passes `limit` bytes."""
    body = bytearray()
    async for chunk in chunks:
        body += chunk
        if len(body) > limit:
            raise too_large
    return bytes(body)


def _split(content_type: str, body: bytes) -> Iterator[tuple[dict[bytes, bytes], bytes]]:
    """Yields each part's headers, by their names in lower case, and its content.

    python-multipart's `FormParser` refuses a part that has no name. Its `MultipartParser` needs
    more code than this, and is ten times slower on a body that is full of near-boundaries.
    """
    media_type, options = parse_options_header(content_type[:MAX_HEADER_BYTES].encode())
    if not media_type.startswith(b"multipart/") or not (boundary := options.get(b"boundary")):
        raise BadMessage("the body should be multipart, with a boundary in its header")
    _, *parts = (b"\r\n" + body).split(b"\r\n--" + boundary, MAX_PARTS + 1)
    if not parts or not parts.pop().startswith(b"--"):
        raise BadMessage(f"the body is cut short, or has more than {MAX_PARTS} parts")
    for part in parts:
        head, _, content = part.partition(b"\r\n\r\n")
        if len(head) > MAX_HEADER_BYTES:
            raise BadMessage(f"a part's headers may have {MAX_HEADER_BYTES} bytes")
        fields = (line.partition(b":") for line in head.splitlines())
        yield {name.lower(): value.strip() for name, _, value in fields}, content

"""Puts a chat to each vendor's API, through its SDK."""

import json
from base64 import b64encode
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from functools import partial
from itertools import cycle
from typing import Any, NamedTuple

from vagen_jax.config.groups import ApiConfig
from vagen_jax.inputs.pictures import data_url
from vagen_jax.model_servers.access import Credentials
from vagen_jax.model_servers.client import OPENAI, Vendor
from vagen_jax.model_servers.completions import Completion, from_anthropic, from_gemini
from vagen_jax.model_servers.openai_chat import OpenAiChat, Send, extra_fields, sdk_options
from vagen_jax.model_servers.requester import check_response

Part = str | bytes
"""Text, or a PNG."""


class Chat(NamedTuple):
    """A conversation that awaits the model's reply, in the same form for every vendor."""

    system: str
    turns: Sequence[Sequence[Part]]  # The user's and the model's by turns, ending with the user's.


@asynccontextmanager
async def _openai(server: OpenAiChat) -> AsyncIterator[Send]:
    def part_of(part: Part) -> dict[str, Any]:
        if isinstance(part, str):
            return {"type": "text", "text": part}
        return {"type": "image_url", "image_url": {"url": data_url(part)}}

    async def ask(chat: Chat, max_tokens: int) -> Completion:
        system = {"role": "system", "content": chat.system}
        return await send([system, *_messages(chat, part_of)], max_tokens)

    async with server.connect() as send:
        yield ask


@asynccontextmanager
async def _anthropic(config: ApiConfig, access: Credentials) -> AsyncIterator[Send]:
    import anthropic

    def part_of(part: Part) -> dict[str, Any]:
        if isinstance(part, str):
            return {"type": "text", "text": part}
        source = {"type": "base64", "media_type": "image/png", "data": b64encode(part).decode()}
        return {"type": "image", "source": source}

    async def ask(chat: Chat, max_tokens: int) -> Completion:
        response = await client.messages.with_raw_response.create(
            model=config.model,
            system=chat.system,
            messages=_messages(chat, part_of),
            max_tokens=max_tokens,
            extra_body=extra_fields(config),
        )
        return from_anthropic(json.loads(response.http_response.content))

    async with anthropic.AsyncAnthropic(**sdk_options(anthropic, config, access)) as client:
        yield ask


@asynccontextmanager
async def _gemini(config: ApiConfig, access: Credentials) -> AsyncIterator[Send]:
    import httpx
    from google import genai

    def part_of(part: Part) -> dict[str, Any]:
        if isinstance(part, str):
            return {"text": part}
        return {"inline_data": {"mime_type": "image/png", "data": part}}

    async def ask(chat: Chat, max_tokens: int) -> Completion:
        turns = zip(cycle(("user", "model")), chat.turns)
        response = await client.models.generate_content(
            model=config.model,
            contents=[{"role": role, "parts": list(map(part_of, own))} for role, own in turns],
            config={
                "system_instruction": chat.system,
                "max_output_tokens": max_tokens,
                "temperature": config.temperature,
                "should_return_http_response": True,
            },
        )
        return from_gemini(json.loads(response.sdk_http_response.body))

    # Without a client of our own, the SDK would use aiohttp where that is installed.
    hooks, limits = {"response": [check_response]}, httpx.Limits(max_connections=config.concurrency)
    async with httpx.AsyncClient(event_hooks=hooks, limits=limits) as connection:
        options = {
            "base_url": access.base_url,
            "timeout": round(1000 * config.timeout),
            "retry_options": {"attempts": 1},
            "extra_body": config.extra_body,
            "httpx_async_client": connection,
        }
        maker = genai.Client(
            vertexai=False, api_key=access.key_or_placeholder, http_options=options
        )
        async with maker.aio as client:
            yield ask


def _messages(chat: Chat, part_of: Callable[[Part], dict[str, Any]]) -> list[dict[str, Any]]:
    """Returns a chat's turns as messages in OpenAI's and Anthropic's form.

    Text alone goes as a string, which is all that the servers of some text models take.
    """
    messages = []
    for role, parts in zip(cycle(("user", "assistant")), chat.turns):
        is_text = len(parts) == 1 and isinstance(parts[0], str)
        content = parts[0] if is_text else list(map(part_of, parts))
        messages.append({"role": role, "content": content})
    return messages


VENDORS = {
    "openai": OPENAI._replace(
        connector=lambda config, access: partial(_openai, OpenAiChat(config, access))
    ),
    "anthropic": Vendor(
        module="anthropic",
        extra="anthropic",
        key_variable="ANTHROPIC_API_KEY",
        url_variable="ANTHROPIC_BASE_URL",
        connector=lambda config, access: partial(_anthropic, config, access),
    ),
    "gemini": Vendor(
        module="google.genai",
        extra="gemini",
        key_variable="GEMINI_API_KEY",
        url_variable="GOOGLE_GEMINI_BASE_URL",
        connector=lambda config, access: partial(_gemini, config, access),
    ),
}

"""A chat in each vendor's terms. Their SDKs retry, back off and heed rate limits."""

import re
from base64 import b64encode
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from itertools import cycle
from typing import Any, NamedTuple

from vagen_jax.config.groups import ApiConfig
from vagen_jax.evaluation.api.chats import OVERFLOW, Ask, Chat, Part, Said
from vagen_jax.judge.api import Access
from vagen_jax.pictures import data_url
from vagen_jax.rollout.host.protocol import Failure

_TIMEOUT, _NO_CONNECTION = Failure("no answer within api.timeout"), Failure("no connection")
# No status says this, so it is told by how the vendors, vLLM and llama.cpp word it.
_TOO_LONG = re.compile(
    r"(?i)context.(length|limit|size|window)|prompt is too long|input token count"
)


class Vendor(NamedTuple):
    module: str
    extra: str
    key_variable: str
    url_variable: str
    client: Callable[[ApiConfig, Access], AbstractAsyncContextManager[Ask]]


@asynccontextmanager
async def _openai(config: ApiConfig, access: Access) -> AsyncIterator[Ask]:
    import openai

    def part_of(part: Part) -> dict[str, Any]:
        if isinstance(part, str):
            return {"type": "text", "text": part}
        return {"type": "image_url", "image_url": {"url": data_url(part)}}

    async def ask(chat: Chat) -> Said | Failure:
        try:
            completion = await client.chat.completions.create(
                model=config.model,
                messages=[{"role": "system", "content": chat.system}, *_messages(chat, part_of)],
                max_completion_tokens=chat.max_tokens,
                extra_body=_temperature(config) | config.extra_body,
            )
        except openai.APIError as error:
            return _failure(openai, error)
        choice, usage = completion.choices[0], completion.usage
        counts = (usage.prompt_tokens, usage.completion_tokens) if usage else (0, 0)
        return Said(choice.message.content or "", choice.finish_reason == "length", *counts)

    async with openai.AsyncOpenAI(**_connection(config, access)) as client:
        yield ask


@asynccontextmanager
async def _anthropic(config: ApiConfig, access: Access) -> AsyncIterator[Ask]:
    import anthropic

    def part_of(part: Part) -> dict[str, Any]:
        if isinstance(part, str):
            return {"type": "text", "text": part}
        source = {"type": "base64", "media_type": "image/png", "data": b64encode(part).decode()}
        return {"type": "image", "source": source}

    async def ask(chat: Chat) -> Said | Failure:
        try:
            message = await client.messages.create(
                model=config.model,
                system=chat.system,
                messages=_messages(chat, part_of),
                max_tokens=chat.max_tokens,
                extra_body=_temperature(config) | config.extra_body,
            )
        except anthropic.APIError as error:
            return _failure(anthropic, error)
        text = "".join(block.text for block in message.content if block.type == "text")
        usage = message.usage
        cached = (usage.cache_read_input_tokens or 0) + (usage.cache_creation_input_tokens or 0)
        is_cut_off = message.stop_reason in ("max_tokens", "model_context_window_exceeded")
        return Said(text, is_cut_off, usage.input_tokens + cached, usage.output_tokens)

    async with anthropic.AsyncAnthropic(**_connection(config, access)) as client:
        yield ask


@asynccontextmanager
async def _gemini(config: ApiConfig, access: Access) -> AsyncIterator[Ask]:
    import httpx
    from google import genai

    def part_of(part: Part) -> dict[str, Any]:
        if isinstance(part, str):
            return {"text": part}
        return {"inline_data": {"mime_type": "image/png", "data": part}}

    async def ask(chat: Chat) -> Said | Failure:
        turns = zip(cycle(("user", "model")), chat.turns)
        settings = {"system_instruction": chat.system, "max_output_tokens": chat.max_tokens}
        try:
            response = await client.models.generate_content(
                model=config.model,
                contents=[{"role": role, "parts": list(map(part_of, own))} for role, own in turns],
                config=settings | _temperature(config),
            )
        except genai.errors.APIError as error:
            return _refusal(error.code, error)
        except httpx.TransportError as error:
            return _TIMEOUT if isinstance(error, httpx.TimeoutException) else _NO_CONNECTION
        if not response.candidates and not response.prompt_feedback.block_reason:
            raise ValueError("neither a reply nor a refusal")
        stops = [candidate.finish_reason for candidate in response.candidates or ()]
        usage = response.usage_metadata or genai.types.GenerateContentResponseUsageMetadata()
        written = (usage.candidates_token_count or 0) + (usage.thoughts_token_count or 0)
        return Said(
            response.text or "", "MAX_TOKENS" in stops, usage.prompt_token_count or 0, written
        )

    # With a client of our own, the errors are httpx's whether or not aiohttp is installed.
    async with httpx.AsyncClient() as connection:
        options = {
            "base_url": access.base_url,
            "timeout": round(1000 * config.timeout),
            "retry_options": {"attempts": 1 + config.retries},
            "extra_body": config.extra_body,
            "httpx_async_client": connection,
        }
        maker = genai.Client(vertexai=False, api_key=access.key_or_filler, http_options=options)
        async with maker.aio as client:
            yield ask


def _messages(chat: Chat, part_of: Callable[[Part], dict[str, Any]]) -> list[dict[str, Any]]:
    """Text alone goes as a string, which is all that the servers of some text models take."""
    return [
        {"role": role, "content": own[0] if _is_one_text(own) else list(map(part_of, own))}
        for role, own in zip(cycle(("user", "assistant")), chat.turns)
    ]


def _is_one_text(parts: Any) -> bool:
    return len(parts) == 1 and isinstance(parts[0], str)


def _connection(config: ApiConfig, access: Access) -> dict[str, Any]:
    limits = {"timeout": config.timeout, "max_retries": config.retries}
    return {"api_key": access.key_or_filler, "base_url": access.base_url, **limits}


def _temperature(config: ApiConfig) -> dict[str, Any]:
    return {} if config.temperature is None else {"temperature": config.temperature}


def _failure(sdk: Any, error: Exception) -> Failure:
    """OpenAI's and Anthropic's SDKs name their errors alike."""
    if isinstance(error, sdk.APIStatusError):
        return _refusal(error.status_code, error)
    return _TIMEOUT if isinstance(error, sdk.APITimeoutError) else _NO_CONNECTION


def _refusal(status: int, error: Exception) -> Failure:
    return OVERFLOW if status == 400 and _TOO_LONG.search(str(error)) else Failure(f"HTTP {status}")


VENDORS = {
    "openai": Vendor("openai", "api", "OPENAI_API_KEY", "OPENAI_BASE_URL", _openai),
    "anthropic": Vendor(
        "anthropic", "anthropic", "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", _anthropic
    ),
    "gemini": Vendor("google.genai", "gemini", "GEMINI_API_KEY", "GOOGLE_GEMINI_BASE_URL", _gemini),
}

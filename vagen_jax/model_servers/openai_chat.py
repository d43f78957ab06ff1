"""Asks an OpenAI-compatible server for chat completions."""

import json
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, Literal

from vagen_jax.model_servers.access import Credentials
from vagen_jax.model_servers.completions import Completion, from_openai
from vagen_jax.model_servers.failures import Cause, RequestFailed
from vagen_jax.model_servers.requester import check_response, failure_behind

MaxTokensField = Literal["max_completion_tokens", "max_tokens"]
Send = Callable[[Any, int], Awaitable[Completion]]
"""Makes one attempt, given the messages and the most tokens of the reply."""

_NEW, _OLD = "max_completion_tokens", "max_tokens"
_UNKNOWN_FIELD = r"(?i)extra|additional|unknown|unrecogni|unexpected|unsupported"


class OpenAiChat:
    """A chat completions client that learns which field this server takes for the token limit.

    OpenAI's reasoning models refuse `max_tokens`. Mistral refuses `max_completion_tokens`, and
    Ollama ignores it.
    """

    def __init__(self, config: Any, access: Credentials) -> None:
        """Prepares a client from the `api`, `judge` or `teacher` keys in `config`."""
        self._config, self._access = config, access
        self._fields: tuple[str, ...] = (config.max_tokens_field or _NEW,)

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[Send]:
        """Opens a pool of connections, and yields the function that sends over it."""
        import openai

        async with openai.AsyncOpenAI(**sdk_options(openai, self._config, self._access)) as client:
            yield partial(self._send, client)

    async def _send(self, client: Any, messages: Any, limit: int) -> Completion:
        async def post(fields: tuple[str, ...]) -> Completion:
            response = await client.chat.completions.with_raw_response.create(
                model=self._config.model,
                messages=messages,
                extra_body=dict.fromkeys(fields, limit) | extra_fields(self._config),
            )
            return from_openai(json.loads(response.http_response.content))

        if self._config.max_tokens_field or self._fields != (_NEW,):
            return await post(self._fields)
        try:
            completion = await post((_NEW,))
            if completion.output_tokens <= limit or completion.finish == "length":
                return completion
            fields: tuple[str, ...] = (_NEW, _OLD)
        except Exception as error:
            if not _may_be_about_the_field(failure_behind(error)):
                raise
            fields = (_OLD,)
        completion, self._fields = await post(fields), fields
        return completion


def sdk_options(sdk: Any, config: Any, access: Credentials) -> dict[str, Any]:
    """Returns the arguments of a client, which OpenAI's and Anthropic's SDKs name alike."""
    return {
        "api_key": access.key_or_placeholder,
        "base_url": access.base_url,
        "timeout": config.timeout,
        "max_retries": 0,
        "http_client": sdk.DefaultAsyncHttpxClient(event_hooks={"response": [check_response]}),
    }


def extra_fields(config: Any) -> dict[str, Any]:
    """Returns the temperature, if one is set, and the user's own fields."""
    temperature = {} if config.temperature is None else {"temperature": config.temperature}
    return temperature | config.extra_body


def _may_be_about_the_field(failure: RequestFailed | None) -> bool:
    """Returns whether the server may have refused a request for its `max_completion_tokens`."""
    if failure is None or failure.kind is not Cause.REJECTED:
        return False
    is_named = _NEW in failure.reason and re.search(_UNKNOWN_FIELD, failure.reason)
    return bool(is_named) or failure.name == "HTTP 422"

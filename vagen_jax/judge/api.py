"""A model behind an OpenAI-compatible server. Whatever goes wrong there is a missing answer."""

import asyncio
import os
from collections.abc import Sequence
from typing import Any

from vagen_jax.errors import InputError, missing_extra
from vagen_jax.judge.questions import Answer, Case, Question
from vagen_jax.judge.settings import ServerConfig

_NO_KEY = "unused"  # The SDK insists on a key, though a server of one's own may want none.
# Failures that no waiting mends, with the key that might.
LASTING_FAILURES = {
    "HTTP 400": "judge.model, judge.temperature and judge.max_answer_tokens",
    "HTTP 401": "the key in the variable that judge.api_key_env names",
    "HTTP 403": "the key in the variable that judge.api_key_env names",
    "HTTP 404": "judge.base_url and judge.model",
}


class ApiModel:
    def __init__(self, config: ServerConfig, question: Question) -> None:
        self._server, self._question = ChatServer(config, "judge", "judge.kind=api"), question

    def __call__(self, cases: Sequence[Case]) -> list[Answer]:
        return self._server([self._question.messages(case) for case in cases])


class ChatServer:
    def __init__(self, config: ServerConfig, group: str, asked_by: str) -> None:
        """Messages name keys in the config's `group`, and the setting that asked for a server."""
        try:
            import openai
        except ImportError:
            raise missing_extra(asked_by, "api") from None
        self._openai, self._config, self._group = openai, config, group
        url = config.base_url or os.environ.get("OPENAI_BASE_URL") or None
        self._base_url = ServerConfig.parse({"base_url": url}, f"the {group}'s ").base_url
        self._key = os.environ.get(config.api_key_env, "").strip()
        if not self._key and self._base_url is None:
            raise InputError(
                f"{asked_by} needs a key in ${config.api_key_env}, or {group}.base_url for a "
                "server of your own"
            )
        if not (self._key.isascii() and self._key.isprintable()):
            raise InputError(f"${config.api_key_env} holds characters that no key has")

    def __call__(self, chats: Sequence[Any]) -> list[Answer]:
        """An answer to each list of messages, within the deadline."""
        # Not `asyncio.run`, which would wait for a name lookup that hangs.
        loop = asyncio.new_event_loop()
        try:
            return loop.run_until_complete(self._ask_all(chats))
        finally:
            loop.run_until_complete(loop.shutdown_asyncgens())
            loop.close()

    async def _ask_all(self, chats: Sequence[Any]) -> list[Answer]:
        config = self._config
        deadline = asyncio.get_running_loop().time() + config.deadline
        places = asyncio.Semaphore(config.concurrency)

        async def in_time(messages: Any) -> Answer:
            try:
                async with asyncio.timeout_at(deadline), places:
                    return await self._ask(client, messages)
            except TimeoutError:
                return Answer(None, f"no answer by {self._group}.deadline")

        async with self._openai.AsyncOpenAI(
            api_key=self._key or _NO_KEY,
            base_url=self._base_url,
            timeout=config.timeout,
            max_retries=config.retries,
        ) as client:
            return await asyncio.gather(*map(in_time, chats))

    async def _ask(self, client: Any, messages: Any) -> Answer:
        """A failure is named, never quoted: a server's error text can echo the key."""
        config, openai = self._config, self._openai
        try:
            completion = await client.chat.completions.create(
                model=config.model,
                messages=messages,
                max_completion_tokens=config.max_answer_tokens,
                **({} if config.temperature is None else {"temperature": config.temperature}),
            )
            choice = completion.choices[0]
            text, stop = choice.message.content.strip(), choice.finish_reason
        except openai.APITimeoutError:
            return Answer(None, f"no answer within {self._group}.timeout")
        except openai.APIConnectionError:
            return Answer(None, "no connection")
        except openai.APIStatusError as error:
            return Answer(None, f"HTTP {error.status_code}")
        except Exception:  # The SDK hands on a body of any shape, and lets its parser's errors out.
            return Answer(None, "a response that is not a chat completion")
        if stop in ("length", "content_filter"):
            return Answer(None, f"an answer cut off ({stop})")
        return Answer(text.replace(self._key, "[key]") if len(self._key) >= 8 else text)

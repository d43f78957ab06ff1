"""A model behind an OpenAI-compatible server. Whatever goes wrong there is a missing answer."""

import asyncio
import os
from collections.abc import Coroutine, Sequence
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

from vagen_jax.errors import InputError, missing_extra
from vagen_jax.judge.questions import Answer, Case, Question
from vagen_jax.judge.settings import ServerConfig

# Failures that no waiting mends, with the key that might.
LASTING_FAILURES = {
    "HTTP 400": "judge.model, judge.temperature and judge.max_answer_tokens",
    "HTTP 401": "the key in the variable that judge.api_key_env names",
    "HTTP 403": "the key in the variable that judge.api_key_env names",
    "HTTP 404": "judge.base_url and judge.model",
}


T = TypeVar("T")


@dataclass(frozen=True)
class Access:
    base_url: str | None  # None for the vendor's own.
    key: str = field(repr=False)

    @classmethod
    def find(
        cls, url: str | None, key_variable: str, url_variable: str, group: str, asked_by: str
    ) -> Self:
        """Messages name keys in the config's `group`, and the setting that asked for a server."""
        url = url or os.environ.get(url_variable) or None
        url = ServerConfig.parse({"base_url": url}, f"the {group}'s ").base_url
        key = os.environ.get(key_variable, "").strip()
        if not key and url is None:
            raise InputError(
                f"{asked_by} needs a key in ${key_variable}, or {group}.base_url for a "
                "server of your own"
            )
        if not (key.isascii() and key.isprintable()):
            raise InputError(f"${key_variable} holds characters that no key has")
        return cls(url, key)

    @property
    def key_or_filler(self) -> str:
        """An SDK insists on a key, though a server of one's own may want none."""
        return self.key or "unused"

    def hidden_in(self, text: str) -> str:
        return text.replace(self.key, "[key]") if len(self.key) >= 8 else text


def run_to_end(work: Coroutine[Any, Any, T]) -> T:
    """Not `asyncio.run`, which would wait for a name lookup that hangs."""
    loop = asyncio.new_event_loop()
    task = loop.create_task(work)
    try:
        return loop.run_until_complete(task)
    finally:
        if task.cancel():  # After Ctrl-C.
            loop.run_until_complete(asyncio.wait([task]))
        loop.run_until_complete(loop.shutdown_asyncgens())
        loop.close()


class ApiModel:
    def __init__(self, config: ServerConfig, question: Question) -> None:
        self._server, self._question = ChatServer(config, "judge", "judge.kind=api"), question

    def __call__(self, cases: Sequence[Case]) -> list[Answer]:
        return self._server([self._question.messages(case) for case in cases])


class ChatServer:
    def __init__(self, config: ServerConfig, group: str, asked_by: str) -> None:
        try:
            import openai
        except ImportError:
            raise missing_extra(asked_by, "api") from None
        self._openai, self._config, self._group = openai, config, group
        variables = config.api_key_env, "OPENAI_BASE_URL"
        self._access = Access.find(config.base_url, *variables, group, asked_by)

    def __call__(self, chats: Sequence[Any]) -> list[Answer]:
        """An answer to each list of messages, within the deadline."""
        return run_to_end(self._ask_all(chats))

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
            api_key=self._access.key_or_filler,
            base_url=self._access.base_url,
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
        return Answer(self._access.hidden_in(text))

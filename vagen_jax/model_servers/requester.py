"""Sends a request through any vendor's SDK, with one set of limits and one way to retry.

An SDK's own retries are switched off, because none of them reads an error's body: they miss
Google's retry delay and errors with status 200, and keep asking when the credit is spent.
"""

import asyncio
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import aclosing
from typing import Any, TypeVar

from vagen_jax.model_servers.access import Credentials
from vagen_jax.model_servers.completions import Completion
from vagen_jax.model_servers.failures import Cause, RequestFailed, failure_in

MAX_RESPONSE_BYTES = 8 * 2**20

T = TypeVar("T")


async def check_response(response: Any) -> None:
    """Raises `RequestFailed` for an error or an oversized response, before the SDK sees it.

    It is an httpx response hook.
    """
    too_large = RequestFailed(
        Cause.TOO_LARGE, f"a response of more than {MAX_RESPONSE_BYTES >> 20} MiB"
    )
    if int(response.headers.get("content-length", 0)) > MAX_RESPONSE_BYTES:
        raise too_large
    unlimited = response.aiter_bytes

    async def limited() -> AsyncIterator[bytes]:
        size = 0
        async with aclosing(unlimited()) as chunks:
            async for chunk in chunks:
                if (size := size + len(chunk)) > MAX_RESPONSE_BYTES:
                    raise too_large
                yield chunk

    # httpx has no limit of its own. These are the bytes after decompression.
    response.aiter_bytes = limited
    content = await response.aread()
    del response.aiter_bytes
    failure = failure_in(response.status_code, response.headers, content)
    if failure and not response.has_redirect_location:
        raise failure


class Requester:
    """A sender of requests that retries transient failures, and returns only text safe to show."""

    def __init__(self, access: Credentials, retries: int, group: str) -> None:
        self._access, self._retries, self._group = access, retries, group
        self._reasons: dict[str, str] = {}

    async def __call__(
        self, send: Callable[[], Awaitable[Completion]], deadline: float
    ) -> Completion | RequestFailed:
        """Returns what `send` gets, or why it got nothing by `deadline` on the loop's clock."""
        left = deadline - asyncio.get_running_loop().time()
        late = RequestFailed(Cause.TIMEOUT, f"no answer by {self._group}.deadline")
        if left <= 0:
            return late
        import tenacity  # Here, so that an offline machine can train without it.

        failures: list[RequestFailed] = []

        async def attempt() -> Completion:
            try:
                return await send()
            except Exception as error:  # A body may have any shape, and each SDK its own errors.
                failures.append(failure_behind(error) or self._without_response(error))
                raise failures[-1] from None

        back_off = tenacity.wait_exponential_jitter(max=60)
        retrying = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception(
                lambda error: isinstance(error, RequestFailed) and error.is_transient
            ),
            wait=lambda state: failures[-1].delay or back_off(state),
            stop=tenacity.stop_after_attempt(1 + self._retries) | tenacity.stop_before_delay(left),
            reraise=True,
        )
        try:
            # An SDK's own limit is on each silence, so a trickle would never end.
            async with asyncio.timeout_at(deadline):
                completion: Completion = await retrying(attempt)
        except TimeoutError:  # If the time went on an outage, that is the cause.
            is_outage = failures and failures[-1].kind is Cause.UNAVAILABLE
            return self._reported(failures[-1]) if is_outage else late
        except RequestFailed as failure:
            return self._reported(failure)
        text, redact = completion.text, self._access.redact
        return completion._replace(text=text and redact(text), thought=redact(completion.thought))

    def _without_response(self, error: BaseException) -> RequestFailed:
        """Returns the failure that an SDK's own error stands for.

        The SDKs use httpx or its fork httpx2, whose errors share only their names.
        """
        names = {kind.__name__ for each in _causes(error) for kind in type(each).__mro__}
        if "ReadTimeout" in names:
            return RequestFailed(Cause.TIMEOUT, f"no answer within {self._group}.timeout")
        if names & {"TransportError", "APIConnectionError"}:
            return RequestFailed(Cause.UNAVAILABLE, "no connection")
        return RequestFailed(Cause.MALFORMED, "a response that is not a chat completion")

    def _reported(self, failure: RequestFailed) -> RequestFailed:
        """Returns a failure without secrets, in the words of the first one like it.

        Failures are counted by their text, so ids and numbers must not tell them apart.
        """
        quoted = self._access.quote_error(failure.reason)
        reason = self._reasons.setdefault(re.sub(r"\S*\d\S*", "0", quoted), quoted)
        return RequestFailed(failure.kind, failure.name, reason)


def failure_behind(error: BaseException) -> RequestFailed | None:
    """Returns what `check_response` raised, which an SDK may have wrapped."""
    return next((each for each in _causes(error) if isinstance(each, RequestFailed)), None)


def run_coroutine(work: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine, as `asyncio.run` does but without waiting for a name lookup that hangs."""
    loop = asyncio.new_event_loop()
    task = loop.create_task(work)
    try:
        return loop.run_until_complete(task)
    finally:
        if task.cancel():  # After Ctrl-C.
            loop.run_until_complete(asyncio.wait([task]))
        loop.run_until_complete(loop.shutdown_asyncgens())
        loop.close()


def _causes(error: BaseException | None) -> list[BaseException]:
    return [] if error is None else [error, *_causes(error.__cause__)]

"""A model behind an OpenAI-compatible server. Whatever goes wrong there is a missing answer."""

from collections.abc import Sequence
from typing import Any

from vagen_jax.judge.model.questions import Answer
from vagen_jax.judge.settings import ServerConfig
from vagen_jax.model_servers.client import OPENAI, Client
from vagen_jax.model_servers.completions import Completion
from vagen_jax.model_servers.failures import Cause, RequestFailed

# Failures that no waiting mends, with what to check. The gap is for `judge` or `teacher`.
LASTING_FAILURES = {
    Cause.KEY: "the key in the variable that {0}.api_key_env names",
    Cause.CREDIT: "the account's credit and quota",
    Cause.NOT_FOUND: "{0}.base_url and {0}.model",
    Cause.OVERFLOW: "{0}.max_answer_tokens and the model's context length",
    Cause.REJECTED: "{0}.model, {0}.temperature, {0}.max_answer_tokens and {0}.extra_body",
}
_ABOUT_THE_TEXT = (
    Cause.OVERFLOW,
    Cause.UNPARSED,
    Cause.REJECTED,
    Cause.TOO_LARGE,
)


def is_lasting(failure: str) -> bool:
    """Returns whether an `Answer.failure` is one that no waiting mends."""
    return failure.endswith(tuple(each.format("judge") for each in LASTING_FAILURES.values()))


class ChatServer:
    """A client that sends batches of chats to an OpenAI-compatible server.

    A request that fails gives an `Answer` with a `failure`, and raises nothing. Messages name the
    config keys under `group`, and `asked_by`, the setting that needs the server:

        server = ChatServer(config.teacher, "teacher", "teacher.model")
        [answer] = server([[{"role": "user", "content": "Hello"}]])
    """

    def __init__(self, config: ServerConfig, group: str, asked_by: str) -> None:
        self._config, self._group = config, group
        self._client = Client(OPENAI, config, group, asked_by)

    def __call__(self, chats: Sequence[Any]) -> list[Answer]:
        """Returns an answer to each list of messages, within the deadline."""
        requests = [(messages, self._config.max_answer_tokens) for messages in chats]
        return list(map(self._answer, self._client(requests)))

    def _answer(self, result: Completion | RequestFailed) -> Answer:
        """Returns a completion's text, or the reason why it has none that can be used."""
        group = self._group
        if isinstance(result, RequestFailed):
            advice = LASTING_FAILURES.get(result.kind)
            failure = result.with_advice(advice.format(group)) if advice else str(result)
            return Answer(None, failure, may_be_provoked=result.kind in _ABOUT_THE_TEXT)
        if result.finish == "length":
            cut = f"an answer cut off at {group}.max_answer_tokens={self._config.max_answer_tokens}"
            hint = f", after thinking that {group}.extra_body may switch off"
            return Answer(None, cut + hint if result.thought else cut, may_be_provoked=True)
        if result.finish == "refusal":
            return Answer(None, "a refusal", may_be_provoked=True)
        if result.thought and not result.text:
            return Answer(None, "a thought and no answer", may_be_provoked=True)
        if result.text is None:
            return Answer(None, "a response that is not a chat completion")
        return Answer(result.text.strip())

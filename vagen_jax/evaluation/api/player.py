"""A model behind an API as the host driver's agent.

Its replies are stored in nano's tokens, which hold any text, so that they are parsed, judged and
counted like any other's.
"""

from collections.abc import Mapping, Sequence
from functools import partial

from vagen_jax.config.schema import Config
from vagen_jax.errors import InputError
from vagen_jax.evaluation.api.thoughts import asks_for_thought, with_shorter_thought, with_thought
from vagen_jax.evaluation.api.vendors import VENDORS, Chat, Part
from vagen_jax.inputs.pictures import png
from vagen_jax.model_servers.client import Client
from vagen_jax.model_servers.completions import Completion
from vagen_jax.model_servers.failures import Cause, RequestFailed
from vagen_jax.rollout.formats import THINK_OPEN
from vagen_jax.rollout.host.contexts import Contexts, system_text
from vagen_jax.rollout.host.dialogue import HostDialogue
from vagen_jax.rollout.host.driver import Generate
from vagen_jax.rollout.host.history import Exchange, HostHistory, Prompt, Usage
from vagen_jax.rollout.host.protocol import IMAGE, Failure
from vagen_jax.rollout.host.scripted import as_reply
from vagen_jax.rollout.record.history import View
from vagen_jax.rollout.trajectory import Reply, Stop

MODEL_ERROR = "the model's server: "
COUNTS_AS_LOSS = " [counted as a loss]"
"""Ends the cause of an error that the model may have brought about."""
_NOTHING = "(nothing)"  # Some APIs refuse an empty message.
_LASTING = {
    Cause.KEY: "the key in ${}, and that it may use api.model",
    Cause.CREDIT: "the account's credit and quota",
    Cause.NOT_FOUND: "api.base_url and api.model",
}


class ApiPlayer:
    """Plays episodes with the model that the `api` keys name."""

    def __init__(self, backend: str, config: Config) -> None:
        self._config, self._harness = config.api, config.harness
        self.client = Client(VENDORS[backend], config.api, "api", f"--backend {backend}")

    def agent(self, dialogue: HostDialogue, histories: Sequence[HostHistory]) -> Generate:
        """Returns the function that asks the model for the replies of a batch."""
        dialogue.contexts = _ApiContexts(dialogue, self._harness)

        def generate(
            asked: Mapping[int, Prompt], turn: int, is_summary: bool
        ) -> Mapping[int, Reply | Failure]:
            replies: dict[int, Reply | Failure] = {}
            requests = [self._request(dialogue, histories[n], asked[n], is_summary) for n in asked]
            for index, said in zip(asked, self.client(requests), strict=True):
                history = histories[index]
                if isinstance(said, RequestFailed) and said.kind is Cause.UNPARSED:
                    said = Completion(None)  # That is the model's bad format.
                if isinstance(said, Completion):
                    history.usage.append(Usage(said.input_tokens, said.output_tokens, is_summary))
                    replies[index] = _encode_reply(dialogue, history, said, is_summary)
                elif said.kind is Cause.OVERFLOW and history.turns:
                    history.stop = Stop.CONTEXT_LIMIT  # A loss, as for a model of ours.
                else:
                    replies[index] = self._error(said, has_spoken=bool(history.turns))
            return replies

        return generate

    def _error(self, failure: RequestFailed, has_spoken: bool) -> Failure:
        """Turns a failed request into a failure: a loss, if the model may have caused it."""
        if advice := _LASTING.get(failure.kind):
            advice = advice.format(self.client.access.key_variable)
            raise InputError(MODEL_ERROR + failure.with_advice(advice))
        wrote_too_much = failure.kind in (Cause.TIMEOUT, Cause.TOO_LARGE)
        is_loss = wrote_too_much or (has_spoken and failure.kind is not Cause.UNAVAILABLE)
        return Failure(f"{MODEL_ERROR}{failure}{COUNTS_AS_LOSS * is_loss}")

    def _request(
        self, dialogue: HostDialogue, history: HostHistory, prompt: Prompt, is_summary: bool
    ) -> tuple[Chat, int]:
        """Returns the conversation that a model of our own would read, and the reply's budget."""
        shown = partial(_parts, dialogue, history)
        turns = [[part for item in message for part in shown(item)] for message in prompt.messages]
        # Not every API takes an image in the system prompt.
        turns[0][:0] = [part for part in shown(history.system) if isinstance(part, bytes)]
        limit = history.task.max_reply_tokens
        limit = self._harness.compact_summary_budget if is_summary else limit
        most = self._config.max_reply_tokens
        system = system_text(history).replace(IMAGE, "")
        return Chat(system, list(map(_merge_texts, turns))), min(limit or most, most)


class _ApiContexts(Contexts):
    """Decides when to summarise by the API's count of tokens, of which nano's says little."""

    def tokens_used(self, history: HostHistory) -> tuple[int, int]:
        *earlier, last = history.usage
        whole = last.read + last.written
        said = self._dialogue.vocabulary.text_of(history.turns[-1].exchange.said)
        if not whole and not said:  # A garbled reply comes with no count.
            return 0, 0
        if not whole:
            raise InputError("the compact harness needs a server that reports its token usage")
        if not earlier or earlier[-1].is_summary:
            return whole, last.written
        return whole, whole - earlier[-1].read - earlier[-1].written


def _parts(dialogue: HostDialogue, history: HostHistory, item: str | View | Exchange) -> list[Part]:
    if not isinstance(item, View):
        return [item if isinstance(item, str) else dialogue.vocabulary.text_of(item.said)]
    first, *rest = item.text.split(IMAGE)
    parts: list[Part] = [first]
    for place, text in zip(item.frames, rest, strict=True):
        parts += [png(history.frames[place] * (not dialogue.blank_frames)), text]
    return parts


def _merge_texts(parts: Sequence[Part]) -> list[Part]:
    """Joins neighbouring texts, and drops blank ones."""
    joined: list[Part] = []
    for part in parts:
        if isinstance(part, str) and joined and isinstance(joined[-1], str):
            joined[-1] += part
        else:
            joined.append(part)
    return [part for part in joined if part.strip()] or [_NOTHING]


def _encode_reply(
    dialogue: HostDialogue, history: HostHistory, said: Completion, is_summary: bool
) -> Reply:
    """Returns a reply in nano's tokens. One that is longer than their room counts as cut off."""
    room = dialogue.summary_tokens if is_summary else dialogue.config.max_reply_tokens
    text = said.text or ""
    if said.finish == "refusal":
        text = ""
    elif not is_summary and _wants_thought(dialogue, history):
        text = with_thought(dialogue.format, said.thought, text)
    # It is measured in bytes first, since a tokenizer needs many times a text's size in memory.
    content = with_shorter_thought(text.encode(), room - 1)
    is_cut_off = said.finish == "length" or len(content) >= room
    # Every reply has a token, since one without would count as not played.
    ids = dialogue.vocabulary.encode(content[:room].decode(errors="ignore") or " " * is_cut_off)
    return as_reply((ids + [dialogue.vocabulary.stop_id] * (not is_cut_off))[:room], room)


def _wants_thought(dialogue: HostDialogue, history: HostHistory) -> bool:
    """Tells whether a reply is to hold a thought, by the format or by the environment's prompts."""
    if dialogue.format_name is not None:
        return asks_for_thought(dialogue.format)
    return any(THINK_OPEN in view.text for view in (history.system, *history.views))

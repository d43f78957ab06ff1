"""A model behind an API as the host driver's speaker.

Its replies are stored in nano's tokens, which hold any text, so that they are parsed, judged and
counted like any other's.
"""

import asyncio
import importlib
from collections.abc import Mapping, Sequence
from functools import partial

from vagen_jax.config.schema import Config
from vagen_jax.errors import InputError, missing_extra
from vagen_jax.evaluation.api.thoughts import asks_for_thought, with_shorter_thought, with_thought
from vagen_jax.evaluation.api.vendors import VENDORS, Chat, Part
from vagen_jax.inputs.pictures import png
from vagen_jax.model_servers.access import Access
from vagen_jax.model_servers.completions import Completion
from vagen_jax.model_servers.failures import Kind, RequestFailed
from vagen_jax.model_servers.requester import Requester, run_to_end
from vagen_jax.rollout.formats import THINK_OPEN
from vagen_jax.rollout.host.contexts import Contexts
from vagen_jax.rollout.host.dialogue import HostDialogue
from vagen_jax.rollout.host.driver import Speak
from vagen_jax.rollout.host.episode import Episode, Prompt, Usage, View
from vagen_jax.rollout.host.expert import as_reply
from vagen_jax.rollout.host.protocol import IMAGE, Failure
from vagen_jax.rollout.text import prompts
from vagen_jax.rollout.trajectory import Reply, Stop

MODEL_ERROR = "the model's server: "
COUNTS_AS_LOSS = " [counted as a loss]"
"""Ends the cause of an error that the model may have brought about."""
_NOTHING = "(nothing)"  # Some APIs refuse an empty message.
_LASTING = {
    Kind.KEY: "the key in ${}, and that it may use api.model",
    Kind.CREDIT: "the account's credit and quota",
    Kind.NOT_FOUND: "api.base_url and api.model",
}


class ApiPlayer:
    def __init__(self, backend: str, config: Config) -> None:
        vendor = VENDORS[backend]
        self._config, self._harness, asked_by = config.api, config.harness, f"--backend {backend}"
        try:
            importlib.import_module(vendor.module)
        except ImportError:
            raise missing_extra(asked_by, vendor.extra) from None
        if config.api.model is None:
            raise InputError(f"{asked_by} needs api.model, the server's name for the model")
        variables = config.api.api_key_env or vendor.key_variable, vendor.url_variable
        self.access = Access.find(config.api, *variables, "api", asked_by)
        self._connect = vendor.connector(config.api, self.access)
        self._request = Requester(self.access, config.api.retries, "api")

    def speaker(self, dialogue: HostDialogue, episodes: Sequence[Episode]) -> Speak:
        dialogue.contexts = _ByTheApisCount(dialogue, self._harness)
        summaries: list[dict[int, str]] = [{} for _ in episodes]  # By the turn that each precedes.

        def speak(
            asked: Mapping[int, Prompt], turn: int, is_summary: bool
        ) -> Mapping[int, Reply | Failure]:
            replies: dict[int, Reply | Failure] = {}
            chats = [self._chat(dialogue, episodes[n], summaries[n], is_summary) for n in asked]
            for index, said in zip(asked, run_to_end(self._ask_all(chats)), strict=True):
                episode = episodes[index]
                if isinstance(said, Completion):
                    episode.usage.append(Usage(said.input_tokens, said.output_tokens, is_summary))
                    replies[index] = reply = _stored(dialogue, episode, said, is_summary)
                    if is_summary:
                        summaries[index][turn] = dialogue.vocabulary.text_of(
                            reply.ids[: reply.length].tolist()
                        )
                elif said.kind is Kind.OVERFLOW and episode.turns:
                    episode.stop = Stop.CONTEXT_LIMIT  # A loss, as for a model of ours.
                else:
                    replies[index] = self._error(said, has_spoken=bool(episode.turns))
            return replies

        return speak

    def _error(self, failure: RequestFailed, has_spoken: bool) -> Failure:
        """Leaving out what the model may have caused would raise its score."""
        if advice := _LASTING.get(failure.kind):
            advice = advice.format(self.access.key_variable)
            raise InputError(MODEL_ERROR + failure.with_advice(advice))
        wrote_too_much = failure.kind in (Kind.TIMEOUT, Kind.TOO_LARGE)
        is_loss = wrote_too_much or (has_spoken and failure.kind is not Kind.UNAVAILABLE)
        return Failure(f"{MODEL_ERROR}{failure}{COUNTS_AS_LOSS * is_loss}")

    def _chat(
        self,
        dialogue: HostDialogue,
        episode: Episode,
        summaries: Mapping[int, str],
        is_summary: bool,
    ) -> Chat:
        """The conversation that the harness would show a model of our own."""
        harness, now = self._harness, len(episode.turns)
        first = max(now - harness.window, 0) if harness.name == "no_concat" else 0
        first = max(summaries, default=first)
        shown = partial(_parts, dialogue, episode)
        turns: list[list[Part]] = []
        for turn in range(first, now):
            turns += [shown(episode.views[turn]), [episode.turns[turn].text]]
        turns.append([prompts.SUMMARY_REQUEST] if is_summary else shown(episode.views[now]))
        if summaries:
            turns[0].insert(0, f"{prompts.SUMMARY_HEADING}{summaries[first]}\n")
        # Not every API takes an image in the system prompt.
        turns[0][:0] = [part for part in shown(episode.system) if isinstance(part, bytes)]
        limit = harness.compact_summary_budget if is_summary else episode.task.max_reply_tokens
        most = self._config.max_reply_tokens
        system = episode.system.text.replace(IMAGE, "")
        return Chat(system, list(map(_tidied, turns)), min(limit or most, most))

    async def _ask_all(self, chats: Sequence[Chat]) -> list[Completion | RequestFailed]:
        """A wave of episodes is no larger than `api.concurrency`."""

        async def answer(chat: Chat) -> Completion | RequestFailed:
            said = await self._request(partial(ask, chat), deadline)
            is_garbled = isinstance(said, RequestFailed) and said.kind is Kind.UNPARSED
            return Completion(None) if is_garbled else said  # That is the model's bad format.

        async with self._connect() as ask:
            deadline = asyncio.get_running_loop().time() + self._config.deadline
            return await asyncio.gather(*map(answer, chats))


class _ByTheApisCount(Contexts):
    """Nano's count of tokens says little about the model's."""

    def tokens_used(self, episode: Episode) -> tuple[int, int]:
        *earlier, last = episode.usage
        whole = last.read + last.written
        if not whole and not episode.turns[-1].text:  # A garbled reply comes with no count.
            return 0, 0
        if not whole:
            raise InputError("the compact harness needs a server that reports its token usage")
        if not earlier or earlier[-1].is_summary:
            return whole, last.written
        return whole, whole - earlier[-1].read - earlier[-1].written


def _parts(dialogue: HostDialogue, episode: Episode, view: View) -> list[Part]:
    first, *rest = view.text.split(IMAGE)
    parts: list[Part] = [first]
    for place, text in zip(view.frames, rest, strict=True):
        parts += [png(episode.frames[place] * (not dialogue.blank_frames)), text]
    return parts


def _tidied(parts: Sequence[Part]) -> list[Part]:
    """Neighbouring texts as one, and none blank."""
    joined: list[Part] = []
    for part in parts:
        if isinstance(part, str) and joined and isinstance(joined[-1], str):
            joined[-1] += part
        else:
            joined.append(part)
    return [part for part in joined if part.strip()] or [_NOTHING]


def _stored(dialogue: HostDialogue, episode: Episode, said: Completion, is_summary: bool) -> Reply:
    """Returns a reply in nano's tokens. One that is longer than their room counts as cut off."""
    room = dialogue.summary_tokens if is_summary else dialogue.config.max_reply_tokens
    text = said.text or ""
    if said.finish == "refusal":
        text = ""
    elif not is_summary and _wants_thought(dialogue, episode):
        text = with_thought(dialogue.format, said.thought, text)
    # It is measured in bytes first, since a tokenizer needs many times a text's size in memory.
    content = with_shorter_thought(text.encode(), room - 1)
    is_cut_off = said.finish == "length" or len(content) >= room
    # Every reply has a token, since one without would count as not played.
    ids = dialogue.vocabulary.encode(content[:room].decode(errors="ignore") or " " * is_cut_off)
    return as_reply((ids + [dialogue.vocabulary.stop_id] * (not is_cut_off))[:room], room)


def _wants_thought(dialogue: HostDialogue, episode: Episode) -> bool:
    """An environment with a format of its own asks for a thought in its prompts."""
    if dialogue.format_name is not None:
        return asks_for_thought(dialogue.format)
    return any(THINK_OPEN in view.text for view in (episode.system, *episode.views))

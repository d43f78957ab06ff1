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
from vagen_jax.evaluation.api.chats import OVERFLOW, Ask, Chat, Part, Said
from vagen_jax.evaluation.api.vendors import VENDORS
from vagen_jax.judge.api import Access, run_to_end
from vagen_jax.pictures import png
from vagen_jax.rollout import prompts
from vagen_jax.rollout.host.contexts import Contexts
from vagen_jax.rollout.host.dialogue import HostDialogue
from vagen_jax.rollout.host.driver import Speak
from vagen_jax.rollout.host.episode import Episode, Prompt, Usage, View
from vagen_jax.rollout.host.expert import as_reply
from vagen_jax.rollout.host.protocol import IMAGE, Failure
from vagen_jax.rollout.trajectory import Reply, Stop

MODEL_ERROR = "the model's server: "
_NOTHING = "(nothing)"  # Some APIs refuse an empty message.
_LASTING = {
    "HTTP 401": "the key",
    "HTTP 403": "the key, and that it may use api.model",
    "HTTP 404": "api.base_url and api.model",
}


class ApiPlayer:
    def __init__(self, backend: str, config: Config) -> None:
        self._vendor = vendor = VENDORS[backend]
        self._config, self._harness, asked_by = config.api, config.harness, f"--backend {backend}"
        try:
            importlib.import_module(vendor.module)
        except ImportError:
            raise missing_extra(asked_by, vendor.extra) from None
        if config.api.model is None:
            raise InputError(f"{asked_by} needs api.model, the server's name for the model")
        variables = config.api.api_key_env or vendor.key_variable, vendor.url_variable
        self.access = Access.find(config.api.base_url, *variables, "api", asked_by)

    def speaker(self, dialogue: HostDialogue, episodes: Sequence[Episode]) -> Speak:
        dialogue.contexts = _ByTheApisCount(dialogue, self._harness)
        summaries: list[dict[int, str]] = [{} for _ in episodes]  # By the turn that each precedes.

        def speak(
            asked: Mapping[int, Prompt], turn: int, is_summary: bool
        ) -> Mapping[int, Reply | Failure]:
            replies: dict[int, Reply | Failure] = {}
            chats = [self._chat(dialogue, episodes[n], summaries[n], is_summary) for n in asked]
            for index, said in zip(asked, run_to_end(self._ask_all(chats)), strict=True):
                if said == OVERFLOW and episodes[index].turns:
                    episodes[index].stop = Stop.CONTEXT_LIMIT  # A loss, as for a model of ours.
                    continue
                if isinstance(said, Failure):
                    if said.cause in _LASTING:
                        raise InputError(f"{MODEL_ERROR}{said.cause}; check {_LASTING[said.cause]}")
                    replies[index] = Failure(MODEL_ERROR + said.cause)
                    continue
                text = self.access.hidden_in(said.text).encode(errors="replace").decode()
                episodes[index].usage.append(Usage(said.read, said.written, is_summary))
                replies[index] = _stored(dialogue, text, said.is_cut_off, is_summary)
                if is_summary:
                    summaries[index][turn] = text
            return replies

        return speak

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

    async def _ask_all(self, chats: Sequence[Chat]) -> list[Said | Failure]:
        """A wave of episodes is no larger than `api.concurrency`."""

        async def guarded(ask: Ask, chat: Chat) -> Said | Failure:
            try:
                # An SDK's own limit is on each silence, so a trickle would never end.
                async with asyncio.timeout(self._config.deadline):
                    said = await ask(chat)
            except TimeoutError:
                return Failure("no answer by api.deadline")
            except Exception:  # An SDK hands on a body of any shape.
                return Failure("a response that is not a reply")
            is_sound = isinstance(said, Failure) or list(map(type, said)) == [str, bool, int, int]
            return said if is_sound else Failure("a response that is not a reply")

        async with self._vendor.client(self._config, self.access) as ask:
            return await asyncio.gather(*(guarded(ask, chat) for chat in chats))


class _ByTheApisCount(Contexts):
    """Nano's count of tokens says little about the model's."""

    def tokens_used(self, episode: Episode) -> tuple[int, int]:
        *earlier, last = episode.usage
        whole = last.read + last.written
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


def _stored(
    dialogue: HostDialogue, text: str, is_cut_off: bool, is_summary: bool
) -> Reply | Failure:
    """Every reply has a token, since one without would count as not played."""
    room = dialogue.summary_tokens if is_summary else dialogue.config.max_reply_tokens
    ids = dialogue.vocabulary.encode(text or " " * is_cut_off)
    if len(ids) >= room and not is_cut_off:
        return Failure(f"{MODEL_ERROR}a reply of more than {room} bytes, which is all that is kept")
    return as_reply((ids + [dialogue.vocabulary.stop_id] * (not is_cut_off))[:room], room)

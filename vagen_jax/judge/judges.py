"""Puts a question to whichever judge the config names, and caches its answers."""

import json
import time
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from functools import partial
from threading import Thread
from typing import Any, NamedTuple

import jax
from cachetools import LRUCache

from vagen_jax.envs_jax.game import Game
from vagen_jax.errors import InputError
from vagen_jax.judge.model.api import ChatServer
from vagen_jax.judge.model.mesh import MeshModel
from vagen_jax.judge.model.questions import QUESTIONS, Answer, Case, Question
from vagen_jax.judge.settings import JudgeConfig
from vagen_jax.runtime import hosts, overlap

_UNREADABLE = "an answer not of the form asked for"

JudgeBackend = Callable[[Sequence[Case]], list[Answer]]
"""A judge's backend: it returns one answer for each case."""


class Judgement(NamedTuple):
    """One description, with the judge's answer and the score that follows from it."""

    case: Case
    answer: Answer
    score: float | None  # None if the judge failed, and then `answer.failure` says how.


class JudgeResults(NamedTuple):
    """The judgements of a batch of descriptions, and what they cost."""

    judgements: list[Judgement]
    asked: int  # The others repeated a request, or came from the cache.
    seconds: float


class Judge:
    """A scorer of descriptions, which asks its backend once for each distinct request.

    A backend's failure on a case is a score of None, and is not cached. Make one with `open_judge`:

        judge = open_judge(JudgeConfig(kind="exact"), env, devices=[])
        case = Case("The box is above me.", facts_of(env).truth(state))
        judge.judge([case]).judgements[0].score
    """

    def __init__(
        self,
        question: Question,
        backend: JudgeBackend,
        cache_size: int,
        in_background: bool = False,
    ) -> None:
        self.question = question
        self.backend = backend
        self.in_background = in_background
        self._cache: LRUCache[str, Answer] = LRUCache(cache_size)

    def judge(self, cases: Sequence[Case]) -> JudgeResults:
        """Returns a judgement for each case, in order."""
        return self.start(cases)()

    def start(self, cases: Sequence[Case]) -> Callable[[], JudgeResults]:
        """Returns a function that waits for the judgements, which may be made in the background.

        Of several hosts each takes a share, and always the same texts, so that its cache serves.
        """
        if (count := jax.process_count()) == 1:
            return self._start_here(cases)
        owners = [zlib.crc32(ascii(self.question.request(case)).encode()) % count for case in cases]
        own = jax.process_index()
        wait = self._start_here([c for c, host in zip(cases, owners, strict=True) if host == own])

        def gathered() -> JudgeResults:
            judgements, asked, seconds = hosts.together(wait)
            shares = hosts.gather([[each[1:] for each in judgements], asked, seconds])
            found, all_asked, all_seconds = zip(*shares, strict=True)
            queues = list(map(iter, found))
            pairs = zip(cases, (next(queues[host]) for host in owners), strict=True)
            judgements = [Judgement(case, Answer(*said), score) for case, (said, score) in pairs]
            return JudgeResults(judgements, sum(all_asked), max(all_seconds))

        return gathered

    def _start_here(self, cases: Sequence[Case]) -> Callable[[], JudgeResults]:
        """Starts on this host's share, and returns a function that waits for it."""
        if not self.in_background:
            return partial(self._judge_here, cases)
        outcome: Future[JudgeResults] = Future()

        def work() -> None:
            try:
                outcome.set_result(self._judge_here(cases))
            except Exception as error:
                outcome.set_exception(error)

        def wait() -> JudgeResults:
            overlap.until(outcome.done)
            return outcome.result()

        # Not an executor, whose thread would hold up Ctrl-C until the judge's deadline.
        Thread(target=work, name="judge", daemon=True).start()
        return wait

    def _judge_here(self, cases: Sequence[Case]) -> JudgeResults:
        began = time.perf_counter()
        requests = [self.question.request(case) for case in cases]
        answers = {request: self._cache[request] for request in requests if request in self._cache}
        new = {r: case for r, case in zip(requests, cases, strict=True) if r not in answers}
        if new:
            answers |= zip(new, self.backend(list(new.values())), strict=True)
        judgements = []
        for request, case in zip(requests, cases, strict=True):
            answer = answers[request]
            score = None if answer.text is None else self.question.score(answer.text, case.truth)
            if score is None and answer.failure is None:
                answer = answer._replace(failure=_UNREADABLE, may_be_provoked=True)
            if score is not None and self._cache.maxsize:  # A failure is worth asking again.
                self._cache[request] = answer
            judgements.append(Judgement(case, answer, score))
        return JudgeResults(judgements, len(new), time.perf_counter() - began)


def open_judge(
    config: JudgeConfig,
    env: Game,
    devices: Sequence[jax.Device],
    shares_devices: bool = False,
    int8: bool = False,
) -> Judge:
    """Returns the judge that the config names. Only a mesh judge uses `devices` and `int8`.

    With `judge.kind=none` it is the exact judge, whose scores are then logged and not paid.
    """
    question = QUESTIONS[config.method](env)
    if config.uses_model and not env.can_describe:
        raise InputError(f"a judge needs the truth, so {env.name} needs a method describe")
    if config.uses_model and config.method == "extract" and not question.prompt.line_parts:
        raise InputError(
            f"{env.name}'s facts cannot be listed for a model; set judge.method=verdict"
        )
    if config.kind == "api":
        server = ChatServer(config, "judge", "judge.kind=api")

        def ask(cases: Sequence[Case]) -> list[Answer]:
            return server([question.messages(case) for case in cases])

        return Judge(question, ask, config.cache_size, in_background=True)
    if config.kind == "mesh":
        # Two threads that start collectives on the same devices can deadlock.
        model = MeshModel(config, question, devices, int8)
        return Judge(question, model, config.cache_size, in_background=not shares_devices)
    return exact_judge(question, config.cache_size)


def exact_judge(question: Question, cache_size: int) -> Judge:
    """Returns the judge that answers by rule, with no model."""

    def answer(cases: Sequence[Case]) -> list[Answer]:
        return [
            Answer(question.right_answer(question.facts.read(text), truth)) for text, truth in cases
        ]

    return Judge(question, answer, cache_size)


def count_failures(judgements: list[Judgement]) -> dict[str, int]:
    """Returns how often the judge failed for each reason, commonest first."""
    return dict(Counter(filter(None, (each.answer.failure for each in judgements))).most_common())


JUDGEMENT_VERSION = 1


def judgement_lines(judgements: Iterable[tuple[Mapping[str, Any], Judgement]]) -> str:
    """Returns a JSON line for each judgement, which comes with keys that say where it was made."""
    records = (
        {
            "version": JUDGEMENT_VERSION,
            **where,
            "text": case.text,
            "truth": [relation._asdict() for relation in case.truth],
            "answer": answer.text,
            "logprob": answer.logprob,
            "score": score,
            "failure": answer.failure,
        }
        for where, (case, answer, score) in judgements
    )
    return "".join(json.dumps(record) + "\n" for record in records)

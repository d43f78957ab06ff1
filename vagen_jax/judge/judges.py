"""Puts a question to whichever judge the config names, and remembers its answers."""

import time
import zlib
from collections import Counter, OrderedDict
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from threading import Thread
from typing import NamedTuple

import jax

from vagen_jax.envs_jax.game import Game
from vagen_jax.judge.model.api import ApiModel
from vagen_jax.judge.model.mesh import MeshModel
from vagen_jax.judge.model.questions import QUESTIONS, Answer, Case, Question
from vagen_jax.judge.settings import JudgeConfig
from vagen_jax.runtime import hosts

Answerer = Callable[[Sequence[Case]], list[Answer]]


class Judgement(NamedTuple):
    case: Case
    answer: Answer
    score: float | None  # None if the judge failed, and then `answer.failure` says how.


class Rulings(NamedTuple):
    judgements: list[Judgement]
    asked: int  # The others repeated a request, or came from the cache.
    seconds: float


class Judge:
    def __init__(
        self, question: Question, answerer: Answerer, cache_size: int, in_background: bool = False
    ) -> None:
        self.question, self.answerer = question, answerer
        self._cache: OrderedDict[str, Answer] = OrderedDict()
        self._cache_size, self.in_background = cache_size, in_background

    def judge(self, cases: Sequence[Case]) -> Rulings:
        return self.start(cases)()

    def start(self, cases: Sequence[Case]) -> Callable[[], Rulings]:
        """Begin to judge, if the judge can work beside the caller. The result waits for it.

        Of several hosts each takes a share, and always the same texts, so that its cache serves.
        """
        if (count := jax.process_count()) == 1:
            return self._start_here(cases)
        owners = [zlib.crc32(ascii(self.question.request(case)).encode()) % count for case in cases]
        own = jax.process_index()
        wait = self._start_here([c for c, host in zip(cases, owners, strict=True) if host == own])

        def gathered() -> Rulings:
            judgements, asked, seconds = hosts.together(wait)
            shares = hosts.gather([[each[1:] for each in judgements], asked, seconds])
            found, all_asked, all_seconds = zip(*shares, strict=True)
            queues = list(map(iter, found))
            pairs = zip(cases, (next(queues[host]) for host in owners), strict=True)
            judgements = [Judgement(case, Answer(*said), score) for case, (said, score) in pairs]
            return Rulings(judgements, sum(all_asked), max(all_seconds))

        return gathered

    def _start_here(self, cases: Sequence[Case]) -> Callable[[], Rulings]:
        if not self.in_background:
            return partial(self._judge_here, cases)
        outcome: Future[Rulings] = Future()

        def work() -> None:
            try:
                outcome.set_result(self._judge_here(cases))
            except Exception as error:
                outcome.set_exception(error)

        # Not an executor, whose thread would hold up Ctrl-C until the judge's deadline.
        Thread(target=work, name="judge", daemon=True).start()
        return outcome.result

    def _judge_here(self, cases: Sequence[Case]) -> Rulings:
        began = time.perf_counter()
        requests = [self.question.request(case) for case in cases]
        answers = {request: self._cache[request] for request in requests if request in self._cache}
        new = {r: case for r, case in zip(requests, cases, strict=True) if r not in answers}
        if new:
            answers |= zip(new, self.answerer(list(new.values())), strict=True)
        judgements = [
            self._score(case, answers[request])
            for request, case in zip(requests, cases, strict=True)
        ]
        for request, judgement in zip(requests, judgements, strict=True):
            if judgement.score is not None:  # A failure is worth asking again.
                self._remember(request, judgement.answer)
        return Rulings(judgements, len(new), time.perf_counter() - began)

    def _score(self, case: Case, answer: Answer) -> Judgement:
        score = None if answer.text is None else self.question.score(answer.text, case.truth)
        if score is None and answer.failure is None:
            answer = answer._replace(
                failure="an answer not of the form asked for", may_be_provoked=True
            )
        return Judgement(case, answer, score)

    def _remember(self, request: str, answer: Answer) -> None:
        self._cache[request] = answer
        self._cache.move_to_end(request)
        if len(self._cache) > self._cache_size:
            self._cache.popitem(last=False)


def open_judge(
    config: JudgeConfig, env: Game, devices: Sequence[jax.Device], shares_devices: bool = False
) -> Judge:
    """`devices` are for a mesh judge. With the judge off, `exact` stands in and is not paid."""
    question = QUESTIONS[config.method](env)
    if config.kind == "api":
        return Judge(question, ApiModel(config, question), config.cache_size, in_background=True)
    if config.kind == "mesh":
        # Two threads that start collectives on the same devices can deadlock.
        model = MeshModel(config, question, devices)
        return Judge(question, model, config.cache_size, in_background=not shares_devices)
    return exact_judge(question, config.cache_size)


def exact_judge(question: Question, cache_size: int) -> Judge:
    def answer(cases: Sequence[Case]) -> list[Answer]:
        return [
            Answer(question.right_answer(question.facts.read(text), truth)) for text, truth in cases
        ]

    return Judge(question, answer, cache_size)


def count_failures(judgements: list[Judgement]) -> dict[str, int]:
    return dict(Counter(filter(None, (each.answer.failure for each in judgements))).most_common())

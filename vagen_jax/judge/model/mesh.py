"""A language model on a mesh, which answers questions inside the training job."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from vagen_jax.errors import InputError
from vagen_jax.judge.model import decoding
from vagen_jax.judge.model.decoding import REQUESTS_PER_ROW, Choices, Packed, Prefix
from vagen_jax.judge.model.grammar import chosen_tokens, compile_grammar
from vagen_jax.judge.model.questions import Answer, Case, Question
from vagen_jax.judge.model.transcript import Transcript
from vagen_jax.judge.settings import JudgeConfig
from vagen_jax.models.config import ModelConfig
from vagen_jax.models.loading.settings import ModelSettings
from vagen_jax.models.loading.source import initial_policy, open_model
from vagen_jax.models.parallel.axes import batch_shards
from vagen_jax.models.parallel.mesh import make_mesh
from vagen_jax.models.policy import Policy
from vagen_jax.models.sharding import (
    batch_sharding,
    check_mesh_divides,
    max_fsdp_shards,
    replicated,
)

_ROOM_TO_ANSWER = 512
_LONGEST_IN_FULL_BATCH = 576
_SMALL_BATCH_SHARE = 8


class MeshModel:
    """A judge's backend that runs a language model on the job's own devices.

    It checks the model and the mesh at once, and loads the weights when they are first needed.
    Another with the same config and devices reuses its compiled programs:

        model = MeshModel(config.judge, Extraction(env), jax.devices())
        [answer] = model([Case("The box is above me.", truth)])
    """

    def __init__(
        self,
        config: JudgeConfig,
        question: Question,
        devices: Sequence[jax.Device],
        int8: bool = False,
    ) -> None:
        self.settings = settings = ModelSettings(
            name=str(config.model), revision=config.revision, dtype=config.dtype
        )
        try:
            self.spec = open_model(settings)
            if self.spec.config.decoder.recurrent_layers:
                raise InputError(
                    f"a {self.spec.config.family} model has recurrent layers, which cannot keep "
                    "apart the requests that share a row; serve it and set judge.kind=api"
                )
            self.transcript = Transcript(self.spec, question)
        except InputError as error:
            raise InputError(f"judge.model: {error}".replace("model.rev", "judge.rev")) from None
        self.model_config = replace(settings.configure(self.spec), frozen=True, int8=int8)
        self.mesh = _mesh_over(devices, config, self.model_config)
        self.grammar = compile_grammar(
            question.options(), self.transcript.vocabulary.encode, self.transcript.indent
        )
        shards = batch_shards(self.mesh)
        self._few_rows, self._rows = (
            math.ceil(config.batch_size / REQUESTS_PER_ROW / share / shards) * shards
            for share in (_SMALL_BATCH_SHARE, 1)
        )

    @property
    def usual_shape(self) -> tuple[int, int]:
        """The rows and the bucket of a full batch of a few sentences each."""
        return self._rows, decoding.bucket_for(1)

    @cached_property
    def model(self) -> Policy:
        return initial_policy(self.spec, self.model_config, self.mesh, seed=0)

    @cached_property
    def prefix(self) -> Prefix:
        return decoding.read_prefix(self.model, np.array(self.transcript.prefix, np.int32))

    def __call__(self, cases: Sequence[Case]) -> list[Answer]:
        """Returns an answer to each case, in order."""
        answers: dict[int, Answer] = {}
        for requests, places in self._batches(cases):
            picks, logprobs = self._choose(requests)
            answers |= {
                n: self._answer(picks[at].tolist(), logprobs[at].item()) for n, at in places
            }
        return [answers[index] for index in range(len(cases))]

    def warm_up(self, cases: Sequence[Case]) -> None:
        """Loads and compiles what these cases need, so that a timing of them leaves that out."""
        for requests in {each.ids.shape: each for each, _ in self._batches(cases)}.values():
            self._choose(requests)

    def _batches(self, cases: Sequence[Case]) -> Iterator[tuple[Packed, list[tuple[int, Any]]]]:
        """Yields packed batches, each with the index and the place of every case in it."""
        requests = [self.transcript.request(case) for case in cases]
        longest = len(self.transcript.prefix) + max(map(len, requests), default=0)
        self.model_config.decoder.check_length(longest + _ROOM_TO_ANSWER, "use another judge.model")
        waiting = sorted(range(len(requests)), key=lambda index: -len(requests[index]))
        while waiting:
            is_full = len(waiting) > 2 * REQUESTS_PER_ROW * self._few_rows
            is_short = len(requests[waiting[0]]) <= _LONGEST_IN_FULL_BATCH
            rows = self._rows if is_full and is_short else self._few_rows
            chosen, waiting = waiting[: rows * REQUESTS_PER_ROW], waiting[rows * REQUESTS_PER_ROW :]
            packed, places = decoding.pack([requests[index] for index in chosen], rows)
            yield packed, list(zip(chosen, places, strict=True))

    def _choose(self, requests: Packed) -> Choices:
        grammar = jax.device_put(self.grammar, replicated(self.mesh))
        requests = jax.device_put(requests, batch_sharding(self.mesh))
        return jax.device_get(
            decoding.choose_answers(self.model, self.prefix, grammar, requests, mesh=self.mesh)
        )

    def _answer(self, picks: list[int], logprob: float) -> Answer:
        if not math.isfinite(logprob):
            return Answer(None, "logits that are not finite")
        text = self.transcript.vocabulary.bytes_of(chosen_tokens(self.grammar, picks))
        return Answer(text.decode().strip(), logprob=logprob)


def _mesh_over(devices: Sequence[jax.Device], config: JudgeConfig, model: ModelConfig) -> Mesh:
    """Returns the judge's mesh. Without `judge.fsdp`, weights are spread as far as they go."""
    count = len(devices)
    tp = config.tp or math.gcd(max(count // (config.fsdp or 1), 1), model.decoder.kv_heads)
    if count % (tp * (config.fsdp or 1)):
        raise InputError(
            f"judge.fsdp x judge.tp = {config.fsdp or 1} x {tp} does not divide the judge's "
            f"{count} device{'s' * (count > 1)}"
        )
    fsdp = config.fsdp or max_fsdp_shards(model, count // tp)
    check_mesh_divides(model, fsdp, tp, keys="judge")
    return make_mesh(count // (fsdp * tp), fsdp, tp, devices)

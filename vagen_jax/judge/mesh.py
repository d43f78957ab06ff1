"""A language model on a mesh, which answers questions inside the training job."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import jax
import numpy as np
from jax.sharding import Mesh

from vagen_jax.errors import InputError
from vagen_jax.judge.answer_grammar import chosen_tokens, compile_grammar
from vagen_jax.judge.decoding import choose_answers, read_prefix
from vagen_jax.judge.questions import Answer, Case, Question
from vagen_jax.judge.settings import JudgeConfig
from vagen_jax.judge.transcript import Transcript
from vagen_jax.models.attention import Cache
from vagen_jax.models.axes import batch_shards
from vagen_jax.models.config import ModelConfig
from vagen_jax.models.mesh import make_mesh
from vagen_jax.models.policy import Policy
from vagen_jax.models.settings import ModelSettings
from vagen_jax.models.sharding import batch_sharding, check_mesh_divides, replicated, widest_fsdp
from vagen_jax.models.source import initial_policy, open_model

# Few shapes, since each takes a compilation.
_SHORTEST_BUCKET, _BUCKET_GROWTH = 128, 4
_LONGEST_IN_FULL_BATCH = 512
_SMALL_BATCH_SHARE = 8


class MeshModel:
    def __init__(
        self, config: JudgeConfig, question: Question, devices: Sequence[jax.Device]
    ) -> None:
        """Checks the model and the mesh. The weights are loaded when they are first needed."""
        self.settings = settings = ModelSettings(
            name=str(config.model), revision=config.revision, dtype=config.dtype
        )
        try:
            self.spec = open_model(settings)
            self.transcript = Transcript(self.spec, question)
        except InputError as error:
            raise InputError(f"judge.model: {error}".replace("model.rev", "judge.rev")) from None
        self.model_config = replace(settings.configure(self.spec), frozen=True)
        self.mesh = _mesh_over(devices, config, self.model_config)
        self.grammar = compile_grammar(
            question.options(), self.transcript.vocabulary.encode, self.transcript.indent
        )
        shards = batch_shards(self.mesh)
        self._small_batch, self._full_batch = (
            math.ceil(config.batch_size / share / shards) * shards
            for share in (_SMALL_BATCH_SHARE, 1)
        )

    @property
    def usual_shape(self) -> tuple[int, int]:
        """The rows and the bucket of a full batch of a few sentences each."""
        return self._full_batch, _SHORTEST_BUCKET

    @cached_property
    def model(self) -> Policy:
        return initial_policy(self.spec, self.model_config, self.mesh, seed=0)

    @cached_property
    def prefix(self) -> Cache:
        return read_prefix(self.model, np.array(self.transcript.prefix, np.int32))

    def __call__(self, cases: Sequence[Case]) -> list[Answer]:
        requests = [self.transcript.request(case) for case in cases]
        answers: dict[int, Answer] = {}
        for batch, rows, bucket in self._batches(requests):
            answered = self._answer([requests[index] for index in batch], rows, bucket)
            answers |= dict(zip(batch, answered, strict=False))
        return [answers[index] for index in range(len(cases))]

    def warm_up(self, cases: Sequence[Case]) -> None:
        """Load and compile what these cases need, so that a timing of them leaves that out."""
        batches = self._batches([self.transcript.request(case) for case in cases])
        for rows, bucket in {(rows, bucket) for _, rows, bucket in batches}:
            self._answer([], rows, bucket)

    def _batches(self, requests: Sequence[list[int]]) -> Iterator[tuple[list[int], int, int]]:
        """Requests of like length, by number, with the rows and the bucket of their batch."""
        waiting = sorted(range(len(requests)), key=lambda index: -len(requests[index]))
        while waiting:
            bucket = _SHORTEST_BUCKET
            while bucket < len(requests[waiting[0]]):
                bucket *= _BUCKET_GROWTH
            is_full = len(waiting) > 2 * self._small_batch and bucket <= _LONGEST_IN_FULL_BATCH
            rows = self._full_batch if is_full else self._small_batch
            yield waiting[:rows], rows, bucket
            waiting = waiting[rows:]

    def _answer(self, requests: Sequence[list[int]], rows: int, bucket: int) -> list[Answer]:
        ids, lengths = np.zeros((rows, bucket), np.int32), np.zeros(rows, np.int32)
        for row, request in enumerate(requests):
            ids[row, : len(request)], lengths[row] = request, len(request)
        grammar = jax.device_put(self.grammar, replicated(self.mesh))
        inputs = jax.device_put((ids, lengths), batch_sharding(self.mesh))
        choices = choose_answers(self.model, self.prefix, grammar, *inputs, mesh=self.mesh)
        return [
            self._spell(picks.tolist(), float(logprob))
            for picks, logprob in zip(*jax.device_get(choices), strict=True)
        ]

    def _spell(self, picks: list[int], logprob: float) -> Answer:
        if not math.isfinite(logprob):
            return Answer(None, "logits that are not finite")
        text = self.transcript.vocabulary.bytes_of(chosen_tokens(self.grammar, picks))
        return Answer(text.decode().strip(), logprob=logprob)


def _mesh_over(devices: Sequence[jax.Device], config: JudgeConfig, model: ModelConfig) -> Mesh:
    """Without `judge.fsdp`, the weights are spread as widely as their shapes allow."""
    count, tp = len(devices), config.tp
    if count % (tp * (config.fsdp or 1)):
        raise InputError(
            f"judge.fsdp x judge.tp = {config.fsdp or 1} x {tp} does not divide the judge's "
            f"{count} device{'s' * (count > 1)}"
        )
    fsdp = config.fsdp or widest_fsdp(model, count // tp)
    check_mesh_divides(model, fsdp, tp, keys="judge")
    return make_mesh(count // (fsdp * tp), fsdp, tp, devices)

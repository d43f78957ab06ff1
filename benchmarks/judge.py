"""The mesh judge's throughput, beside transformers writing the same judgements as text."""

import time
from collections.abc import Callable, Iterator, Sequence

import jax

from vagen_jax.benchmarks import judge_peer
from vagen_jax.benchmarks.results import Row
from vagen_jax.benchmarks.timing import Timing
from vagen_jax.envs_jax import make
from vagen_jax.envs_jax.grid import GridGame
from vagen_jax.errors import InputError
from vagen_jax.judge.judges import Judge
from vagen_jax.judge.model.mesh import MeshModel
from vagen_jax.judge.model.questions import QUESTIONS, Case
from vagen_jax.judge.model.samples import samples
from vagen_jax.judge.settings import JudgeConfig
from vagen_jax.runtime.progress import say

_ROUNDS = 3


def measure_judge(model: str, batch_sizes: Sequence[int]) -> Iterator[Row]:
    """A rate is the median of several rounds, each one batch of texts that no other round has."""
    keys = {"kind": "mesh", "model": model, "fsdp": 1}
    configs = [JudgeConfig.parse(keys | {"batch_size": size}, "judge.") for size in batch_sizes]
    env, _ = make("sokoban", min_solution_steps=(1, 5))
    # As much hardware as the peer has: all a CPU's cores, or one accelerator.
    devices = jax.devices()[: None if jax.default_backend() == "cpu" else 1]
    for config in configs:
        rounds = _rounds(env, config.batch_size)
        for method, question in QUESTIONS.items():
            yield from _compare(MeshModel(config, question(env), devices), method, rounds)


def _rounds(env: GridGame, batch: int) -> list[list[Case]]:
    distinct: dict[str, Case] = {}
    for case, _ in samples(env, "held_out", seed=0):
        distinct.setdefault(case.text, case)
        if len(distinct) == _ROUNDS * batch:
            break
    cases = list(distinct.values())
    return [cases[first : first + batch] for first in range(0, len(cases), batch)]


def _compare(model: MeshModel, method: str, rounds: list[list[Case]]) -> Iterator[Row]:
    question, name = model.transcript.question, f"Judge, {method}, batch {len(rounds[0])}"
    if model.spec.weights is None or model.spec.config.vision is not None:
        raise InputError("--model must be a pretrained text model")
    for cases in rounds:  # Nothing of a call is kept but its compiled program.
        model.warm_up(cases)
    judge = Judge(question, model, cache_size=0)
    ours, said = _timed(
        lambda cases: [j.answer.text for j in judge.judge(cases).judgements], rounds
    )
    peers = judge_peer.generators(model.spec.weights.folder, question, jax.default_backend())
    if not peers:
        yield Row(name, ours, "judgements/s")
    for peer_name, generate in peers.items():
        generate(rounds[0])
        theirs, written = _timed(generate, rounds)
        same = sum(a == b for a, b in zip(said, written, strict=True))
        say(f"{method}, {peer_name}: {same} of {len(said)} answers are the same as ours")
        yield Row(name, ours, "judgements/s", theirs, peer_name)


def _timed(
    answer: Callable[[list[Case]], list[str | None]], rounds: list[list[Case]]
) -> tuple[Timing, list[str | None]]:
    rates, answers = [], []
    for cases in rounds:
        began = time.perf_counter()
        answers += answer(cases)
        rates.append(len(cases) / (time.perf_counter() - began))
    return Timing.of(rates)._replace(peak_gib=0.0), answers  # Both sides share the process.

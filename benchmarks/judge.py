"""`vagen-jax benchmark judge`: the mesh judge's throughput, beside that of transformers."""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib.util import find_spec

import jax

from vagen_jax.benchmarks.results import Row
from vagen_jax.benchmarks.timing import Timing
from vagen_jax.envs_jax import make
from vagen_jax.envs_jax.game import Game
from vagen_jax.errors import InputError
from vagen_jax.judge.judges import Judge
from vagen_jax.judge.model.mesh import MeshModel
from vagen_jax.judge.model.questions import QUESTIONS, Case
from vagen_jax.judge.model.samples import samples
from vagen_jax.judge.settings import JudgeConfig
from vagen_jax.runtime.progress import say

_ROUNDS = 3
_KEEPS_PREFIX = {"transformers": False, "transformers, prefix kept": True}


def measure_judge(model: str, batch_sizes: Sequence[int]) -> Iterator[Row]:
    """Yields judgements per second, as the median over a few batches that share no text."""
    keys = {"kind": "mesh", "model": model, "fsdp": 1}
    configs = [JudgeConfig.parse(keys | {"batch_size": size}, "judge.") for size in batch_sizes]
    env, _ = make("sokoban", min_solution_steps=(1, 5))
    # As much hardware as the peer has: all a CPU's cores, or one accelerator.
    devices = jax.devices()[: None if jax.default_backend() == "cpu" else 1]
    for config in configs:
        rounds = _rounds(env, config.batch_size)
        for method, question in QUESTIONS.items():
            yield from _compare(MeshModel(config, question(env), devices), method, rounds)


def _rounds(env: Game, batch: int) -> list[list[Case]]:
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
    if (device := _torch_device()) is None:
        yield Row(name, ours, "judgements/s")
        return
    from vagen_jax.benchmarks.torch_peers.judge import TransformersJudge

    peer = TransformersJudge(model.spec.weights.folder, question, device)
    for peer_name, keep_prefix in _KEEPS_PREFIX.items():
        generate = partial(peer.generate, keep_prefix=keep_prefix)
        generate(rounds[0])
        theirs, written = _timed(generate, rounds)
        same = sum(a == b for a, b in zip(said, written, strict=True))
        say(f"{method}, {peer_name}: {same} of {len(said)} answers are the same as ours")
        yield Row(name, ours, "judgements/s", theirs, peer_name)


def _torch_device() -> str | None:
    """Returns PyTorch's name for the hardware that JAX uses, or None if it cannot run there."""
    if find_spec("torch") is None:
        return None
    from vagen_jax.benchmarks.torch_peers.device import DEVICE

    usable = {"cpu": "cpu", "gpu": "cuda" if DEVICE == "cuda" else None}
    return usable.get(jax.default_backend())


def _timed(
    answer: Callable[[list[Case]], list[str | None]], rounds: list[list[Case]]
) -> tuple[Timing, list[str | None]]:
    rates, answers = [], []
    for cases in rounds:
        began = time.perf_counter()
        answers += answer(cases)
        rates.append(len(cases) / (time.perf_counter() - began))
    return Timing.of(rates), answers  # With no peak of memory, since both sides share the process.

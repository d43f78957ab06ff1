"""Measures rollouts and whole steps of a pretrained model, beside peers doing the same work."""

import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

from vagen_jax.benchmarks.models.workload import GROUP_SIZE, Workload
from vagen_jax.benchmarks.results import Row
from vagen_jax.benchmarks.subprocesses import measure
from vagen_jax.benchmarks.timing import Timing
from vagen_jax.errors import InputError

_KEEPS_CACHE = {"transformers, afresh each turn": False, "transformers, keeping its cache": True}
_MATRIX = {"side": 2048, "dtype": "float32", "seconds": 3}


def measure_rollout(load: Workload, with_peers: bool) -> Iterator[Row]:
    """Yields our episodes per second, beside transformers' `generate` and llama.cpp's server."""
    with _arguments(load) as given:
        name, ours = _title("Rollout", load), measure("models.ours:rollouts", **given)["episodes"]
        if not with_peers:
            yield Row(name, ours, "episodes/s")
            return
        for peer_name, keeps in _KEEPS_CACHE.items():
            theirs = measure("torch_peers.smolvlm:rollouts", ["torch"], keep_cache=keeps, **given)
            yield Row(name, ours, "episodes/s", theirs.get("episodes"), peer_name)
        served = measure("llama_cpp.smolvlm:rollouts", ["gguf"], ["llama-server"], **given)
        for peer_name, timing in served.items():
            yield Row(name, ours, "episodes/s", timing, peer_name)


def measure_steps(load: Workload, methods: Collection[str], with_peers: bool) -> Iterator[Row]:
    """Yields the rate of whole steps: "ppo" beside plain PyTorch, and "grpo" beside TRL."""
    if "grpo" in methods and (load.episodes % GROUP_SIZE or load.episodes % load.microbatch_size):
        raise InputError(
            f"GRPO needs --episodes to be a multiple of {GROUP_SIZE} and of --microbatch-size; "
            "--only ppo leaves it out"
        )

    def peer(side: str, needs: list[str], given: dict[str, Any]) -> Timing | None:
        return measure(side, needs, **given).get("episodes") if with_peers else None

    if "ppo" in methods:
        with _arguments(load) as given:
            ours = measure("models.ours:steps", estimator="bi_level_gae", **given)
            yield Row("PPO's update, useful FLOPs", ours["update"], "GFLOP/s", *_matrix_rate())
            theirs = peer("torch_peers.smolvlm:ppo_steps", ["torch"], given)
        yield Row(_title("PPO step", load), ours["episodes"], "episodes/s", theirs, "PyTorch")
    if "grpo" in methods:
        load = load.model_copy(update={"turns": 1})
        with _arguments(load) as given:
            ours = measure("models.ours:steps", estimator="grpo", **given)
            theirs = peer("torch_peers.trl_grpo:grpo_steps", ["torch", "trl"], given)
        yield Row(_title("GRPO step", load), ours["episodes"], "episodes/s", theirs, "TRL")


def _matrix_rate() -> tuple[Timing, str]:
    """Returns the faster library's rate of matrix products, as this machine's limit."""
    rates = {
        "XLA": measure("device_limits:matrix_rate", **_MATRIX),
        "PyTorch": measure("torch_peers.device:matrix_rate", ["torch"], **_MATRIX),
    }
    best, name = max((rate["gflops"], name) for name, rate in rates.items() if rate)
    return Timing(best.median, best.low, best.high), f"{name}'s matrix product"


@contextmanager
def _arguments(load: Workload) -> Iterator[dict[str, Any]]:
    """Yields the arguments of either side. Ours writes `inputs_file`, and a peer reads it."""
    with tempfile.TemporaryDirectory() as folder:
        yield {"work": load.model_dump(), "inputs_file": f"{folder}/inputs.npz"}


def _title(what: str, load: Workload) -> str:
    return f"{what}, {load.episodes} episodes of {load.turns} x {load.reply_tokens} tokens"

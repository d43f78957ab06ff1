"""Rollouts and whole steps of a pretrained model, beside PyTorch doing the same work."""

import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from vagen_jax.benchmarks.results import Row
from vagen_jax.benchmarks.sides import measure
from vagen_jax.benchmarks.timing import Timing
from vagen_jax.benchmarks.workload import GROUP_SIZE, Workload
from vagen_jax.errors import InputError

_GENERATE = {"transformers, afresh each turn": False, "transformers, keeping its cache": True}


def measure_rollout(load: Workload, with_peers: bool) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        given, name = _given(load, folder), _title("Rollout", load)
        ours = measure("our_models.rollouts", **given)["episodes"]
        if not with_peers:
            yield Row(name, ours, "episodes/s")
            return
        for peer_name, keep_cache in _GENERATE.items():
            theirs = measure("torch_peer.rollouts", ["torch"], keep_cache=keep_cache, **given)
            yield Row(name, ours, "episodes/s", theirs.get("episodes"), peer_name)


def measure_steps(load: Workload, methods: Collection[str], with_peers: bool) -> Iterator[Row]:
    if "grpo" in methods and (load.episodes % GROUP_SIZE or load.episodes % load.microbatch_size):
        raise InputError(
            f"GRPO needs --episodes to be a multiple of {GROUP_SIZE} and of --microbatch-size; "
            "--only ppo leaves it out"
        )

    def peer(side: str, needs: list[str], given: dict[str, Any]) -> Timing | None:
        return measure(side, needs, **given).get("episodes") if with_peers else None

    with tempfile.TemporaryDirectory() as folder:
        if "ppo" in methods:
            given = _given(load, folder)
            ours = measure("our_models.steps", estimator="bi_level_gae", **given)
            yield Row("PPO's update, useful FLOPs", ours["update"], "GFLOP/s", *_matrix_rate())
            theirs = peer("torch_peer.ppo_steps", ["torch"], given)
            yield Row(_title("PPO step", load), ours["episodes"], "episodes/s", theirs, "PyTorch")
        if "grpo" in methods:
            load = load.model_copy(update={"turns": 1})
            given = _given(load, folder)
            ours = measure("our_models.steps", estimator="grpo", **given)
            theirs = peer("trl_peer.grpo_steps", ["torch", "trl"], given)
            yield Row(_title("GRPO step", load), ours["episodes"], "episodes/s", theirs, "TRL")


def _matrix_rate() -> tuple[Timing, str]:
    """The faster library's, as this machine's limit."""
    sides = {"XLA": ("our_models", []), "PyTorch": ("torch_peer", ["torch"])}
    rates = {name: measure(f"{side}.matrix_rate", needs) for name, (side, needs) in sides.items()}
    return max((rate["gflops"], f"{name}'s matrix product") for name, rate in rates.items() if rate)


def _given(load: Workload, folder: str) -> dict[str, Any]:
    return {"work": load.model_dump(), "inputs_file": str(Path(folder) / "inputs.npz")}


def _title(what: str, load: Workload) -> str:
    return f"{what}, {load.episodes} episodes of {load.turns} x {load.reply_tokens} tokens"

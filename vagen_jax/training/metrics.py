"""A step's metrics: what it learnt from, how fast it was, and its memory."""

from collections.abc import Mapping

import numpy as np
from jax.sharding import Mesh

from vagen_jax.config.schema import Config
from vagen_jax.evaluation.metrics import episode_metrics, users_metrics
from vagen_jax.models.config import ModelConfig
from vagen_jax.rollout.record.batch import Batch, Slots
from vagen_jax.rollout.trajectory import Trajectory
from vagen_jax.runtime.accelerators import GIB, accelerator_of, peak_host_memory
from vagen_jax.runtime.flops import Work, step_flops
from vagen_jax.training.learner.passes import Learner


def step_metrics(
    config: Config, learner: Learner, model: ModelConfig, batch: Batch, losses: Mapping[str, float]
) -> dict[str, float]:
    """Returns the step's number, and its metrics under `train/` and `time/`."""
    learning = _learning_metrics(config, batch, losses)
    return {"step": batch.step} | learning | _speed_metrics(config, learner, model, batch)


def _learning_metrics(
    config: Config, batch: Batch, losses: Mapping[str, float]
) -> dict[str, float]:
    assert batch.targets is not None
    figures = episode_metrics(batch) | dict(batch.sampling) | dict(losses)
    if not config.algorithm.kl_coef:
        del figures["kl"]
    if not config.self_imitation.coef:
        del figures["sft_loss"]
    if not batch.targets.value_weights.any():
        del figures["value_loss"]
    figures |= users_metrics(config, batch)
    if config.filter.name is not None:
        figures["kept_share"] = _episodes_kept(config, batch) / int(batch.trajectory.counted.sum())
    if batch.baselines is not None and (taught := batch.baselines.teacher_logprobs) is not None:
        gaps = (batch.baselines.logprobs - taught)[batch.trajectory.loss_mask]
        figures["teacher_kl"] = float(gaps.sum() / max(len(gaps), 1))
    if (experts := batch.dialogue.model_config.decoder.experts) and batch.trajectory.routes:
        figures |= _load_on_experts(batch.trajectory, experts.count)
    if config.judge.uses_model:
        figures["judge_requests"] = batch.judge_requests
    return {f"train/{name}": value for name, value in figures.items()}


def _speed_metrics(
    config: Config, learner: Learner, model: ModelConfig, batch: Batch
) -> dict[str, float]:
    work, seconds = _useful_work(batch.trajectory, batch.dialogue.frame_tokens), batch.seconds
    flops = step_flops(config, model, work)
    flops["update"] *= _episodes_kept(config, batch) / len(batch)
    rate = sum(flops.values()) / seconds["step"]
    figures = {
        "tokens_per_second": (work.tokens - batch.trajectory.prefix.shape[1]) / seconds["step"],
        "generated_tokens_per_second": work.generated / seconds["step"],
        "tflops": rate / 1e12,
        "update_tflops": flops["update"] / seconds["update"] / 1e12,
        "peak_memory_gib": _peak_memory(learner.mesh) / GIB,
    }
    if accelerator := accelerator_of(learner.mesh.devices.flat[0]):
        figures["mfu"] = rate / (
            accelerator.flops * (learner.mesh.size + config.mesh.rollout_devices)
        )
    figures |= {f"{phase}_seconds": spent for phase, spent in seconds.items()}
    figures["update_padding_share"] = batch.slots["update"].empty_share
    if "decoding" in batch.slots:
        figures["idle_decoding_share"] = batch.slots["decoding"].empty_share
        figures["padding_share"] = Slots.total(batch.slots.values()).empty_share
    return {f"time/{name}": value for name, value in figures.items()}


def _load_on_experts(trajectory: Trajectory, count: int) -> dict[str, float]:
    """Measures how evenly the tokens after the system prompt were spread, as a mean over layers."""
    assert trajectory.routes is not None
    by_layer = np.asarray(trajectory.routes.slots)[trajectory.turn >= 0].swapaxes(0, 1)
    loads = np.array([np.bincount(each[each >= 0], minlength=count) for each in by_layer])
    return {
        "expert_max_load": float((loads.max(axis=1) / loads.mean(axis=1)).mean()),
        "expert_unused_share": float((loads == 0).mean()),
    }


def _episodes_kept(config: Config, batch: Batch) -> int:
    return sum(map(len, batch.minibatches)) // config.train.epochs


def _useful_work(trajectory: Trajectory, frame_tokens: int) -> Work:
    rows = np.asarray(trajectory.turn).reshape(-1, trajectory.layout.row_width)
    prefix, lengths = trajectory.prefix.shape[1], (rows >= 0).sum(axis=1)
    frames = (trajectory.frames_until[:, :-1] * trajectory.played).max(axis=1).sum()
    generated, shown = int(trajectory.advantage_mask.sum()), trajectory.frames is not None
    if trajectory.layout.pack is not None:
        frame_tokens = round(np.mean([each.tokens for each in trajectory.frames.flat if each]))
    return Work.of(prefix, lengths, generated, int(frames) * shown, frame_tokens)


def _peak_memory(mesh: Mesh) -> int:
    """Returns the most bytes that this host's fullest device has held, or on a CPU the process."""
    peaks = [(each.memory_stats() or {}).get("peak_bytes_in_use") for each in mesh.local_devices]
    return max(filter(None, peaks), default=peak_host_memory())

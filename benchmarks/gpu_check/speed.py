"""The parts that time `gpu-small` at the 3B dimensions, beside the card's own limits."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import jax.numpy as jnp
import numpy as np

from vagen_jax.benchmarks.device_limits import matrix_rate, memory_bandwidth
from vagen_jax.benchmarks.gpu_check import stand_ins
from vagen_jax.benchmarks.gpu_check.parts import Size
from vagen_jax.benchmarks.timing import Timing, seconds_of, warm_up
from vagen_jax.collectors.device import DeviceCollector
from vagen_jax.judge.model.mesh import MeshModel
from vagen_jax.judge.model.questions import QUESTIONS
from vagen_jax.judge.model.samples import samples
from vagen_jax.models.config import ModelConfig, is_adapter_or_value_head
from vagen_jax.models.parameters import named_leaves
from vagen_jax.models.policy import Policy, abstract_policy
from vagen_jax.rollout.sampling.keys import Phase, episode_seeds
from vagen_jax.rollout.trajectory import Trajectory
from vagen_jax.runtime.planning.programs import programs
from vagen_jax.runtime.planning.without_weights import knowing
from vagen_jax.runtime.verification.check import Check, Finding
from vagen_jax.training.state import first_state
from vagen_jax.training.step import train_step

ROUNDS = 3
_LEAST_SHARE_OF_BUDGET = 0.95
_PROGRAMS = "rollout", "baselines", "update"


def rollout(size: Size) -> Iterator[Finding]:
    """Times a token as the difference between full replies and replies of one token.

    One compiled program plays both, so frames, prompts and the game drop out of the difference.
    """
    collector = _collector(size)
    yield {"work": work_of(collector), "attention": collector.model.attention._asdict()}
    seeds = episode_seeds(0, Phase.TRAINING, 0, collector.config.train.batch_size)
    levels, played = collector.training_levels(seeds), list[Trajectory]()

    def play(policy: Policy) -> None:
        played[:] = [collector.play(policy, levels, seeds)]

    wordy = stand_ins.wordy_policy(collector)
    yield {"compile_seconds": warm_up(lambda: play(wordy))}
    full, full_tokens = _timed(lambda: play(wordy)), _tokens_in_a_row(played[0])
    yield _replies_are_full(played[0])
    terse = stand_ins.stopping_at_once(wordy, collector.dialogue.vocabulary.stop_id)
    brief, brief_tokens = _timed(lambda: play(terse)), _tokens_in_a_row(played[0])
    is_brief = brief_tokens == collector.config.rollout.max_turns
    yield Check("the other replies stop at once", is_brief, f"{brief_tokens} tokens in a row")

    per_token = (full["median"] - brief["median"]) / (full_tokens - brief_tokens)
    read, bandwidth = _bytes_read_for_a_token(wordy.config), memory_bandwidth(size.copy_bytes)
    yield {
        "rollout_seconds": full,
        "rollout_seconds_with_one_token_replies": brief,
        "tokens_in_a_row": full_tokens,
        "ms_per_token": 1e3 * per_token,
        "weights_read_for_a_token_gb": read / 1e9,
        "memory_bandwidth_gb_per_second": bandwidth / 1e9,
        "memory_limit_ms_per_token": 1e3 * read / bandwidth,
    }


def step(size: Size) -> Iterator[Finding]:
    """Times whole steps of RL, from new levels to the last update, with the judge left out."""
    collector = _collector(size)
    yield {"work": work_of(collector), "attention": collector.model.attention._asdict()}
    state = first_state(collector.config, collector.model.mesh, stand_ins.wordy_policy(collector))
    yield {"compile_seconds": _compile_side_by_side(collector)}
    history = []
    for number in range(1, ROUNDS + 2):
        state, metrics, batch = train_step(collector, state, number)
        history.append(metrics)
        if number == 1:
            yield {"first_step_seconds": metrics["time/step_seconds"]}
    yield _replies_are_full(batch.trajectory)
    yield gradients_are_finite([each["train/grad_norm"] for each in history])

    def warm(name: str) -> dict[str, float]:
        return spread([each[f"time/{name}"] for each in history[1:]])

    yield {
        **{name: warm(name) for name in ("step_seconds", "rollout_seconds", "update_seconds")},
        "useful_tflops": (useful := warm("tflops")["median"]),
        "mfu": warm("mfu")["median"] if "time/mfu" in metrics else None,
        "peak_memory_gib": metrics["time/peak_memory_gib"],
        "logprob_gap_mean": history[0]["train/logprob_gap_mean"],
    }
    most = matrix_rate(size.matrix_side, "bfloat16", seconds=1)["gflops"].median / 1e3
    yield {"matrix_product_tflops": most, "share_of_matrix_product": useful / most}


def judge(size: Size) -> Iterator[Finding]:
    """Times the preset's judge on as many descriptions as a step can hold, with no cache.

    A random policy writes nothing that can be judged, so these are the audit's sample texts.
    """
    collector = stand_ins.stand_in_collector(size)
    config, env = collector.config, collector.dialogue.env
    question = QUESTIONS[config.judge.method](env)
    count = 2 * config.train.batch_size * config.rollout.max_turns
    cases = [case for case, _ in islice(samples(env, "held_out", seed=0), count)]
    texts = [question.opening, *map(question.request, cases)]
    spec = knowing(stand_ins.stand_in(str(config.judge.model), size), map(str, texts))
    with TemporaryDirectory() as folder:
        spec.save(Path(folder))
        keys = "judge.kind=mesh", stand_ins.key_for_path("judge.model", Path(folder), "random:")
        on_mesh = stand_ins.gpu_small_config(size, *keys).judge
        model = MeshModel(on_mesh, question, collector.model.devices)
    model.model = stand_ins.drawn_on_device(model.model_config, model.mesh)
    lengths = [len(model.transcript.request(case)) for case in cases]
    yield {"descriptions": len(cases), "mean_request_tokens": float(np.mean(lengths))}
    yield {"compile_seconds": warm_up(lambda: model.warm_up(cases))}
    answered = sum(answer.text is not None for answer in model(cases))
    yield Check("every description is judged", answered == count, f"{answered} of {count}")
    yield {"judge_seconds": _timed(lambda: model(cases))}


def work_of(collector: DeviceCollector) -> dict[str, int]:
    """Describes a step. Random weights never win or stop, so it takes every turn and token."""
    config = collector.config
    return {
        "episodes": config.train.batch_size,
        "turns": config.rollout.max_turns,
        "reply_tokens": config.rollout.max_reply_tokens,
        "system_prompt_tokens": len(collector.dialogue.prefix),
        "frame_tokens": collector.dialogue.frame_tokens,
        "layers": collector.model.config.decoder.layers,
        "width": collector.model.config.decoder.width,
        "lora_rank": config.model.lora_rank,
    }


def spread(values: Sequence[float]) -> dict[str, float]:
    timing = Timing.of(values)
    return {"median": timing.median, "low": timing.low, "high": timing.high}


def gradients_are_finite(norms: Sequence[float]) -> Check:
    is_sound = all(0 < norm < math.inf for norm in norms)
    return Check("gradients are finite", is_sound, f"the last norm is {norms[-1]:.3g}")


def _timed(work: Callable[[], object]) -> dict[str, float]:
    """Returns the seconds that `work` takes. The caller has warmed it up."""
    return spread([seconds_of(work) for _ in range(ROUNDS)])


def _collector(size: Size) -> DeviceCollector:
    collector = stand_ins.stand_in_collector(size)
    checked = collector.model.with_checked_kernel(collector.config.model.attention)
    return replace(collector, model=checked)


def _compile_side_by_side(collector: DeviceCollector) -> float:
    """Compiles a step's programs into the cache at the same time, since each takes minutes."""
    began = time.perf_counter()
    with ThreadPoolExecutor(len(_PROGRAMS)) as pool:
        traced = programs(collector, None, _PROGRAMS)
        under_way = [pool.submit(each.lower().compile) for _, each in traced]
    for each in under_way:
        each.result()
    return time.perf_counter() - began


def _tokens_in_a_row(trajectory: Trajectory) -> int:
    """Counts the rounds of the decoding loop. Each turn waits for its longest reply."""
    return int(np.asarray(trajectory.reply.length).max(axis=0).sum())


def _replies_are_full(trajectory: Trajectory) -> Check:
    """Checks the replies' lengths, since shorter ones would be less work than the report says."""
    mean, budget = float(np.mean(trajectory.reply.length)), trajectory.reply.ids.shape[-1]
    is_full = mean >= _LEAST_SHARE_OF_BUDGET * budget
    return Check("replies fill their budget", is_full, f"{mean:.1f} of {budget} tokens on average")


def _bytes_read_for_a_token(model: ModelConfig) -> int:
    """Counts the decoder, whose embedding is its output layer, and leaves out the KV cache."""
    return jnp.dtype(model.dtype).itemsize * sum(
        array.size
        for name, array in named_leaves(abstract_policy(model)).items()
        if name.startswith("decoder.") and not is_adapter_or_value_head(name)
    )

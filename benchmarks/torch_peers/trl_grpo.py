"""The peer of `benchmark step --only grpo`: TRL's `GRPOTrainer` on our episodes' first turn."""

import tempfile
import time
from typing import Any

import datasets
import numpy as np
import transformers
import trl
from PIL import Image

from vagen_jax.benchmarks.models.workload import GROUP_SIZE, LEARNING_RATE, PeerInputs, Workload
from vagen_jax.benchmarks.timing import Timing
from vagen_jax.benchmarks.torch_peers.device import DEVICE
from vagen_jax.benchmarks.torch_peers.smolvlm import SmolVLMPolicy


def grpo_steps(work: dict[str, Any], inputs_file: str) -> dict[str, Timing]:
    """Returns the "episodes" per second of a whole step. Raises if its tokens differ from ours."""
    load, inputs = Workload.parse(work), PeerInputs.load(inputs_file)
    policy, ends = SmolVLMPolicy(inputs), []

    class Clock(transformers.TrainerCallback):
        def on_step_end(self, *_: Any, **__: Any) -> None:
            ends.append(time.perf_counter())

    def reward(completion_ids: list[list[int]], **_: Any) -> list[float]:
        return [-0.1 * (ids[0] % 2) for ids in completion_ids]

    with tempfile.TemporaryDirectory() as folder:
        trainer = trl.GRPOTrainer(
            policy.model,
            reward,
            _settings(load, inputs, folder),
            _prompts(inputs),
            processing_class=policy.processor,
            callbacks=[Clock()],
        )
        trainer.train()
    ours, theirs = inputs.ids.size, trainer.state.num_input_tokens_seen
    if theirs != ours * len(ends):
        raise RuntimeError(f"TRL had {theirs / len(ends)} tokens a step, and we had {ours}")
    return {"episodes": Timing.of((load.episodes / np.diff(ends)).tolist()).with_costs()}


def _prompts(inputs: PeerInputs) -> Any:
    prompt = [
        {"role": "system", "content": [{"type": "text", "text": inputs.system_prompt}]},
        {"role": "user", "content": [{"type": "text", "text": "Turn 1:\n"}, {"type": "image"}]},
    ]
    frames = map(Image.fromarray, inputs.frames[::GROUP_SIZE, 0])
    return datasets.Dataset.from_list([{"prompt": prompt, "image": frame} for frame in frames])


def _settings(load: Workload, inputs: PeerInputs, folder: str) -> Any:
    return trl.GRPOConfig(
        output_dir=folder,
        max_steps=1 + load.rounds,  # The first warms up.
        num_generations=GROUP_SIZE,
        per_device_train_batch_size=load.microbatch_size,
        gradient_accumulation_steps=load.episodes // load.microbatch_size,
        max_completion_length=load.reply_tokens,
        generation_kwargs={"suppress_tokens": np.flatnonzero(inputs.banned).tolist()},
        learning_rate=LEARNING_RATE,
        beta=0.0,
        bf16=False,
        gradient_checkpointing=False,  # On by default, and slower.
        use_cpu=DEVICE == "cpu",
        save_strategy="no",
        report_to="none",
    )

"""TRL's `GRPOTrainer` on the first turn of our episodes."""

import os
import tempfile
import time
from typing import Any

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # TRL otherwise reports each trainer that is made.

import datasets  # noqa: E402
import numpy as np  # noqa: E402
import transformers  # noqa: E402
import trl  # noqa: E402
from PIL import Image  # noqa: E402

from vagen_jax.benchmarks.timing import Timing  # noqa: E402
from vagen_jax.benchmarks.torch_peer import DEVICE, load_model  # noqa: E402
from vagen_jax.benchmarks.workload import GROUP_SIZE, LEARNING_RATE, Inputs, Workload  # noqa: E402


def grpo_steps(work: dict[str, Any], inputs_file: str) -> dict[str, Timing]:
    load, inputs = Workload.parse(work), Inputs.load(inputs_file)
    (model, processor), ends = load_model(inputs), []

    class Clock(transformers.TrainerCallback):
        def on_step_end(self, *_: Any, **__: Any) -> None:
            ends.append(time.perf_counter())

    def reward(completion_ids: list[list[int]], **_: Any) -> list[float]:
        return [-0.1 * (ids[0] % 2) for ids in completion_ids]

    with tempfile.TemporaryDirectory() as folder:
        trainer = trl.GRPOTrainer(
            model,
            reward,
            _settings(load, inputs, folder),
            _prompts(inputs),
            processing_class=processor,
            callbacks=[Clock()],
        )
        trainer.train()
    prompt = len(inputs.prefix) + (inputs.prompts[0, 0] >= 0).sum()
    ours, theirs = load.episodes * (prompt + load.reply_tokens), trainer.state.num_input_tokens_seen
    if theirs != ours * len(ends):
        raise RuntimeError(f"TRL had {theirs / len(ends)} tokens a step, and we had {ours}")
    return {"episodes": Timing.of((load.episodes / np.diff(ends)).tolist())}


def _prompts(inputs: Inputs) -> Any:
    system, user = (
        {"type": "text", "text": str(text)} for text in (inputs.system_prompt, inputs.first_prompt)
    )
    prompt = [
        {"role": "system", "content": [system]},
        {"role": "user", "content": [user, {"type": "image"}]},
    ]
    frames = map(Image.fromarray, inputs.frames[::GROUP_SIZE, 0])
    return datasets.Dataset.from_list([{"prompt": prompt, "image": frame} for frame in frames])


def _settings(load: Workload, inputs: Inputs, folder: str) -> Any:
    return trl.GRPOConfig(
        output_dir=folder,
        max_steps=1 + load.rounds,  # The first warms up.
        num_generations=GROUP_SIZE,
        per_device_train_batch_size=load.microbatch_size,
        gradient_accumulation_steps=load.episodes // load.microbatch_size,
        max_completion_length=load.reply_tokens,
        generation_kwargs={"suppress_tokens": inputs.banned.tolist()},
        learning_rate=LEARNING_RATE,
        beta=0.0,
        bf16=False,
        gradient_checkpointing=False,  # On by default, and slower.
        use_cpu=DEVICE == "cpu",
        save_strategy="no",
        report_to="none",
    )

"""An export's model card. It may be published, so it names no local path."""

import re
from typing import NamedTuple

import numpy as np
import yaml
from jaxtyping import Float

from vagen_jax.config.methods import LOSSES
from vagen_jax.config.schema import Config
from vagen_jax.envs_jax import build
from vagen_jax.envs_jax.outside.settings import GymnaxConfig
from vagen_jax.envs_jax.settings import GameConfig, SceneConfig
from vagen_jax.evaluation.intervals import wilson_interval
from vagen_jax.models.loading.spec import ModelSpec
from vagen_jax.rollout.text import chat
from vagen_jax.rollout.text.prompts import after_observation


class Trained(NamedTuple):
    """What an export says of how its policy was trained."""

    config: Config
    model: ModelSpec
    system_prompt: str
    step: int
    successes: Float[np.ndarray, " episode"] = np.empty(0)  # In that step's validation, if any.


def model_card(trained: Trained, adapter: bool) -> str:
    """Returns the export's README: how the policy was trained, its score and how to prompt it."""
    config, model, prompt, step, won = trained
    sees = model.config.vision is not None
    header = {
        "library_name": "peft" if adapter else "transformers",
        "pipeline_tag": "image-text-to-text" if sees else "text-generation",
        "tags": ["reinforcement-learning", "vagen-jax", config.title],
    }
    base = "random weights" if model.weights is None else "a local model"
    if model.origin is not None:
        header["base_model"] = model.origin.name
        base = f"`{model.origin.name}` at revision `{model.origin.revision}`"
    method = "in full"
    if config.model.lora_rank:
        method = f"with LoRA of rank {config.model.lora_rank}" + ", merged here" * (not adapter)
    fence = "`" * max(3, *(len(ticks) + 1 for ticks in re.findall("`*", prompt)))
    paragraphs = [
        f"---\n{yaml.safe_dump(header)}---",
        f"# A policy for {config.title}",
        f"Trained with vagen-jax from {base}, {method}: {config.cold_start.steps} supervised "
        f"steps, then {step} of {_method(config)}. The critic is left out.",
        _about_int8(config, adapter),
        _result(config, won),
        _about_sampling(config, adapter),
        "## Prompt",
        f"{_user_messages(config)} {_about_thinking(config, model)} The system prompt is:",
        f"{fence}text\n{prompt}\n{fence}",
    ]
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def _method(config: Config) -> str:
    loss, distill = config.algorithm.loss, config.distill
    name = loss.upper() if loss in LOSSES else f"the loss `{loss}`"
    with_reward = [f"{name} with `{config.algorithm.estimator}`"] * (not distill.is_alone)
    return " and ".join(with_reward + ["on-policy distillation"] * (distill.teacher is not None))


def _about_int8(config: Config, adapter: bool) -> str | None:
    if config.model.quantize is None or not config.model.lora_rank:
        return None
    text = (
        "The adapters were trained against the base's decoder layers rounded to int8, with one "
        "scale for each output (its largest magnitude over 127). "
    )
    if adapter:
        return text + "On the original base they give slightly other probabilities."
    return text + "These weights are that rounded base, in floats, with the adapters merged in."


def _about_sampling(config: Config, adapter: bool) -> str:
    text = (
        f"It was trained at temperature {config.rollout.temperature:g}, with no top-k, top-p or "
        "repetition penalty, as `generation_config.json` says."
    )
    if not adapter:
        return text
    return (
        f"{text} A server reads that file and the image settings from the base model, so pass "
        "these to it. Only PEFT applies any `modules_to_save`."
    )


def _about_thinking(config: Config, model: ModelSpec) -> str:
    if not chat.thinks(model, config.rollout):
        return "Pass `enable_thinking=False` if the chat template takes it."
    text = (
        "It was trained to think first: pass `enable_thinking=True`, and end the prompt with "
        "`<think>` if the chat template does not."
    )
    if (budget := config.rollout.thinking_token_budget) is None:
        return text
    return f"{text} Each thought was closed after at most {budget} tokens."


def _user_messages(config: Config) -> str:
    if not isinstance(game := config.envs[0], GameConfig):
        text, most = (
            "Each user message is the environment's observation, as it stands.",
            config.host.max_pixels,
        )
        text += f" No picture had more than about {most:,} pixels." if most else ""
        return text + f" It was offered these tools: {', '.join(config.tools)}." * bool(
            config.tools
        )
    game = build(game).config
    shown = "the frame" if game.render_mode == "vision" else "the board"
    shown = "the game's caption, then the frame" if isinstance(game, SceneConfig) else shown
    shown = "any caption, then any frame" if isinstance(game, GymnaxConfig) else shown
    reminder = after_observation(build(game), config.rollout.prompt).strip()
    return (
        f"Each user message is `Turn N:`, a line end, and {shown}; after a reply that ran no move "
        "it begins `Turn N again:`." + f" It ends with a line end and `{reminder}`" * bool(reminder)
    )


def _result(config: Config, won: Float[np.ndarray, " episode"]) -> str | None:
    if not len(won := won[~np.isnan(won)]):
        return None
    low, high = wilson_interval(int(won.sum()), len(won))
    decoding = "greedy" if config.val.greedy else "sampled"
    grammar = ", under a grammar that forces the reply format" * config.rollout.has_grammar
    return (
        f"Validation success is {won.mean():.3f} (95% interval {low:.3f} to {high:.3f}, "
        f"{len(won)} episodes), with {decoding} decoding{grammar}."
    )

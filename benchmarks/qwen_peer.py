"""A `gpu-small` step in PyTorch: transformers' Qwen2.5-VL with PEFT's adapters and a value head.

It takes every saving that plain PyTorch offers. Adapters are merged for the rollout, which reads
the system prompt once and keeps its cache from turn to turn. Each frame is encoded once, logits
are computed only where a token was sampled, and the backward pass recomputes nothing.
"""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import peft
import torch
import transformers
from jaxtyping import Bool, Int, UInt8
from peft.helpers import disable_input_dtype_casting

# Under its short name, transformers 5.17 asks for torchvision.
from transformers.models.auto.image_processing_auto import AutoImageProcessor

from vagen_jax.benchmarks.torch_peer import DEVICE, ppo_loss, ppo_targets
from vagen_jax.benchmarks.workload import LEARNING_RATE
from vagen_jax.runtime import host_memory

DESCRIPTION = "transformers and PEFT in eager PyTorch, with SDPA and a plain decoding loop"
# Rows of a pass. Without recomputation, few fit a card of 80 GB in the backward one.
_FORWARD_ROWS, _BACKWARD_ROWS = 16, 4


class Script(NamedTuple):
    """What our side is shown. The peer writes its own replies over ours."""

    prefix: Int[np.ndarray, " prefix"]
    ids: Int[np.ndarray, "episode slot"]
    positions: Int[np.ndarray, "episode slot 3"]
    reply_starts: Sequence[int]
    reply_tokens: int
    frames: UInt8[np.ndarray, "episode turn height width 3"]
    banned: Bool[np.ndarray, " vocab"]


class Settings(NamedTuple):
    lora_rank: int
    lora_alpha: float
    lora_targets: Sequence[str]
    temperature: float
    minibatch_size: int


class Episodes(NamedTuple):
    ids: Any  # [episode, token], with the system prompt.
    images: Any  # [episode, image token, width]


class Step(NamedTuple):
    step_seconds: float
    rollout_seconds: float
    grad_norm: float


def random_model(folder: Path) -> tuple[Any, Any]:
    """Returns the model that a folder describes, in bfloat16, and its image processor."""
    config = transformers.AutoConfig.from_pretrained(folder)
    with torch.device(DEVICE):
        model = transformers.AutoModelForImageTextToText.from_config(config, dtype=torch.bfloat16)
    return model, AutoImageProcessor.from_pretrained(folder)


def peak_memory_bytes() -> int:
    return torch.cuda.max_memory_allocated() if DEVICE == "cuda" else host_memory.peak_bytes()


class Trainer:
    """Makes the same passes as ours: rollout, old log-probs, the reference's, then the updates."""

    def __init__(self, model: Any, processor: Any, script: Script, settings: Settings) -> None:
        self._model, self._processor = model, processor
        self._script, self._settings = script, settings
        targets = rf".*language_model.*\.({'|'.join(settings.lora_targets)})"
        lora = peft.LoraConfig(
            r=settings.lora_rank, lora_alpha=settings.lora_alpha, target_modules=targets
        )
        self._adapters = peft.get_peft_model(model, lora)
        self._value_head = torch.nn.Linear(model.lm_head.in_features, 1, device=DEVICE)
        self._trained = [weight for weight in model.parameters() if weight.requires_grad]
        self._trained += self._value_head.parameters()
        self._optimiser = torch.optim.AdamW(self._trained, LEARNING_RATE, fused=True)

        episodes, prefix = len(script.ids), len(script.prefix)
        counted = np.broadcast_to(np.arange(prefix)[:, None], (episodes, prefix, 3))
        self._ids = _on_device(np.hstack([np.tile(script.prefix, (episodes, 1)), script.ids]))
        self._positions = _on_device(np.hstack([counted, script.positions])).permute(2, 0, 1)
        self._starts = [prefix + start for start in script.reply_starts]
        self._generated = _on_device(np.add.outer(self._starts, range(script.reply_tokens)).ravel())
        self._banned = torch.tensor(script.banned, device=DEVICE)

    def step(self) -> Step:
        began = _now()
        episodes = self.play()
        played, everyone = _now(), torch.arange(len(episodes.ids), device=DEVICE)
        with torch.no_grad():
            parts = everyone.split(_FORWARD_ROWS)
            old, _, values = torch.cat([self.score(episodes, rows) for rows in parts], dim=1)
            with self._adapters.disable_adapter():
                anchor = torch.cat([self.score(episodes, rows)[0] for rows in parts])
            targets = ppo_targets(old, anchor, values, len(self._starts))
        for minibatch in everyone.split(self._settings.minibatch_size):
            for rows in minibatch.split(_BACKWARD_ROWS):
                loss = ppo_loss(self.score(episodes, rows, with_entropy=True), targets[:, rows])
                (loss / (len(minibatch) * old.shape[1])).backward()
            norm = torch.nn.utils.clip_grad_norm_(self._trained, 1.0)
            self._optimiser.step()
            self._optimiser.zero_grad()
        return Step(_now() - began, played - began, float(norm))

    @torch.no_grad()
    def play(self, greedy: bool = False) -> Episodes:
        ids, read, images = self._ids.clone(), len(self._script.prefix), []
        cache = transformers.DynamicCache(config=self._model.config)
        self._adapters.merge_adapter()
        self._hidden(ids[:1, :read], self._positions[:, :1, :read], cache=cache)
        cache.batch_repeat_interleave(len(ids))
        for turn, start in enumerate(self._starts):
            images.append(self._encode(self._script.frames[:, turn]))
            for slot in range(start, start + self._script.reply_tokens):
                new = ids[:, read:slot], self._positions[:, :, read:slot]
                hidden = self._hidden(*new, images[-1] if slot == start else None, cache)
                logits, read = self._logits(hidden[:, -1]), slot
                if not greedy:  # Gumbel noise, since `multinomial` waits for the device.
                    logits -= torch.empty_like(logits).exponential_().log()
                ids[:, slot] = logits.argmax(-1)
        self._adapters.unmerge_adapter()
        return Episodes(ids, torch.cat(images, dim=1))

    def score(self, episodes: Episodes, rows: Any, with_entropy: bool = False) -> Any:
        """Returns the sampled tokens' log-probs, entropies and values, stacked."""
        ids, is_narrow = episodes.ids[rows], self._model.dtype == torch.bfloat16
        with (
            torch.autocast(DEVICE, torch.bfloat16, enabled=is_narrow),
            disable_input_dtype_casting(self._adapters),
        ):
            hidden = self._hidden(ids, self._positions[:, rows], episodes.images[rows])
        hidden = hidden[:, self._generated - 1]
        every = self._logits(hidden).log_softmax(-1)
        chosen = every.gather(-1, ids[:, self._generated, None])[..., 0]
        entropy = -(every.exp() * every).sum(-1) if with_entropy else torch.zeros_like(chosen)
        return torch.stack([chosen, entropy, self._value_head(hidden.float())[..., 0]])

    def _encode(self, frames: UInt8[np.ndarray, "episode height width 3"]) -> Any:
        inputs = self._processor(images=list(frames), return_tensors="pt").to(DEVICE)
        features = self._model.model.get_image_features(inputs.pixel_values, inputs.image_grid_thw)
        return torch.stack(features.pooler_output)

    def _hidden(self, ids: Any, positions: Any, images: Any = None, cache: Any = None) -> Any:
        decoder = self._model.model.language_model
        embedded = decoder.embed_tokens(ids)
        if images is not None:
            is_image = (ids == self._model.config.image_token_id)[..., None]
            embedded = embedded.masked_scatter(is_image, images)
        return decoder(
            inputs_embeds=embedded,
            position_ids=positions,
            past_key_values=cache,
            use_cache=cache is not None,
        ).last_hidden_state

    def _logits(self, hidden: Any) -> Any:
        logits = self._model.lm_head(hidden).float() / self._settings.temperature
        return logits.masked_fill_(self._banned, -1e30)


def _on_device(array: Int[np.ndarray, "..."]) -> Any:
    return torch.tensor(array, dtype=torch.long, device=DEVICE)


def _now() -> float:
    if DEVICE == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()

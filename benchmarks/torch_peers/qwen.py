"""The peer of `make gpu`: transformers' Qwen2.5-VL with PEFT's adapters."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np
import peft
import torch
import transformers
from jaxtyping import UInt8
from peft.helpers import disable_input_dtype_casting

# Under its short name, transformers 5.17 asks for torchvision.
from transformers.models.auto.image_processing_auto import AutoImageProcessor

from vagen_jax.benchmarks.models.workload import PeerInputs
from vagen_jax.benchmarks.torch_peers.device import DEVICE
from vagen_jax.benchmarks.torch_peers.ppo import Episodes
from vagen_jax.models.config import LoraConfig


def random_model(folder: Path) -> tuple[Any, Any]:
    """Returns the model that a folder describes, in bfloat16, and its image processor."""
    config = transformers.AutoConfig.from_pretrained(folder)
    with torch.device(DEVICE):
        model = transformers.AutoModelForImageTextToText.from_config(config, dtype=torch.bfloat16)
    return model, AutoImageProcessor.from_pretrained(folder)


class QwenPolicy:
    """A Qwen2.5-VL with LoRA, which takes every saving that plain PyTorch offers.

    Adapters are merged for the rollout, which reads the system prompt once and keeps its cache from
    turn to turn. Each frame is encoded once, for the rollout and the update alike.
    """

    def __init__(
        self, model: Any, processor: Any, inputs: PeerInputs, lora: LoraConfig, temperature: float
    ) -> None:
        self.model, self._processor = model, processor
        self._inputs, self._temperature = inputs, temperature
        targets = rf".*language_model.*\.({'|'.join(lora.targets)})"
        adapters = peft.LoraConfig(r=lora.rank, lora_alpha=lora.alpha, target_modules=targets)
        self._adapters = peft.get_peft_model(model, adapters)
        self._ids = torch.tensor(inputs.ids, dtype=torch.long, device=DEVICE)
        positions = torch.tensor(inputs.positions, dtype=torch.long, device=DEVICE)
        self._positions = positions.permute(2, 0, 1)
        self._banned = torch.tensor(inputs.banned, device=DEVICE)

    @torch.no_grad()
    def play(self, greedy: bool = False) -> Episodes:
        """Samples every reply, with a plain decoding loop."""
        inputs, ids, images = self._inputs, self._ids.clone(), []
        cache, read = transformers.DynamicCache(config=self.model.config), inputs.prefix_tokens
        self._adapters.merge_adapter()
        self._decoder(ids[:1, :read], self._positions[:, :1, :read], cache=cache)
        cache.batch_repeat_interleave(len(ids))
        for turn, slots in enumerate(inputs.reply_slots.tolist()):
            images.append(self._encode(inputs.frames[:, turn]))
            for slot in slots:
                new = ids[:, read:slot], self._positions[:, :, read:slot]
                hidden = self._decoder(*new, images[-1] if slot == slots[0] else None, cache)
                logits, read = self.logits(hidden[:, -1]), slot
                if not greedy:  # Gumbel noise, since `multinomial` waits for the device.
                    logits -= torch.empty_like(logits).exponential_().log()
                ids[:, slot] = logits.argmax(-1)
        self._adapters.unmerge_adapter()
        reply_slots = torch.tensor(inputs.reply_slots, device=DEVICE)
        return Episodes(ids, torch.cat(images, dim=1), reply_slots)

    def hidden_states(self, episodes: Episodes, rows: Any) -> Any:
        ids, is_narrow = episodes.ids[rows], self.model.dtype == torch.bfloat16
        with (
            torch.autocast(DEVICE, torch.bfloat16, enabled=is_narrow),
            disable_input_dtype_casting(self._adapters),
        ):
            return self._decoder(ids, self._positions[:, rows], episodes.images[rows])

    def logits(self, hidden: Any) -> Any:
        logits = self.model.lm_head(hidden).float() / self._temperature
        return logits.masked_fill_(self._banned, -1e30)

    def as_reference(self) -> AbstractContextManager[None]:
        return self._adapters.disable_adapter()

    def _encode(self, frames: UInt8[np.ndarray, "episode height width 3"]) -> Any:
        inputs = self._processor(images=list(frames), return_tensors="pt").to(DEVICE)
        features = self.model.model.get_image_features(inputs.pixel_values, inputs.image_grid_thw)
        return torch.stack(features.pooler_output)

    def _decoder(self, ids: Any, positions: Any, images: Any = None, cache: Any = None) -> Any:
        decoder = self.model.model.language_model
        embedded = decoder.embed_tokens(ids)
        if images is not None:
            is_image = (ids == self.model.config.image_token_id)[..., None]
            embedded = embedded.masked_scatter(is_image, images)
        return decoder(
            inputs_embeds=embedded,
            position_ids=positions,
            past_key_values=cache,
            use_cache=cache is not None,
        ).last_hidden_state

"""transformers' Qwen2.5-VL, with its own image processor and its own positions."""

import copy

import numpy as np
import torch
from PIL import Image
from transformers import (
    Qwen2_5_VLConfig,
    Qwen2_5_VLForConditionalGeneration,
    Qwen2VLImageProcessorPil,
)

from vagen_jax.models.weight_table import weight_table


def state_dict(config, weights):
    """Our arrays under transformers' names, without adapters or the value head."""
    return {
        entry.in_module: np.asarray(weights[name]).transpose(entry.axes).reshape(entry.shape)
        for name, entry in weight_table(config).items()
        if name in weights
    }


def build(config_json, tensors):
    config = Qwen2_5_VLConfig(**copy.deepcopy(config_json), attn_implementation="eager")
    model = Qwen2_5_VLForConditionalGeneration(config).eval()
    model.load_state_dict({name: torch.tensor(array.copy()) for name, array in tensors.items()})
    return model


def inputs(model, ids, frames):
    ids, vision = torch.tensor([list(ids)]), model.config.vision_config
    batch = {"input_ids": ids, "mm_token_type_ids": (ids == model.config.image_token_id).int()}
    if len(frames):
        processor = Qwen2VLImageProcessorPil(
            patch_size=vision.patch_size, merge_size=vision.spatial_merge_size, do_resize=False
        )
        images = [Image.fromarray(np.asarray(frame)) for frame in frames]
        batch |= processor(images=images, return_tensors="pt")
    return batch


def hidden_and_logits(model, ids, frames):
    model.model.rope_deltas = None
    hidden = model.model(**inputs(model, ids, frames), use_cache=False).last_hidden_state[0]
    return hidden, model.lm_head(hidden)

"""The reference for parity: transformers, on the CPU, in float32."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float, Int
from PIL import Image

from vagen_jax.models.loading.spec import ModelSpec


def reference_logprobs(
    model: ModelSpec, folder: Path, ids: Int[np.ndarray, " token"], images: Sequence[Image.Image]
) -> Float[np.ndarray, " token-1"]:
    """Returns transformers' log-prob of each token but the first.

    Images go through its image processor, since its joint processor would need torchvision.
    """
    import torch
    import transformers

    # Under its short name, transformers 5.17 asks for torchvision.
    from transformers.models.auto.image_processing_auto import AutoImageProcessor

    inputs = {"input_ids": torch.tensor(ids[None], dtype=torch.long)}
    auto = transformers.AutoModelForCausalLM
    if images:
        auto = transformers.AutoModelForImageTextToText
        processor = AutoImageProcessor.from_pretrained(folder, backend="pil")
        if hasattr(processor, "do_image_splitting"):
            pixels = processor(images=[images], do_image_splitting=False, return_tensors="pt")
        else:
            pixels = processor(images=images, return_tensors="pt")
        is_image = (inputs["input_ids"] == model.config.image_token_id).int()
        if "image_grid_thw" in pixels:
            pixels["mm_token_type_ids"] = is_image
        if model.config.decoder.sees_whole_pictures:
            pixels["token_type_ids"] = is_image
        counts = "rows", "cols", "num_patches", "num_crops"
        inputs |= {key: pixels[key] for key in pixels if key not in counts}
    reference = auto.from_pretrained(folder, dtype=torch.float32).eval()
    with torch.no_grad():
        logprobs = reference(**inputs, use_cache=False).logits[0].log_softmax(-1).numpy()
    return logprobs[np.arange(len(ids) - 1), ids[1:]]

"""A Hugging Face folder as transformers reads it: its model, its tokenizer and its processor."""

import json

import numpy as np
import torch
import transformers

# Under its short name, transformers 5.17 asks for torchvision.
from transformers.models.auto.image_processing_auto import AutoImageProcessor


def load_model(folder, **options):
    """Fails on any key that is missing, unexpected or of another shape."""
    sees = "vision_config" in json.loads((folder / "config.json").read_text())
    auto = transformers.AutoModelForImageTextToText if sees else transformers.AutoModelForCausalLM
    model, report = auto.from_pretrained(
        folder, attn_implementation="eager", output_loading_info=True, **options
    )
    assert not any(report.values()), report
    return model.eval()


def images_in(messages):
    parts = [part for m in messages if not isinstance(m["content"], str) for part in m["content"]]
    return [part["image"] for part in parts if part["type"] == "image"]


def image_processor(folder):
    return AutoImageProcessor.from_pretrained(folder, backend="pil")


def chat_inputs(folder, messages, template=(), **processing):
    tokenizer, images = transformers.AutoTokenizer.from_pretrained(folder), images_in(messages)
    if images and "Idefics3" in type(image_processor(folder)).__name__:
        processor = transformers.Idefics3Processor.from_pretrained(folder)
        text = processor.apply_chat_template(messages, **dict(template))
        return dict(processor(text=text, images=images, return_tensors="pt", **processing))
    if images and "Gemma3" in type(image_processor(folder)).__name__:
        processor = transformers.Gemma3Processor.from_pretrained(folder)
        text = processor.apply_chat_template(messages, **dict(template))
        return dict(
            processor(text=text, images=images, return_tensors="pt", add_special_tokens=False)
        )
    text = tokenizer.apply_chat_template(messages, tokenize=False, **dict(template))
    if not images:
        return {"input_ids": torch.tensor([tokenizer.encode(text, add_special_tokens=False)])}
    # The other whole processors need torchvision, for video, so their one more step is done here.
    processor, config = image_processor(folder), transformers.AutoConfig.from_pretrained(folder)
    pixels = dict(processor(images=images, return_tensors="pt"))
    token = tokenizer.convert_ids_to_tokens(config.image_token_id)
    if config.model_type == "internvl":
        count = (pixels["pixel_values"].shape[-1] // config.vision_config.patch_size[0] // 2) ** 2
        spelt = [f"<img>{token * count * tiles}</img>" for tiles in pixels["num_patches"]]
    else:
        spelt = [token * n for n in pixels["image_grid_thw"].prod(-1) // processor.merge_size**2]
    first, *rest = text.split(token)
    text = first + "".join(image + after for image, after in zip(spelt, rest, strict=True))
    return with_ids(pixels, tokenizer.encode(text), config.image_token_id)


def with_ids(pixels, ids, image_token_id):
    ids = torch.tensor([list(ids)])
    kinds = (
        {"mm_token_type_ids": (ids == image_token_id).int()} if "image_grid_thw" in pixels else {}
    )
    if "num_crops" in pixels:
        kinds = {"token_type_ids": (ids == image_token_id).int()}
    counts = "num_patches", "num_crops"
    return {key: pixels[key] for key in pixels if key not in counts} | kinds | {"input_ids": ids}


def logits(model, inputs):
    for module in model.modules():
        if hasattr(module, "rope_deltas"):
            module.rope_deltas = None
    with torch.no_grad():
        return model(**inputs, use_cache=False).logits[0].float()


def score(model, inputs):
    """What `load_policy(...).score` should return."""
    ids = inputs["input_ids"][0].numpy()
    return ids, logits(model, inputs).log_softmax(-1)[np.arange(len(ids) - 1), ids[1:]].numpy()

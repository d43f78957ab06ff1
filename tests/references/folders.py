"""A Hugging Face folder as transformers reads it: its model, its tokenizer and its processor."""

import json

import numpy as np
import torch
import transformers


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
    return transformers.AutoImageProcessor.from_pretrained(folder, backend="pil")


def chat_inputs(folder, messages, template=(), **processing):
    tokenizer, images = transformers.AutoTokenizer.from_pretrained(folder), images_in(messages)
    if images and "Idefics3" in type(image_processor(folder)).__name__:
        processor = transformers.Idefics3Processor.from_pretrained(folder)
        text = processor.apply_chat_template(messages)
        return dict(processor(text=text, images=images, return_tensors="pt", **processing))
    text = tokenizer.apply_chat_template(messages, tokenize=False, **dict(template))
    if not images:
        return {"input_ids": torch.tensor([tokenizer.encode(text, add_special_tokens=False)])}
    # Qwen's whole processor needs torchvision, for video, so its one other step is done here.
    processor = image_processor(folder)
    pixels = dict(processor(images=images, return_tensors="pt"))
    first, *rest = text.split("<|image_pad|>")
    counts = pixels["image_grid_thw"].prod(-1) // processor.merge_size**2
    text = first + "".join(
        "<|image_pad|>" * n + after for n, after in zip(counts, rest, strict=True)
    )
    return with_ids(
        pixels, tokenizer.encode(text), tokenizer.convert_tokens_to_ids("<|image_pad|>")
    )


def with_ids(pixels, ids, image_token_id):
    ids = torch.tensor([list(ids)])
    kinds = (
        {"mm_token_type_ids": (ids == image_token_id).int()} if "image_grid_thw" in pixels else {}
    )
    return dict(pixels) | kinds | {"input_ids": ids}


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

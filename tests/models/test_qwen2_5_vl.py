"""Logits and positions against transformers, with the same random weights."""

import copy

import jax
import numpy as np
import pytest
import torch
from PIL import Image

from tests import tiny
from tests.references import qwen
from vagen_jax import load_policy
from vagen_jax.chat_policy import ChatPolicy, conversation_logits
from vagen_jax.models.initialise import random_policy
from vagen_jax.models.nano import nano_spec
from vagen_jax.models.qwen2_5_vl.config import read_config
from vagen_jax.models.qwen2_5_vl.positions import rope_positions
from vagen_jax.models.qwen2_5_vl.weights import from_state_dict, to_state_dict
from vagen_jax.models.sharding import make_mesh

TOKEN_GRIDS = [(3, 6), (5, 2), (1, 1), (9, 5), (3, 6)]


def published_shape():
    """The 3B model's patches, windows, RoPE base and tied head, at a small width."""
    config = copy.deepcopy(tiny.model().config_json) | {"tie_word_embeddings": True}
    config["text_config"]["rope_parameters"]["rope_theta"] = 1e6
    config["vision_config"] |= {"patch_size": 14, "window_size": 112}
    return config


def conversation(config_json, grids, ends_on_image=False):
    generator, side = (
        np.random.default_rng(len(grids)),
        read_config(config_json).vision.token_pixels,
    )
    ids = generator.integers(10, 300, 5).tolist()
    for rows, columns in grids:
        ids += [config_json["vision_start_token_id"]] + [
            config_json["image_token_id"]
        ] * rows * columns
        ids += [config_json["vision_end_token_id"], *generator.integers(10, 300, 3).tolist()]
    frames = [
        generator.integers(256, size=(r * side, c * side, 3), dtype=np.uint8) for r, c in grids
    ]
    return np.array(ids[:-4] if ends_on_image else ids), frames


@pytest.mark.parametrize(
    ("shape", "images"), [("published", 0), ("published", 1), ("published", 5), ("nano", 2)]
)
def test_logits_match_transformers(shape, images):
    config_json = published_shape() if shape == "published" else nano_spec(64, 2, 2).config_json
    theirs = qwen.build(config_json)
    torch.manual_seed(0)
    with torch.no_grad():
        for name, weight in theirs.named_parameters():
            is_scale = "norm" in name or "ln_q" in name
            weight.normal_(is_scale, 0.02 if "patch_embed" in name else 0.15)
    tensors = {name: weight.numpy() for name, weight in theirs.state_dict().items()}
    ours = from_state_dict(random_policy(read_config(config_json), make_mesh(), 0), tensors)

    grids = TOKEN_GRIDS[:images] if shape == "published" else [(6, 6), (9, 4)]
    ids, frames = conversation(config_json, grids)
    with torch.no_grad():
        _, expected = qwen.hidden_and_logits(theirs, ids, frames)
    assert expected.std() > 0.5
    np.testing.assert_allclose(jax.jit(conversation_logits)(ours, ids, frames), expected, atol=1e-4)


@pytest.mark.parametrize("ends_on_image", [False, True])
@pytest.mark.parametrize("images", [1, 2, 5])
def test_positions_match_transformers(images, ends_on_image):
    config_json, grids = published_shape(), TOKEN_GRIDS[:images]
    theirs = qwen.build(config_json)
    ids, frames = conversation(config_json, grids, ends_on_image)
    inputs = qwen.inputs(theirs, ids, frames)
    expected, _ = theirs.model.get_rope_index(**inputs)
    padded = np.pad(ids == config_json["image_token_id"], (0, 150 - len(ids)))
    positions, following = rope_positions(padded[None], grids, 0)
    np.testing.assert_array_equal(positions[0, : len(ids)], expected[:, 0].T)
    assert following[0, len(ids) - 1] == expected.max().item() + 1


def chat_with(images):
    messages = []
    for image in images:
        parts = [{"type": "text", "text": "Look:"}, {"type": "image", "image": image}]
        messages += [{"role": "user", "content": parts}, {"role": "assistant", "content": "up"}]
    return messages


def test_scoring_a_chat_of_three_frame_sizes():
    job, generator = tiny.job(), np.random.default_rng(0)
    weights, tokenizer = tiny.policy(job), job.model.tokenizer
    frames = [
        generator.integers(256, size=(h, w, 3), dtype=np.uint8)
        for h, w in ((32, 48), (64, 16), (16, 16))
    ]
    messages = chat_with(map(Image.fromarray, frames))
    ids, logprobs = ChatPolicy(weights, job.model).score(messages)

    first, *rest = tokenizer.apply_chat_template(messages, tokenize=False).split("<|image_pad|>")
    text = first + "".join(
        "<|image_pad|>" * n + after for n, after in zip((6, 4, 1), rest, strict=True)
    )
    assert ids.tolist() == tokenizer.encode(text)
    with torch.no_grad():
        _, logits = qwen.hidden_and_logits(
            qwen.build(job.model.config_json, to_state_dict(weights)), ids, frames
        )
    np.testing.assert_allclose(
        logprobs, logits.log_softmax(-1)[np.arange(len(ids) - 1), ids[1:]], atol=1e-4
    )

    frames[1] = 255 - frames[1]
    _, altered = ChatPolicy(weights, job.model).score(chat_with(map(Image.fromarray, frames)))
    second_frame = np.flatnonzero(ids == job.dialogue.image_token_id)[6]
    np.testing.assert_array_equal(altered[:second_frame], logprobs[:second_frame])
    assert (altered[second_frame:] != logprobs[second_frame:]).all()


def test_load_policy_scores_text_and_refuses_what_it_cannot_take(tmp_path):
    nano = load_policy("nano")
    ids, logprobs = nano.score([{"role": "user", "content": "No <|image_pad|> here"}])
    assert len(logprobs) == len(ids) - 1
    assert tiny.model().config.image_token_id not in ids
    with pytest.raises(ValueError, match="message 1.*multiples of 16"):
        nano.score(chat_with([Image.new("RGB", (20, 16))]))
    with pytest.raises(ValueError, match="neither 'nano' nor a run folder"):
        load_policy(tmp_path)

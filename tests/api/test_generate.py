"""`generate`, against transformers' own."""

import io
from functools import cache

import numpy as np
import pytest
import transformers
from PIL import Image

from tests import conversations, pretrained
from tests.references import folders
from vagen_jax import InputError, load_policy


@cache
def policy(family):
    return load_policy(pretrained.folder(family))


def asking(*parts):
    return [{"role": "user", "content": [{"type": "text", "text": "Look:"}, *parts]}]


@pytest.mark.parametrize(
    ("family", "thinking"),
    [
        ("qwen2_5_vl", None),
        pytest.param("qwen3", False, marks=pytest.mark.slow),
        pytest.param("qwen2", None, marks=pytest.mark.full),
        pytest.param("qwen3_5", None, marks=pytest.mark.full),
    ],
)
def test_a_greedy_reply_is_that_of_transformers(family, thinking):
    messages, folder = conversations.TEXT_ONLY[:-1], pretrained.folder(family)
    if family in pretrained.VISION:
        messages = conversations.with_images(conversations.pictures(3))[:-1]
    asked = {} if thinking is None else {"enable_thinking": thinking}
    inputs = folders.chat_inputs(folder, messages, {"add_generation_prompt": True, **asked})
    tokenizer, model = (
        transformers.AutoTokenizer.from_pretrained(folder),
        folders.load_model(folder),
    )
    rows = model.get_output_embeddings().weight.shape[0]
    controls = [id_ for id_, token in tokenizer.added_tokens_decoder.items() if token.special]
    stop = tokenizer.convert_tokens_to_ids("<|im_end|>")
    banned = [id_ for id_ in (*controls, *range(len(tokenizer), rows)) if id_ != stop]
    ids = model.generate(
        **inputs, max_new_tokens=12, do_sample=False, suppress_tokens=banned, eos_token_id=stop
    )
    expected = tokenizer.decode(ids[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True)
    reply = policy(family).generate(messages, max_new_tokens=12, thinking=thinking)
    assert reply == expected.strip() != ""


def test_a_picture_is_an_image_an_array_or_a_file_and_a_seed_decides_the_sample(tmp_path):
    [picture], options = conversations.pictures(1), {"max_new_tokens": 8, "temperature": 1}
    picture.save(tmp_path / "a.png")

    def reply(image, seed=0):
        messages = asking({"type": "image", "image": image})
        return policy("qwen2_5_vl").generate(messages, seed=seed, **options)

    assert reply(picture) == reply(np.asarray(picture)) == reply(str(tmp_path / "a.png"))
    assert reply(picture) != reply(picture, seed=1)


@pytest.mark.parametrize(
    ("messages", "options", "cause"),
    [
        ("Hello", {}, "should be a list"),
        ([], {}, "should be a list"),
        (["Hello"], {}, "message 1: it needs a 'role'"),
        ([{"role": "user"}], {}, "'content'"),
        ([{"role": "usr", "content": "Hello"}], {}, "'role'"),
        (asking({"type": "text", "text": 3}), {}, "a part needs"),
        (asking({"type": "video"}), {}, "a part needs"),
        (asking({"type": "image"}), {}, "PIL image"),
        (asking({"type": "image", "image": np.zeros((8, 8, 3))}), {}, "PIL image"),
        (asking({"type": "image", "image": "https://example.com/a.png"}), {}, "cannot read"),
        (asking(), {"max_new_tokens": 0}, "max_new_tokens"),
        (asking(), {"temperature": "hot"}, "temperature"),
    ],
)
def test_bad_input_is_refused(messages, options, cause):
    with pytest.raises(InputError, match=cause):
        policy("qwen2_5_vl").generate(messages, **options)


def test_parts_as_a_data_set_gives_them_and_broken_text_are_read():
    [picture] = conversations.pictures(1)
    plain = asking({"type": "image", "image": picture}, {"type": "text", "text": "a?"})
    padded = asking(
        {"type": "image", "image": picture, "text": None},
        {"type": "text", "text": "a\ud800", "image": None},
    )
    np.testing.assert_equal(*map(policy("qwen2_5_vl").score, (plain, padded)))


def test_a_picture_that_is_cut_short_or_closed_is_refused(tmp_path):
    conversations.pictures(1)[0].save(file := tmp_path / "a.png")
    with Image.open(file) as closed:
        cut = Image.open(io.BytesIO(file.read_bytes()[:100]))
    for image in (closed, cut):
        with pytest.raises(InputError, match="cannot read an image"):
            policy("qwen2_5_vl").generate(asking({"type": "image", "image": image}))

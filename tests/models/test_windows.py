"""Sliding windows: a decoding cache's ring, packed rows and a judge's rows; and Gemma's prompts."""

from dataclasses import replace
from functools import cache

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import conversations, pretrained
from tests.references import folders
from vagen_jax import load_config
from vagen_jax.collectors.device import DeviceCollector
from vagen_jax.judge.model import decoding as judging
from vagen_jax.models.layers.positions import packed_rope_positions, rope_positions
from vagen_jax.models.layers.vision import tower
from vagen_jax.models.loading.settings import ModelSettings
from vagen_jax.models.loading.source import initial_policy, open_model
from vagen_jax.models.parallel.mesh import make_mesh
from vagen_jax.rollout.sampling.decoding import Context, prefill
from vagen_jax.rollout.text.vocabulary import Vocabulary
from vagen_jax.training.cold_start.chats import ChatDataset
from vagen_jax.training.cold_start.demonstrate import demonstrate

pytestmark = pytest.mark.slow

WINDOW, MOST = pretrained.GEMMA["sliding_window"], 160
IDS = np.random.default_rng(0).integers(20, 400, MOST)


@cache
def model():
    return open_model(ModelSettings(name=str(pretrained.folder("gemma3"))))


@cache
def policy(attention="xla"):
    return initial_policy(model(), replace(model().config, attention=attention), make_mesh(), 0)


@jax.jit
def _hidden(policy, ids, images):
    positions, _ = rope_positions(policy.config, ids, [], 0)
    return policy.decoder(policy.embed(ids, images), positions).hidden[0]


def whole(ids, images=None):
    """A plain pass, which `test_families` compares with transformers."""
    return _hidden(policy(), np.pad(ids, (0, MOST - len(ids)))[None], images)


@settings(max_examples=12)
@given(
    st.lists(
        st.sampled_from([(1, 0), (1, 1), (7, 0), (7, 3), (7, 7), (25, 12), (25, 25)]), max_size=5
    )
)
@pytest.mark.parametrize("prefix", [3, 20])
def test_prompts_and_tokens_with_any_padding_read_as_one_pass_does(prefix, pieces):
    context, at, read = (
        Context.after(policy(), IDS[:prefix], 1, MOST, make_mesh()),
        prefix,
        jax.jit(prefill),
    )
    assert [layer.slots for layer in context.cache] == [WINDOW, MOST, WINDOW]
    assert context.cache[0].prefix_slots == min(prefix, WINDOW)
    for width, length in [*pieces, (1, 1)]:
        ids = np.pad(IDS[at : at + length], (0, width - length), constant_values=30)
        context, hidden = read(policy(), context, ids[None], np.array([length]))
        at += length
        if length:
            np.testing.assert_allclose(hidden[0], whole(IDS)[at - 1], atol=1e-4)


@pytest.mark.parametrize(
    "kernel", ["xla", "cudnn, emulated", pytest.param("splash, emulated", marks=pytest.mark.full)]
)
def test_in_a_packed_row_a_window_counts_only_its_own_conversation(kernel):
    prefix, picture = IDS[:6], np.full(16, model().config.image_token_id)
    branches = IDS[10:70], np.concatenate([IDS[70:73], picture, IDS[80:120]])
    images = np.random.default_rng(1).standard_normal((1, 16, 4 * 32), np.float32)
    ids = np.concatenate([prefix, *branches])[None]
    until = np.repeat([ids.size, 66, ids.size], [6, 60, 59])[None]

    @jax.jit
    def packed(policy):
        positions = packed_rope_positions(policy.config, 0 * ids - 1, until, [])
        return policy.decoder(policy.embed(ids, images), positions, until=until).hidden[0]

    first, second = (whole(np.append(prefix, each), images)[: 6 + len(each)] for each in branches)
    np.testing.assert_allclose(packed(policy(kernel)), np.vstack([first, second[6:]]), atol=1e-4)


def test_a_judges_requests_share_a_row_and_each_has_its_own_window():
    prefix, requests = IDS[:14], [IDS[20:50].tolist(), IDS[50:54].tolist(), IDS[60:71].tolist()]
    packed, places = judging.pack(requests, rows=1)
    read = jax.jit(judging._prefill, static_argnums=(3, 4))
    found = read(policy(), judging.read_prefix(policy(), prefix), packed, 0, make_mesh()).hidden
    for request, place in zip(requests, places, strict=True):
        expected = whole(np.append(prefix, request))[len(prefix) + len(request) - 1]
        np.testing.assert_allclose(found[place], expected, atol=1e-4)


@given(
    st.text(st.characters(codec="utf-8", exclude_characters="▁"))
    | st.sampled_from(pretrained.GEMMA_CONTROLS)
)
def test_a_sentencepiece_vocabulary_spells_any_text_with_no_control_token(text):
    vocabulary = vocabulary_of_gemma()
    ids = vocabulary.encode(text)
    assert vocabulary.bytes_of(ids) == text.encode()
    assert not vocabulary.banned[ids].any()


@cache
def vocabulary_of_gemma():
    return Vocabulary(model().tokenizer, model().config.decoder.vocab_size)


def test_a_tower_that_attends_in_chunks_gives_the_same_features_and_gradients(monkeypatch):
    frames = np.random.default_rng(0).integers(256, size=(2, 64, 64, 3), dtype=np.uint8)

    def features_and_gradients():
        def total(own):
            return jax.numpy.sin(own.encode(frames)).sum()

        value, gradients = jax.jit(jax.value_and_grad(total))(policy())
        return value, gradients.visual.patch_embed[...]

    expected = features_and_gradients()
    monkeypatch.setattr(tower, "MOST_PATCHES_AT_ONCE", 32)
    monkeypatch.setattr(tower, "_QUERIES_IN_A_CHUNK", 24)
    for ours, theirs in zip(features_and_gradients(), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4 * abs(theirs).max())


def test_a_chat_file_a_rollout_and_gemmas_processor_give_the_same_first_prompt(tmp_path):
    config = load_config("frozenlake", *pretrained.keys("gemma3", "rollout.max_reply_tokens=40"))
    demonstrate(config, 4, file := tmp_path / "chats.jsonl")
    dialogue = DeviceCollector.prepare(config).dialogue
    first = dialogue.observe(dialogue.env.blank_state, np.int32(0), np.int32(0), np.False_)
    played = [*dialogue.prefix, *first.ids[: first.length].tolist()]
    assert list(ChatDataset(config, dialogue, file).examples[0].ids)[: len(played)] == played
    shown = [
        {"type": "text", "text": "Turn 1:\n"},
        {"type": "image", "image": conversations.pictures(1)[0]},
    ]
    messages = [
        {"role": "system", "content": dialogue.system_prompt},
        {"role": "user", "content": shown},
    ]
    inputs = folders.chat_inputs(
        pretrained.folder("gemma3"), messages, {"add_generation_prompt": True}
    )
    assert inputs["input_ids"][0].tolist() == played

"""`model.words` shortens nano's prompts, and never changes their text."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests import tiny
from vagen_jax.errors import InputError
from vagen_jax.models.loading.settings import ModelSettings
from vagen_jax.models.loading.source import open_model

WORDS = ("granola", "buy now", "buy", "click[", "a.b*", ",-", "100")


@pytest.fixture(scope="module")
def tokenizer():
    return open_model(ModelSettings(name="nano", words=WORDS)).tokenizer


@pytest.mark.parametrize("word", WORDS)
def test_each_is_one_token_with_or_without_a_space(tokenizer, word):
    assert [len(tokenizer.encode(text)) for text in (word, " " + word)] == [1, 1]


def test_a_phrase_is_no_pattern(tokenizer):
    assert len(tokenizer.encode("axbbb")) > 1
    assert len(tokenizer.encode("click[buy now")) == 2


@given(st.lists(st.sampled_from(WORDS) | st.text(max_size=4), max_size=8).map("".join))
def test_any_text_comes_back(tokenizer, text):
    assert tokenizer.decode(tokenizer.encode(text)) == text


def test_a_model_with_its_own_tokenizer_refuses_them():
    with pytest.raises(InputError, match=r"model\.words=\[\]"):
        tiny.config("model.name=Qwen/Qwen2.5-1.5B-Instruct", "model.words=[granola]")

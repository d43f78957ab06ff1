"""Equal dialogues share compiled programs, so only those that compute alike may be equal."""

import copy
from dataclasses import replace

import pytest

from tests import other_tokenizers, tiny
from vagen_jax.collectors.device import DeviceCollector
from vagen_jax.rollout.sampling.distribution import Distribution

BASE = "mesh.data=1", "rollout.max_reply_tokens=120"


def dialogue(*keys, **files):
    config = tiny.config(*BASE, *keys)
    return DeviceCollector.prepare(config, replace(tiny.model(), **files)).dialogue


def test_dialogues_that_are_built_alike_are_equal():
    first, second = dialogue(), dialogue("seed=1", tokenizer=copy.deepcopy(tiny.model().tokenizer))
    assert first == second
    assert hash(first) == hash(second)


@pytest.mark.parametrize(
    "key",
    [
        "env.format_reward=0.02",
        "env.strict_format=true",
        "harness.name=no_concat",
        "rollout.temperature=0.5",
        "rollout.episodes_at_once=3",
        "control.blank_frames=true",
    ],
)
def test_a_key_that_a_rollout_reads_tells_them_apart(key):
    assert dialogue("env.strict_format=false", key) != dialogue("env.strict_format=false")


def test_another_tokenizer_tells_them_apart():
    assert dialogue(tokenizer=other_tokenizers.qwen_style()) != dialogue()


def test_so_does_a_special_token_that_only_the_template_reads():
    def beginning_with(token):
        tokenizer = copy.deepcopy(tiny.model().tokenizer)
        tokenizer.chat_template = "{{ bos_token }}" + tokenizer.chat_template
        tokenizer.bos_token = token
        return dialogue(tokenizer=tokenizer)

    assert beginning_with("<|im_start|>") != beginning_with("<|im_end|>")


def test_distributions_with_different_grammars_differ_without_being_told_so():
    first, second = (
        dialogue("rollout.constrained=true", f"env.prompt_format={name}").distribution
        for name in ("wm", "no_think")
    )
    banned = first.banned
    assert Distribution(banned, grammar=first.grammar) != Distribution(
        banned, grammar=second.grammar
    )
    assert Distribution(banned) == Distribution(banned.copy())

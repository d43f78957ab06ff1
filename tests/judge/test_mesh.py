"""The mesh judge, with small random models, against transformers and across devices."""

import itertools
from functools import cache

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file, save_file

from tests import pretrained, tiny
from tests.references import judge as reference
from vagen_jax.collectors.device import DeviceCollector
from vagen_jax.envs_jax import make
from vagen_jax.judge.judges import open_judge
from vagen_jax.judge.model.questions import Case
from vagen_jax.judge.model.samples import samples
from vagen_jax.judge.settings import JudgeConfig
from vagen_jax.models.parameters import map_named, named_leaves
from vagen_jax.rewards.run_judge import mesh_model, open_run_judge

pytestmark = pytest.mark.slow

ENV, _ = make("sokoban")


@cache
def cases():
    return [sample.case for sample in itertools.islice(samples(ENV, "tuning", 0), 7)]


@cache
def folder(family):
    """With sharp attention, since otherwise a random model gives every text the same answer."""
    base = pretrained.folder(family)
    if family != "qwen3":
        return base
    path = pretrained.copy(family, pretrained.scratch_folder("sharp") / family)
    weights = load_file(base / "model.safetensors")
    sharp = {name: array * (6 if "q_norm" in name else 1) for name, array in weights.items()}
    save_file(sharp, path / "model.safetensors", {"format": "pt"})
    return path


def mesh_judge(family, devices=1, **keys):
    model = str(folder(family))
    config = JudgeConfig.parse({"kind": "mesh", "model": model, "batch_size": 2} | keys)
    return open_judge(config, ENV, jax.devices()[-devices:])


def answers(judge, chosen):
    judgements = judge.judge(chosen).judgements
    assert all(0 <= each.score <= 1 for each in judgements)
    return [each.answer.text for each in judgements], [each.answer.logprob for each in judgements]


def devices_of(tree):
    return {device for leaf in jax.tree.leaves(tree) for device in leaf.devices()}


@pytest.mark.parametrize(("family", "method"), [("qwen3", "extract"), ("llama", "verdict")])
def test_answers_and_their_probabilities_match_transformers(family, method):
    judge = mesh_judge(family, method=method)
    chosen = [*cases()[:4], cases()[0]._replace(text="")]
    texts, logprobs = answers(judge, chosen)
    expected = list(reference.answers(folder(family), judge.question, chosen))
    assert texts == [text for text, _ in expected]
    np.testing.assert_allclose(logprobs, [logprob for _, logprob in expected], atol=2e-4)
    if method == "extract":  # Otherwise the loop over an answer's lines would go untested.
        assert len({text.count("\n") for text in texts}) > 1


def test_a_second_judge_with_the_same_config_compiles_nothing(compilations):
    first = answers(mesh_judge("qwen3"), cases())
    compilations.clear()
    assert answers(mesh_judge("qwen3"), cases()) == first
    assert not compilations


# Qwen3.5 is refused as a judge.
@pytest.mark.parametrize("family", sorted({*pretrained.TEXT, *pretrained.VISION} - {"qwen3_5"}))
def test_the_prompt_is_that_of_the_chat_template(family):
    judge = mesh_judge(family)
    transcript, messages = judge.backend.transcript, judge.question.messages(cases()[0])
    if family == "idefics3":  # Its template takes only lists of parts.
        messages = [m | {"content": [{"type": "text", "text": m["content"]}]} for m in messages]
    expected = reference.prompt_ids(folder(family), messages)
    assert [*transcript.prefix, *transcript.request(cases()[0])] == expected


@pytest.mark.parametrize(
    "layout",
    [
        {"devices": 2},
        {"devices": 4, "fsdp": 1, "tp": 2},
        pytest.param({"devices": 8, "fsdp": 2, "tp": 4}, marks=pytest.mark.full),
    ],
    ids=str,
)
def test_sharded_scores_equal_unsharded_ones(layout):
    sharded, whole = mesh_judge("qwen3", **layout), mesh_judge("qwen3")
    texts, logprobs = answers(sharded, cases())
    expected_texts, expected_logprobs = answers(whole, cases())
    assert texts == expected_texts
    np.testing.assert_allclose(logprobs, expected_logprobs, atol=1e-4)
    weights = named_leaves(sharded.backend.model).values()
    on_one_device = sum(array.addressable_shards[0].data.size for array in weights)
    assert on_one_device < 0.6 * sum(array.size for array in weights)


def collector_with(*overrides):
    judge = "judge.kind=mesh", f"judge.model={pretrained.folder('qwen3')}", "judge.batch_size=4"
    return DeviceCollector.prepare(tiny.config(*judge, *overrides), tiny.model())


def judge_of(collector):
    return open_run_judge(collector.config, collector.dialogue.env, collector.model)


def test_the_arrays_of_judge_and_policy_live_on_disjoint_devices():
    collector = collector_with("mesh.data=2", "mesh.fsdp=2", "judge.devices=2")
    opened = judge_of(collector)
    assert all(each.score is not None for each in opened.start(cases())().judgements)
    policy = devices_of(collector.model.initial_policy(collector.config.seed))
    judge = devices_of((mesh_model(opened).model, mesh_model(opened).prefix))
    assert (len(policy), len(judge)) == (4, 2)
    assert not policy & judge


@pytest.mark.parametrize(
    ("overrides", "policy", "judge"),
    [
        (["mesh.data=2"], [0, 1], [2, 3, 4, 5, 6, 7]),
        (["judge.devices=3"], [0, 1, 2, 3], [5, 6, 7]),
        (["mesh.data=2", "judge.devices=0"], [0, 1], [0, 1]),
        ([], list(range(8)), list(range(8))),
    ],
)
def test_the_judge_takes_spare_devices_or_else_shares(overrides, policy, judge):
    collector = collector_with(*overrides)
    opened = judge_of(collector)
    assert [device.id for device in collector.model.mesh.devices.flat] == policy
    assert [device.id for device in mesh_model(opened).mesh.devices.flat] == judge
    assert opened.in_background == (policy != judge)


def test_a_judge_that_is_switched_off_keeps_no_devices():
    assert collector_with("judge.devices=2", "judge.kind=none").model.mesh.size == 8


@cache
def transcript_and_controls():
    added = pretrained.tokenizer("qwen3").added_tokens_decoder
    return mesh_judge("qwen3").backend.transcript, {n: str(token) for n, token in added.items()}


@given(st.data())
def test_no_text_becomes_a_control_token(data):
    transcript, controls = transcript_and_controls()
    pieces = st.sampled_from([*controls.values(), '"', "\\", "\n"]) | st.text(max_size=5)
    text = "".join(data.draw(st.lists(pieces, max_size=8)))
    found, of_the_template = (
        [token for token in transcript.request(Case(each, ())) if token in controls]
        for each in (text, "")
    )
    assert found == of_the_template


def test_a_model_that_breaks_gives_missing_scores():
    judge = mesh_judge("qwen3")
    judge.backend.model = map_named(
        lambda _, array: jax.device_put(np.full_like(array, np.nan), array.sharding),
        judge.backend.model,
    )
    assert {each.score for each in judge.judge(cases()).judgements} == {None}

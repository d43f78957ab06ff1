"""The learner's pass through the other vision families, and what bfloat16 does to a gradient."""

import dataclasses

import jax
import numpy as np
import pytest
import torch
from PIL import Image

from tests import pretrained, tiny
from tests.references import folders, qwen
from tests.saved_runs import nudged
from tests.tiny import random_policy
from vagen_jax.collectors.device import DeviceCollector
from vagen_jax.config.resolve import resolve
from vagen_jax.models.parallel.mesh import make_mesh
from vagen_jax.models.parameters import named_leaves
from vagen_jax.training.cold_start.demonstrations import demonstrations
from vagen_jax.training.learner.data import TrainingData
from vagen_jax.training.learner.losses import LossWeights

pytestmark = pytest.mark.slow

MIXED_LAYERS = "gemma3", "gemma3_text", "qwen3_moe", "qwen3_vl_moe"


def collector_for(family, *keys):
    keys = pretrained.keys(
        family, "rollout.constrained=false", "rollout.max_reply_tokens=30", *keys
    )
    return DeviceCollector.prepare(resolve("frozenlake", overrides=keys)[0])


def two_turn_episode(collector):
    expert = jax.device_get(demonstrations(collector.config, collector, 0))
    return jax.tree.map(lambda leaf: leaf[expert.played[:, 1].argmax(), None], expert)


def likelihood_and_gradient(collector, policy, episode):
    learner = dataclasses.replace(tiny.learner(collector), length_buckets=1)
    # The mean surprise, times minus the number of tokens.
    weights = LossWeights(sft=-float(episode.advantage_mask.sum()))
    gradient, metrics = tiny.gradients(learner, policy, TrainingData.of_episodes(episode), weights)
    return float(metrics["loss"]), jax.device_get(gradient)


@pytest.mark.parametrize(
    ("family", "scanned"),
    [
        pytest.param("qwen3_vl", False, marks=pytest.mark.full),
        ("idefics3", True),
        pytest.param("qwen3_vl", True, marks=pytest.mark.full),
        ("qwen3_5", False),
        ("gemma3", False),
        ("qwen3_vl_moe", False),
        *(pytest.param(family, True, marks=pytest.mark.full) for family in MIXED_LAYERS),
        *(pytest.param(family, True, marks=pytest.mark.full) for family in pretrained.THINKING),
    ],
)
def test_every_gradient_matches_transformers(family, scanned):
    folder = pretrained.folder(family)
    if (family, scanned) == ("qwen3_5", True):  # Two trips of four layers, and four layers more.
        config = pretrained.CONFIGS[family]
        layers = {"num_hidden_layers": 12, "full_attention_interval": 4}
        folder = pretrained.made(family, config | {"text_config": config["text_config"] | layers})
    if family in MIXED_LAYERS and scanned:  # Enough layers for two trips.
        config = pretrained.CONFIGS[family]
        layers = {"num_hidden_layers": 7, "mlp_only_layers": [2, 4]}
        if family.startswith("gemma3"):
            layers = {"num_hidden_layers": 7, "layer_types": None, "sliding_window_pattern": 3}
        text = config.get("text_config")
        folder = pretrained.made(
            family, config | ({"text_config": text | layers} if text else layers)
        )
    collector = collector_for(family, f"model.name={folder}", f"model.scan_layers={scanned}")
    episode = two_turn_episode(collector)
    value, gradients = likelihood_and_gradient(
        collector, collector.model.initial_policy(collector.config.seed), episode
    )

    frames = [
        Image.fromarray(np.asarray(collector.dialogue.env.draw(episode.state_at(0, n))))
        for n in (0, 1)
    ]
    one_tile = {"do_image_splitting": False} if family == "idefics3" else {}
    pixels = {}
    if family in pretrained.VISION:
        pixels = folders.image_processor(folder)(images=frames, return_tensors="pt", **one_tile)
    model, row = folders.load_model(folder), np.array(tiny.row(collector, episode, 0))
    if family == "qwen3_5":  # In float32, its own rounding over twelve layers can pass the bound.
        model.double()
    logits = model(**folders.with_ids(pixels, row, collector.dialogue.image_token_id)).logits[0]
    logprobs = logits.masked_fill(
        torch.tensor(collector.dialogue.vocabulary.banned), -torch.inf
    ).log_softmax(-1)
    starts = episode.reply_start[0] + len(collector.dialogue.prefix)
    places = np.concatenate(
        [s + np.arange(n) for s, n in zip(starts, episode.reply.length[0], strict=True)]
    )
    expected = logprobs[places - 1, row[places]].sum()
    expected.backward()

    assert value == pytest.approx(expected.item(), abs=1e-3)
    ours = qwen.state_dict(collector.model.config, gradients)
    for name, weight in model.named_parameters():
        # Without rotation, softmax ignores a bias on the keys, and its gradient is only rounding.
        size = 1.0 if name.endswith("k_proj.bias") else weight.grad.abs().max().item()
        assert size > 1e-6, name
        np.testing.assert_allclose(ours[name], weight.grad, atol=2e-4 * size, rtol=0, err_msg=name)


@pytest.mark.full
def test_a_loop_over_layers_gives_the_gradient_of_one_after_another():
    keys = "model.name=nano", "model.layers=4", "model.vision_layers=3", "env.cell_pixels=48"
    plain, looped = (
        collector_for("idefics3", *keys, f"model.scan_layers={on}") for on in (False, True)
    )
    episode = two_turn_episode(plain)
    (value, expected), (looped_value, found) = (
        likelihood_and_gradient(
            collector, collector.model.initial_policy(collector.config.seed), episode
        )
        for collector in (plain, looped)
    )
    assert looped_value == pytest.approx(value, rel=1e-5)
    for name, wanted in expected.items():
        np.testing.assert_allclose(found[name], wanted, atol=1e-4 * abs(wanted).max(), err_msg=name)


@pytest.mark.full
def test_lora_on_frozen_bfloat16_weights_stays_near_float32():
    base = f"model.name={pretrained.folder('qwen3_vl', 'bfloat16')}", "model.lora_rank=4"
    exact, narrow = (
        collector_for("qwen3_vl", *base, f"model.dtype={d}") for d in ("float32", "bfloat16")
    )
    assert narrow.model.config.frozen_dtype == "bfloat16"
    episode = two_turn_episode(exact)
    (value, fine), (rough_value, rough) = (
        likelihood_and_gradient(
            collector,
            nudged(collector.model.initial_policy(collector.config.seed), 0, 0.03),
            episode,
        )
        for collector in (exact, narrow)
    )
    assert rough_value == pytest.approx(value, rel=0.01)
    for name in filter(lambda name: "lora" in name, fine):
        assert np.linalg.norm(rough[name] - fine[name]) < 0.15 * np.linalg.norm(fine[name]), name


def test_gradients_of_a_repeated_token_add_up_in_float32():
    config = dataclasses.replace(tiny.model().config, dtype="bfloat16")

    def total(policy):
        (words,) = policy.embed(np.full((1, 3000), 20)).levels
        return policy.decoder.layers[0].self_attn.v_proj(words).astype("float32").sum()

    policy = random_policy(config, make_mesh(), 0)
    gradient = named_leaves(jax.jit(jax.grad(total))(policy))
    each = np.asarray(policy.decoder.layers[0].self_attn.v_proj.kernel[...]).sum(axis=1)
    np.testing.assert_allclose(
        gradient["decoder.embed_tokens.embedding"][20] / 3000, each, atol=0.02
    )
    np.testing.assert_allclose(gradient["decoder.layers.0.self_attn.v_proj.bias"], 3000, rtol=0.01)

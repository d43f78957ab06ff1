"""Navigation and PrimitiveSkill through the real prompts, parser and drivers."""

import json
from dataclasses import replace

import numpy as np
import pytest

from tests import games, other_tokenizers, tiny
from tests.commands import metrics, run
from tests.envs_jax.test_navigation import SETS
from tests.rollout.test_host_driver import assert_alike, hosted
from vagen_jax.collectors.device import DeviceCollector
from vagen_jax.config.resolve import resolve
from vagen_jax.rollout.formats import FORMATS
from vagen_jax.training.cold_start.demonstrations import demonstrations

RECIPES = ["navigation", "primitive_skill"]
SMALL = "env.resolution=32", "rollout.max_reply_tokens=180", "cold_start.batch_size=2"


def collector_of(recipe, *keys):
    return tiny.collector(*SMALL, "harness.name=concat", *keys, recipe=recipe)


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.full
def test_demonstrations_match_the_chat_template(recipe):
    tokenizer = other_tokenizers.qwen_style()
    collector = DeviceCollector.prepare(
        collector_of(recipe).config, replace(tiny.model(), tokenizer=tokenizer)
    )
    demos, env = demonstrations(collector.config, collector, 0), collector.dialogue.env
    assert demos.format_valid[demos.played].all()
    assert demos.success.any()
    for episode, played in enumerate(demos.played):
        messages = [{"role": "system", "content": collector.dialogue.system_prompt}]
        for turn in range(played.sum()):
            text = f"Turn {turn + 1}:\n{env.caption(demos.state_at(episode, turn)).text()}"
            reply = tokenizer.decode(demos.reply_ids(episode, turn)[:-1])
            messages += [
                {"role": "user", "content": [{"type": "text", "text": text}, {"type": "image"}]},
                {"role": "assistant", "content": reply},
            ]
        text = tokenizer.apply_chat_template(messages, tokenize=False).removesuffix("\n")
        expected = tokenizer.encode(text.replace("<|image_pad|>", "<|image_pad|>" * 4))
        assert tiny.row(collector, demos, episode) == expected


@pytest.mark.full
@pytest.mark.parametrize("recipe", RECIPES)
def test_the_host_driver_gives_the_same_demonstrations(recipe):
    device_collector = collector_of(recipe)
    expected = demonstrations(device_collector.config, device_collector, 0)
    with hosted(device_collector) as collector:
        assert_alike(expected, demonstrations(collector.config, collector, 0))


@pytest.mark.full
@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize("name", [*FORMATS, "wm_structured"])
def test_demonstrations_are_valid_and_true_in_every_format(recipe, name):
    collector = collector_of(recipe, f"env.prompt_format={name}")
    demos = demonstrations(collector.config, collector, 0)
    in_full = collector.config.judge.state_estimation_reward
    assert demos.format_valid[demos.played].all()
    assert (demos.actions[demos.played].reshape(demos.played.sum(), -1)[:, 0] >= 0).all()
    if FORMATS[name.removesuffix("_structured")].has("observation"):
        np.testing.assert_allclose(demos.rewards.state_estimation[demos.played], in_full, 1e-5)


@pytest.mark.full
@pytest.mark.parametrize("recipe", RECIPES)
def test_sampled_replies_train_under_the_grammar_with_envrl(recipe, tmp_path):
    keys = [
        *("env.resolution=32", "env.prompt_format=no_think", "rollout.constrained=true"),
        *("cold_start.steps=0", "train.steps=1", "train.batch_size=8", "train.minibatch_size=8"),
        *("envrl.enabled=true", "val.episodes=8", "mesh.data=1", "train.length_buckets=1"),
    ]
    assert run("train", "--config", recipe, "--run-dir", tmp_path, *keys) == 0
    last = metrics(tmp_path)[-1]
    assert last["train/logprob_gap"] < 1e-4
    assert last["val/format_rate"] == 1
    assert all(np.isfinite(value) for value in last.values())


def test_a_limit_that_allows_no_win_gets_a_warning():
    warning = tiny.validation(collector_of("primitive_skill", "env.max_steps=3")).reach_warning()
    assert "need more than the 3 moves" in warning


@pytest.mark.parametrize("recipe", RECIPES)
def test_the_papers_own_limits_are_no_departure(recipe):
    assert "paper: rollout." not in resolve(recipe, "paper")[1]
    assert "max_turns=9, not" in resolve(recipe, "paper", ["rollout.max_turns=9"])[1]


@pytest.mark.full
@pytest.mark.parametrize(
    ("recipe", "preset", "key", "most"),
    [
        *(("navigation", "cpu-pretrained", f"env.eval_set={name}", 0.15) for name in SETS),
        *(("navigation", "paper", f"env.eval_set={name}", 0.15) for name in ("base", SETS[-1])),
        ("navigation", "cpu", "env.eval_set=base", 0.15),
        *(("primitive_skill", "paper", f"env.env_id={name}", 0.02) for name in games.TASKS),
    ],
)
def test_the_solver_wins_every_level_and_chance_hardly_any(recipe, preset, key, most, tmp_path):
    """With each preset's rooms and limits."""
    config = resolve(recipe, preset, [key])[0]
    world = config.game.model_dump(mode="json", exclude={"resolution", "prompt_format"})
    keys = [f"env.{name}={json.dumps(value)}" for name, value in world.items()]
    keys += f"rollout.max_turns={config.rollout.max_turns}", "rollout.max_reply_tokens=256"
    keys += "val.episodes=1000", "mesh.data=1"
    rates = []
    for backend in ("solver", "random"):
        out = tmp_path / backend
        assert run("evaluate", "--config", recipe, "--backend", backend, "--out", out, *keys) == 0
        rates.append(json.loads((out / "summary.json").read_text())["success_rate"])
    print(preset, key, rates)
    assert rates[0] == 1
    assert rates[1] < most

"""Every shipped recipe starts with every estimator on every preset, at rates that suit it."""

import itertools
from contextlib import closing
from functools import cache
from pathlib import Path

import huggingface_hub
import pytest

from tests import pretrained, real_qwen
from vagen_jax.collectors.opening import open_collector
from vagen_jax.config.methods import WITH_CRITIC, WITH_GROUPS
from vagen_jax.config.resolve import resolve, shipped
from vagen_jax.errors import InputError
from vagen_jax.models.loading.dimensions import shipped_dimensions, shipped_spec
from vagen_jax.models.loading.nano import image_token_ids
from vagen_jax.models.loading.settings import RANDOM
from vagen_jax.models.loading.spec import ModelSpec
from vagen_jax.rewards.run_judge import open_run_judge

RECIPES, PRESETS = sorted(shipped("recipes")), sorted(shipped("presets"))
ESTIMATORS = WITH_CRITIC + WITH_GROUPS
QUICK = {("sokoban_rlvmr", "gpu"), ("frozenlake", "cpu")}
STARTED = set()
OUTSIDE = "craftax", "popgym", "xminigrid"
LONG_FOR_NANO = "navigation", "primitive_skill", "sokoban_7x7", "sokoban_two_boxes"
NO_DOWNLOADS = {
    "svg": ["env.config.dino_weight=0"],
    "dataset": [f"env.config.path={Path(__file__).parent / 'questions.jsonl'}"],
}


def real_reason(recipe, preset, estimator):
    """Two estimators read something that not every recipe has."""
    if estimator == "grpo_mr" and "rlvmr" not in recipe:
        return "need RLVMR's tags"
    is_long = recipe.startswith(("alfworld", "scienceworld", "webshop", *OUTSIDE))
    if estimator == "gae" and (is_long or (recipe in LONG_FOR_NANO and preset == "cpu")):
        return "observations of one conversation"
    return None


@cache
def with_qwens_tokenizer(name):
    if (dimensions := shipped_dimensions(name)) is None:
        return None
    tokenizer = real_qwen.tokenizer()
    if "vision_config" not in dimensions:
        return ModelSpec(dimensions, tokenizer)
    ids = image_token_ids(tokenizer)
    return ModelSpec(dimensions | ids, tokenizer, shipped_spec(name).image_json)


def what_start_up_reads(config):
    unread = {"preset": True, "algorithm": True, "judge": {"credit_site"}}
    unread["train"] = {"critic_learning_rate", "value_head_lr_scale"}
    return config.model_dump_json(exclude=unread), config.group_size


def start_up(config):
    """All that a run does before it needs weights, with each model's real dimensions."""
    model = with_qwens_tokenizer(config.model.name)
    if config.model.is_pretrained:
        config = config.changed(model={"name": RANDOM + config.model.name})
    if config.judge.kind == "mesh":
        config = config.changed(judge={"model": RANDOM + config.judge.model})
    with closing(open_collector(config, model)) as collector:
        open_run_judge(config, collector.dialogue.env, collector.model)
        if config.cold_start.steps:
            collector.check_demonstrations()


@pytest.mark.parametrize(
    ("recipe", "preset"),
    [
        pytest.param(*pair, marks=[pytest.mark.full] * (pair not in QUICK))
        for pair in itertools.product(RECIPES, PRESETS)
    ],
)
def test_every_recipe_estimator_and_preset_starts(recipe, preset, monkeypatch):
    # SmolVLM's config and tokenizer are downloaded.
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", (recipe, preset) in QUICK)
    for estimator in ESTIMATORS:
        keys = [f"algorithm.estimator={estimator}", *NO_DOWNLOADS.get(recipe, [])]
        if reason := real_reason(recipe, preset, estimator):
            with pytest.raises(InputError, match=reason):
                resolve(recipe, preset, keys)
            continue
        config, _ = resolve(recipe, preset, keys)
        assert config.algorithm.estimator == estimator
        if config.model.is_pretrained:
            assert config.cold_start.optimiser == "adamw"
            assert (config.train.optimiser == "muon") == (recipe == "smolvlm_imitation")
            most = 1e-3 if config.model.lora_rank else 1e-5
            assert max(config.train.learning_rate, config.cold_start.learning_rate) <= most
        # Start-up is slow, and many combinations differ in nothing that it reads.
        if (read := what_start_up_reads(config)) not in STARTED:
            start_up(config)
            STARTED.add(read)


@pytest.mark.parametrize("recipe", RECIPES)
def test_each_recipe_resolves_on_each_preset(recipe):
    """The quick part of the test above, with the estimators dealt out in turn."""
    for turn, preset in enumerate(PRESETS, RECIPES.index(recipe)):
        estimator = ESTIMATORS[turn % len(ESTIMATORS)]
        keys = [f"algorithm.estimator={estimator}"] * (not real_reason(recipe, preset, estimator))
        assert resolve(recipe, preset, keys)[0].preset == preset


@pytest.mark.full
@pytest.mark.parametrize(
    ("family", "recipe", "preset", "expected"),
    [
        ("qwen3_5", "sokoban", "gpu-small", "free_wm"),
        ("qwen2_5_vl", "sokoban", "gpu", "grounding_worldmodeling"),
        ("qwen3_vl", "sokoban", "gpu", "free_wm"),
        ("qwen3_vl", "sokoban", "cpu-pretrained", "free_wm"),
        ("qwen3_vl", "navigation", "tpu", "free_wm"),
        ("qwen3_5", "primitive_skill", "gpu", "free_wm"),
        ("qwen3_5", "svg", "gpu", "free_wm"),
        ("qwen3_5", "sokoban_rlvmr", "gpu", "rlvmr_wm"),
        ("qwen3_vl", "webshop_envrl", "gpu", "answer"),
        ("qwen3_5", "alfworld_envrl", "gpu", "answer"),
    ],
)
def test_a_model_that_reserves_the_think_tags_gets_a_format_without_them(
    family, recipe, preset, expected
):
    keys = [f"model.name={real_qwen.folder(family)}", *NO_DOWNLOADS.get(recipe, [])]
    config, _ = resolve(recipe, preset, keys)
    assert config.env.prompt_format == expected
    start_up(config)


def test_the_format_follows_the_tokenizer_and_a_choice_stands(tmp_path):
    def chosen(recipe, name, *keys):
        return resolve(recipe, "gpu", [f"model.name={name}", *keys])[0].env.prompt_format

    qwen3 = pretrained.folder("qwen3")
    assert chosen("sokoban", pretrained.folder("qwen2")) == "grounding_worldmodeling"
    assert chosen("sokoban", "Qwen/Qwen3.5-4B") == "free_wm"
    assert chosen("sokoban", qwen3, "env.prompt_format=wm") == "wm"
    assert chosen("webshop_envrl", qwen3) == "answer"
    assert chosen("webshop_envrl", qwen3, "rollout.thinking=true") == "think_action"
    (tmp_path / "own.yaml").write_text("env.name: frozenlake")
    assert chosen(str(tmp_path / "own.yaml"), qwen3) == "answer"


@pytest.mark.parametrize(
    ("recipe", "preset", "keys", "policy", "value_head", "cold_start"),
    [
        ("sokoban", "gpu", "", 1e-6, 1e-5, 1e-5),
        ("sokoban", "gpu", "model.critic=value_head", 1e-6, 1e-5, 1e-5),
        ("sokoban", "gpu", "model.lora_rank=8", 1e-5, 1e-5, 1e-4),
        ("sokoban", "gpu", "model.lora_rank=8 train.learning_rate=3e-5", 3e-5, 1e-5, 1e-4),
        ("sokoban", "gpu", "model.name=nano", 5e-4, 5e-4, 2e-3),
        ("sokoban", "gpu", "model.name=random:Qwen/Qwen2.5-VL-3B-Instruct", 1e-6, 1e-5, 2e-3),
        ("sokoban", "gpu-small", "", 1e-5, 1e-5, 1e-4),
        ("sokoban", "gpu-small", "model.lora_rank=0", 1e-6, 1e-5, 1e-5),
        ("sokoban", "tpu-small", "cold_start.learning_rate=2e-3", 1e-6, 1e-5, 2e-3),
        ("sokoban", "cpu", "", 1.6e-3, 1.6e-3, 6e-3),
        ("sokoban", "cpu", "model.critic=separate", 1.6e-3, 1.6e-3, 6e-3),
        ("navigation", "cpu", "model.name=some/model", 1e-6, 1e-5, 1e-5),
        ("sokoban", "cpu-pretrained", "", 1e-4, 1e-5, 5e-4),
        ("smolvlm", "auto", "model.lora_rank=0", 1e-6, 1e-5, 1e-5),
        ("alfworld_rlvmr", "gpu", "algorithm.estimator=turn_gae", 1e-6, 1e-5, 1e-5),
        ("alfworld_rlvmr", "gpu-small", "", 1e-5, 1e-5, 1e-4),
    ],
)
def test_rates_suit_the_model(recipe, preset, keys, policy, value_head, cold_start):
    config, _ = resolve(recipe, preset, keys.split())
    train = config.train
    owners_rate = train.critic_lr if config.model.critic == "separate" else train.learning_rate
    assert (train.learning_rate, config.cold_start.learning_rate) == (policy, cold_start)
    assert owners_rate * train.value_head_lr_scale == pytest.approx(value_head)


def test_what_a_users_file_says_is_never_replaced(tmp_path):
    file = tmp_path / "own.yaml"
    file.write_text("model.critic: separate\npresets.gpu.train.learning_rate: 7e-4")
    assert resolve(str(file), "gpu", ["model.lora_rank=4"])[0].train.learning_rate == 7e-4
    with pytest.raises(InputError, match="line 1: grpo needs no critic"):
        resolve(str(file), "gpu", ["algorithm.estimator=grpo"])
    by_path = str(shipped("recipes")["sokoban"])
    assert resolve(by_path, "cpu", ["model.name=some/model"])[0].train.learning_rate == 1e-6


@pytest.mark.parametrize("preset", ["gpu", "tpu"])
def test_the_papers_presets_match_its_optimiser_and_name_what_still_differs(preset):
    config, printed = resolve("sokoban", preset)
    assert (config.train.adam_beta2, config.train.weight_decay) == (0.999, 0.01)
    for departure in ("pay_unplayed_turns=true", "top-p 1, not 0.95", "judge is Qwen/Qwen3-4B"):
        assert departure in printed
    keys = ["algorithm.pay_unplayed_turns=false", "train.adam_beta2=0.9", "judge.kind=none"]
    printed = resolve("sokoban", preset, keys)[1]
    assert "adam_beta2=0.9, not 0.999" in printed
    assert "unplayed" not in printed
    assert "judge" not in printed

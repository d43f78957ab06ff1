"""The full prompt's example is valid and true, and a pretrained model is shown the right tokens."""

import hashlib
import json
import re
from contextlib import closing

import jax
import numpy as np
import pytest

from tests import games, pretrained, real_qwen, tiny
from tests.commands import ROOT, run
from tests.references import replies
from tests.rollout.test_host_driver import rows
from tests.saved_runs import saved_run
from vagen_jax.collectors.device import DeviceCollector
from vagen_jax.collectors.opening import open_collector
from vagen_jax.config.resolve import resolve
from vagen_jax.envs_jax import build, config_class
from vagen_jax.evaluation.players import open_player
from vagen_jax.judge.games import exact_score, facts_of
from vagen_jax.rollout.formats import FORMATS
from vagen_jax.rollout.settings import SectionWeights
from vagen_jax.rollout.text.prompts import after_observation, length_of, system_prompt
from vagen_jax.runs.folder import RunFolder
from vagen_jax.training.selection import token_weights

pytestmark = pytest.mark.slow

GRIDS = "sokoban", "frozenlake"
GAMES = [{"name": name} for name in (*GRIDS, "navigation")]
GAMES += [{"name": "primitive_skill", "env_id": task} for task in games.TASKS]
LABELS = [each.get("env_id", each["name"]) for each in GAMES]


def game(keys, **more):
    return build(config_class(keys["name"]).parse(keys | more))


def variants(keys):
    """Yields the game in every format, notation and render mode."""
    is_grid = keys["name"] in GRIDS
    for name, reply_format in FORMATS.items():
        describes = reply_format.has("observation") or reply_format.has("prediction")
        for notation in ["", "_structured", "_symbolic"][: 1 + describes * (1 + is_grid)]:
            for mode in ["vision", "text"][: 1 + is_grid]:
                yield name, game(keys, prompt_format=name + notation, render_mode=mode)


def full(env):
    return system_prompt(env, "full", facts_of(env).describe)


def check_example(env, format_name):
    """Plays the example's reply through the rules, from the position that the example gives."""
    config, reply = env.config, full(env).rpartition("A good reply would be:\n")[2]
    grammar = env.action_names, config.action_sep, 99, env.argument_counts
    valid, actions, descriptions = replies.parse(reply.encode(), format_name, *grammar)
    assert valid
    assert 1 <= len(actions) <= config.max_actions_per_step
    state = before = env.example_turn(1).before
    rules = game({"name": config.name} | config.model_dump(include={"env_id", "step_length"}))
    for action in actions:
        assert not env.is_terminated(state)
        state, earlier = jax.device_get(move(rules, state, np.array(action))), state
        assert env.has_changed(earlier, state)
    assert env.is_won(state) or not env.is_terminated(state)
    for text, truth in zip(descriptions, (before, state), strict=True):
        assert not text or exact_score(text.decode(), env, truth) == 1
    return descriptions


@jax.jit(static_argnums=0)
def move(env, state, action):
    return env.move(jax.random.key(0), state, action)[0]


@pytest.mark.parametrize(
    "keys",
    [pytest.param(keys, marks=[pytest.mark.full] * (n > 3)) for n, keys in enumerate(GAMES)],
    ids=LABELS,
)
def test_the_example_is_valid_and_true_and_its_moves_change_what_it_describes(keys):
    observation, prediction = check_example(game(keys, prompt_format="wm"), "wm")
    assert len({observation, prediction, b""}) == 3
    other = {"prompt_format": "free_wm_structured", "action_sep": ";;", "max_actions_per_step": 1}
    check_example(game(keys, **other), "free_wm")


@pytest.mark.full
@pytest.mark.parametrize("keys", GAMES, ids=LABELS)
def test_the_example_holds_in_every_format_notation_and_render_mode(keys):
    for name, env in variants(keys):
        check_example(env, name)
        prompt = full(env)
        assert length_of(prompt) == "full"
        assert ("picture" in prompt) == (env.config.render_mode == "vision")
        instructions, _, example = prompt.rpartition("A good reply would be:\n")
        assert set(re.findall(r"<\w+>", example)) <= set(re.findall(r"<\w+>", instructions))
        reminded = set(re.findall(r"<\w+>", after_observation(env, "full")))
        assert reminded == set(re.findall(r"<\w+>", example)) - {"<planning>"}


@pytest.mark.parametrize(("step", "threshold"), [(0.1, 3), (0.1, 0.6), (1, 0.6), (1, 3)])
def test_navigations_example_holds_at_any_scale(step, threshold):
    keys = {"step_length": step, "success_threshold": threshold, "start_distance": (4, 5)}
    env = game({"name": "navigation"}, prompt_format="wm", **keys)
    assert check_example(env, "wm") == [b"lamp ahead left", b"lamp ahead"]


def test_the_example_on_slippery_ice_does_not_slip():
    env = game({"name": "frozenlake"}, prompt_format="wm_symbolic", slip_prob=1.0)
    assert "slippery" in full(env)
    assert check_example(env, "wm") == [b"__G\nPO_", b"_PG\n_O_"]


def digest(texts):
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()[:16]


def in_the_first_formats():
    return [env for keys in GAMES for name, env in variants(keys) if name != "perception_wm"]


def test_the_short_prompt_is_the_one_that_stored_runs_learnt():
    texts = [system_prompt(env, "short") for env in in_the_first_formats()]
    assert digest(texts) == "4f9d1be15dfa8092"
    assert set(map(length_of, texts)) == {"short"}


@pytest.mark.full
def test_the_full_prompt_is_the_one_that_stored_runs_learnt():
    """Other words need another value of `rollout.prompt`, or those runs would change."""
    texts = [full(env) + after_observation(env, "full") for env in in_the_first_formats()]
    assert digest(texts) == "66ee54b00269a076"


def test_the_manual_shows_the_real_prompt():
    env, page = game({"name": "sokoban"}), (ROOT / "docs" / "prompts.md").read_text()
    for text in (full(env), after_observation(env, "full"), system_prompt(env, "short")):
        assert text in page


def qwen_collector(family, *keys):
    keys = f"model.name={real_qwen.folder(family)}", "mesh.data=1", *keys
    return open_collector(resolve("sokoban", "cpu", ["rollout.max_reply_tokens=90", *keys])[0])


@pytest.mark.parametrize(
    ("family", "mode"),
    [
        ("qwen2_5_vl", "vision"),
        *(pytest.param(family, "text", marks=pytest.mark.full) for family in real_qwen.FAMILIES),
        *(pytest.param(each, "vision", marks=pytest.mark.full) for each in real_qwen.FAMILIES[1:]),
    ],
)
def test_qwen_reads_what_its_own_template_and_tokenizer_would_give_it(family, mode):
    collector = qwen_collector(family, f"env.render_mode={mode}", "env.prompt_format=free_wm")
    assert isinstance(collector, DeviceCollector)
    env, tokenizer = collector.dialogue.env, real_qwen.tokenizer(family)
    reply = "<observation>The box.</observation>\n<answer>right</answer><prediction>A</prediction>"
    trajectory = tiny.play_replies(collector, tiny.WIN_RIGHT, [reply])
    shown = {"type": "text", "text": env.render_text(env.from_text(tiny.WIN_RIGHT))}
    parts = [
        {"type": "text", "text": "Turn 1:\n"},
        shown if mode == "text" else {"type": "image"},
        {"type": "text", "text": after_observation(env, "full")},
    ]
    messages = [{"role": "system", "content": full(env)}, {"role": "user", "content": parts}]
    options = {"tokenize": False, "add_generation_prompt": True, "enable_thinking": False}
    text = tokenizer.apply_chat_template(messages, **options)
    expected = tokenizer.encode(text.replace("<|image_pad|>", "<|image_pad|>" * 36))
    assert tiny.row(collector, trajectory, 0) == expected + tokenizer.encode(f"{reply}<|im_end|>")
    assert trajectory.success[0]

    # A token across a tag's edge leaves the judged text whole, and takes the larger weight.
    start, end = trajectory.spans[0, 0, 0]
    assert reply[start:end] == "The box."
    weights = token_weights(SectionWeights(observation=3, answer=2), collector.dialogue, trajectory)
    pieces = map(tokenizer.decode, trajectory.reply_ids(0, 0))
    weight_of = dict(zip(pieces, np.asarray(weights)[0, 0].tolist(), strict=False))
    assert [weight_of[each] for each in (">The", ".</", ">\n", "right")] == [3, 3, 3, 2]


@pytest.mark.full
@pytest.mark.parametrize(
    ("recipe", "keys"),
    [
        ("sokoban", ["rollout.constrained=true"]),
        ("frozenlake", ["env.render_mode=text", "harness.name=no_concat"]),
        ("navigation", ["env.resolution=56"]),
        ("primitive_skill", ["env.resolution=56", "rollout.constrained=true"]),
    ],
)
def test_both_drivers_show_qwen_the_same_tokens(recipe, keys):
    keys = [f"model.name={real_qwen.folder()}", "mesh.data=1", "val.episodes=2", *keys]
    keys += ["rollout.max_turns=2", "rollout.max_reply_tokens=200", "train.batch_size=16"]
    seen = []
    for driver in ([], ["host.enabled=true"]):
        with closing(
            open_collector(resolve(recipe, "cpu-pretrained", keys + driver)[0])
        ) as collector:
            assert isinstance(collector, DeviceCollector) == (not driver)
            assert length_of(collector.dialogue.system_prompt) == "full"
            levels = collector.validation_levels().levels
            played = collector.scripted_player("solver")(levels, tiny.seeds(2)).trajectory
            assert played.format_valid[played.played].all()
            seen.append(rows(played))
    assert seen[0] == seen[1]


@pytest.mark.full
def test_a_chat_file_has_the_prompt_that_the_config_asks_for(tmp_path):
    file, keys = tmp_path / "chats.jsonl", ("--episodes", 1, "rollout.prompt=full")
    assert run("demonstrate", "--config", "sokoban", "--out", file, *keys) == 0
    system, user, *_ = json.loads(file.read_text())["messages"]
    env = game({"name": "sokoban"}, prompt_format="grounding_worldmodeling")
    assert system["content"] == full(env)
    assert [part["type"] for part in user["content"]] == ["text", "image_url", "text"]
    assert user["content"][2]["text"] == after_observation(env, "full")


@pytest.mark.parametrize("trained", ["short", pytest.param("full", marks=pytest.mark.full)])
def test_a_run_and_its_export_are_evaluated_with_the_prompt_that_they_learnt(trained, tmp_path):
    keys = [key for key in pretrained.keys("qwen2") if "rollout.prompt" not in key]
    collector, _ = saved_run(tmp_path / "run", [*keys, f"rollout.prompt={trained}"])
    assert run("export", "--run-dir", tmp_path / "run", "--out", tmp_path / "out") == 0
    other = {"short": "full", "full": "short"}[trained]
    players = [("nano", RunFolder(tmp_path / "run")), (tmp_path / "out", None)]
    for model, folder in [*players, (pretrained.folder("qwen2"), players[0][1])]:
        for chosen in ([], [f"rollout.prompt={other}"]):
            config = resolve("frozenlake", "cpu", [*keys, f"model.name={model}", *chosen])[0]
            with open_player(config, folder, None) as player:
                is_familiar = (
                    player.collector.dialogue.system_prompt == collector.dialogue.system_prompt
                )
                assert is_familiar == (not chosen)
                assert ("rollout.prompt" in (player.warning or "")) == bool(chosen)

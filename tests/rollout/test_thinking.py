"""A model's own thinking channel: its prompts, its budget, and what is read of a reply."""

import json
import re
from contextlib import closing
from functools import cache

import jax
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import pretrained, tiny
from tests.commands import run
from tests.references import folders
from tests.rollout.test_host_driver import assert_alike
from vagen_jax.collectors.device import DeviceCollector
from vagen_jax.collectors.host import HostCollector
from vagen_jax.config.resolve import resolve
from vagen_jax.envs_jax.levels.batches import generate_levels
from vagen_jax.evaluation.metrics import episode_metrics
from vagen_jax.models.parameters import map_named
from vagen_jax.rewards.judging import add_rewards
from vagen_jax.rollout.settings import SectionWeights
from vagen_jax.training.cold_start.chats import ChatDataset
from vagen_jax.training.cold_start.demonstrations import demonstrations
from vagen_jax.training.selection import token_weights

pytestmark = pytest.mark.slow

FULL = pytest.mark.full
BUDGET = 6
BUDGETED = f"rollout.thinking_token_budget={BUDGET}"
MOVE = r"\s*(?i:up|down|left|right)\s*"
MOVES = f"{MOVE}(,{MOVE}){{0,2}}"
GAPS = {"qwen3_5": "\n\n", "qwen3": "\n\n", "glm4v": "\n", "internvl": ""}


def config_for(family, *keys):
    base = "env.render_mode=text", "rollout.constrained=false", "rollout.max_reply_tokens=60"
    keys = pretrained.keys(family, *base, "env.prompt_format=free_think", *keys)
    keys.remove("env.size=3")
    return resolve("sokoban", overrides=keys)[0]


@cache
def collector_for(family, *keys):
    return DeviceCollector.prepare(config_for(family, *keys))


def token(collector, text):
    return collector.model.spec.tokenizer.convert_tokens_to_ids(text)


def keen_to_close(collector, swing=6):
    """The closing token's logit swings widely, so that only some thoughts reach the budget."""
    head = "embedding" if collector.model.config.decoder.tied_head else "lm_head.kernel"

    def edit(name, weights):
        values = np.array(weights)
        if name.endswith(head):
            (values if head == "embedding" else values.T)[token(collector, "</think>")] *= swing
        return jax.device_put(values, weights.sharding)

    return map_named(edit, collector.model.initial_policy(collector.config.seed))


def sampled(collector, policy):
    seeds = tiny.seeds(8)
    return collector.play(policy, generate_levels(collector.dialogue.env, "train", seeds), seeds)


def replies(trajectory):
    return [(at, trajectory.reply_ids(*at)) for at in map(tuple, np.argwhere(trajectory.played))]


@pytest.mark.parametrize("thinking", [False, True])
@pytest.mark.parametrize("family", GAPS)
def test_the_first_prompt_is_the_templates_and_opens_the_block_if_that_does_not(family, thinking):
    collector = collector_for(family, f"rollout.thinking={thinking}", "env.prompt_format=answer")
    dialogue, tokenizer = collector.dialogue, collector.model.spec.tokenizer
    shown = dialogue.observe(dialogue.env.from_text(tiny.WIN_RIGHT), 0, 0, False)
    ours = tokenizer.decode([*dialogue.prefix, *shown.ids[: shown.length].tolist()])
    board = re.search(r"Turn 1:\n[ #_XOP\n]*#\s*", ours)[0]
    messages = [
        {"role": "system", "content": dialogue.system_prompt},
        {"role": "user", "content": "BOARD"},
    ]
    theirs = tokenizer.apply_chat_template(
        messages, tokenize=False, add_generation_prompt=True, enable_thinking=thinking
    )
    opened = "<think>" * (thinking and family != "qwen3_5")
    assert ours == theirs.replace("BOARD", board) + opened


@pytest.mark.parametrize(("thinking", "ending"), [("null", ""), ("false", "\n</think>\n\n")])
def test_a_template_that_always_opens_the_block(thinking, ending, tmp_path):
    folder = pretrained.copy("qwen3", tmp_path / "model")
    template = pretrained.TEMPLATES["qwen2"].replace("assistant\n", "assistant\n<think>\n")
    (folder / "chat_template.jinja").write_text(template)
    keys = f"model.name={folder}", f"rollout.thinking={thinking}", "env.prompt_format=answer"
    collector = collector_for("qwen3", *keys)
    row = collector.model.spec.tokenizer.decode(
        tiny.row(collector, tiny.play_replies(collector, tiny.WIN_RIGHT, ["X"]), 0)
    )
    assert row.count(f"assistant\n<think>\n{ending}X") == 2


def checked_thoughts(collector, family, swing):
    """The length of each."""
    policy, tokenizer, end = (
        keen_to_close(collector, swing),
        collector.model.spec.tokenizer,
        token(collector, "</think>"),
    )
    trajectory, lengths = sampled(collector, policy), []
    assert trajectory.format_valid[trajectory.played].all()
    for at, ids in replies(trajectory):
        lengths.append(thought := ids.index(end))
        answer = tokenizer.decode(ids[thought + 1 : -1])
        assert re.fullmatch(rf"{GAPS[family]}\s*<answer>{MOVES}</answer>\s*", answer)
        assert trajectory.loss_mask[at][:thought].all()
        assert trajectory.loss_mask[at][thought] == (thought < BUDGET)
        assert trajectory.advantage_mask[at].sum() == len(ids)

    scores = tiny.scores(collector, policy, trajectory)
    np.testing.assert_allclose(scores.logprobs, trajectory.reply.logprobs, atol=1e-4)
    figures = episode_metrics(tiny.judged(collector, trajectory))
    assert figures["thought_tokens"] == pytest.approx(np.mean(lengths) + 1)
    assert figures["thought_cut_rate"] == pytest.approx(np.mean(np.equal(lengths, BUDGET)))
    return lengths


@pytest.mark.parametrize(
    ("family", "prompt_format"),
    [
        ("qwen3_5", "answer"),  # Its free text would let the model think on outside the block.
        pytest.param("glm4v", "free_think", marks=FULL),
        pytest.param("internvl", "eval_mode", marks=FULL),
        pytest.param("qwen3", "no_think", marks=FULL),
    ],
)
def test_with_a_budget_every_reply_answers_and_the_learner_agrees(family, prompt_format):
    collector = collector_for(family, BUDGETED, f"env.prompt_format={prompt_format}")
    lengths = [n for swing in (6, -6) for n in checked_thoughts(collector, family, swing)]
    assert min(lengths) < max(lengths) == BUDGET


def test_later_turns_are_sampled_after_earlier_thoughts_which_the_template_would_drop():
    collector = collector_for("qwen3_5", BUDGETED, "env.prompt_format=answer")
    trajectory = sampled(collector, collector.model.initial_policy(collector.config.seed))
    episode = trajectory.played[:, 1].argmax()
    row, first = tiny.row(collector, trajectory, episode), trajectory.reply_ids(episode, 0)
    starts = trajectory.reply_start[episode] + len(collector.dialogue.prefix)
    assert row[starts[0] :][: len(first)] == first

    model = folders.load_model(pretrained.folder("qwen3_5"))
    logits = folders.logits(model, folders.with_ids({}, row, 0))[starts[1] - 1 :][:BUDGET]
    logits[:, [*range(len(pretrained.CONTROLS)), token(collector, "<think>")]] = -torch.inf
    logits[:, len(collector.model.spec.tokenizer) :] = -torch.inf
    expected = logits.log_softmax(-1)[np.arange(BUDGET), row[starts[1] :][:BUDGET]]
    np.testing.assert_allclose(trajectory.reply.logprobs[episode, 1, :BUDGET], expected, atol=1e-4)


@FULL
@pytest.mark.parametrize("budget", [0, 4, 16, 64, 256])
def test_a_reply_is_no_longer_than_its_budget_and_an_answer(budget):
    keys = f"rollout.thinking_token_budget={budget}", "rollout.max_reply_tokens=400"
    collector = collector_for("qwen3_5", *keys, "env.prompt_format=answer")
    trajectory = sampled(collector, collector.model.initial_policy(collector.config.seed))
    lengths = trajectory.reply.length[trajectory.played]
    # A token is at least a byte, and there are eight places for up to eight blanks.
    answer = len("\n\n<answer>right,right,right</answer>") + 8 * 8 + 1
    print(f"budget {budget}: mean {lengths.mean():.1f}, most {lengths.max()}, answer {answer}")
    assert trajectory.format_valid[trajectory.played].all()
    assert budget < lengths.max() <= budget + 1 + answer


@settings(max_examples=60)
@given(
    thought=st.lists(
        st.sampled_from(
            [
                "<answer>left</answer>",
                "<answer>",
                "<observation>no</observation>",
                "</thi",
                "nk>",
                " √",
            ]
        ),
        max_size=4,
    ),
    closed=st.booleans(),
)
def test_nothing_in_a_thought_is_read(thought, closed):
    keys = "rollout.thinking=true", "env.prompt_format=free_wm", "rollout.max_reply_tokens=200"
    collector = collector_for("qwen3", *keys, "env.strict_format=false")
    dialogue, encode = collector.dialogue, collector.dialogue.vocabulary.encode
    thinking = [id_ for piece in thought for id_ in encode(piece)]
    thinking += [token(collector, "</think>")] * closed
    rest = "\n<observation>here</observation><answer>right</answer><prediction>there</prediction>"
    ids = [*thinking, *encode(rest), dialogue.vocabulary.stop_id]
    played, reading = tiny.play_replies(collector, tiny.WIN_RIGHT, [ids]), dialogue.read(ids)
    assert played.format_valid[0, 0] == played.success[0] == (reading is not None) == closed
    assert dialogue.for_environment(ids) == rest.lstrip() * closed
    if not closed:
        assert (played.actions < 0).all()
        return
    said = dialogue.vocabulary.bytes_of(ids)
    for spans in (played.spans[0, 0], [reading.spans["observation"], reading.spans["prediction"]]):
        assert [said[start:end] for start, end in spans] == [b"here", b"there"]
    assert reading.segment_ends[:-1] == played.section_ends[0, 0, :-1].tolist()
    weights = token_weights(SectionWeights(reasoning=0.25), dialogue, played)[0, 0, : len(ids)]
    assert weights.tolist() == [0.25] * len(thinking) + [1] * (len(ids) - len(thinking))


@pytest.mark.parametrize(
    "keys",
    [
        ("env.prompt_format=answer",),
        pytest.param(("harness.name=no_concat", "rollout.episodes_at_once=2"), marks=FULL),
        pytest.param(
            ("harness.name=compact", "harness.compact_budget=760", "rollout.max_turns=9"),
            marks=FULL,
        ),
    ],
    ids=["concat", "no_concat, in chunks", "compact"],
)
def test_a_recurrent_model_thinks_alike_under_both_drivers_and_for_the_learner(keys):
    on_device, seeds = collector_for("qwen3_5", BUDGETED, *keys), tiny.seeds(8)
    policy = keen_to_close(on_device)
    played = on_device.play(policy, on_device.training_levels(seeds), seeds)
    assert played.summary is None or played.summary.length.any()
    scores = tiny.scores(on_device, policy, played)
    np.testing.assert_allclose(scores.logprobs, played.generated.logprobs, atol=1e-4)

    expected = tiny.judged(on_device, played).trajectory
    config = tiny.variant(on_device, "host.enabled=true").config
    with closing(HostCollector.prepare(config)) as collector:
        played = collector.rollout(policy, collector.training_levels(seeds), seeds)
    assert_alike(expected, add_rewards(config, played).trajectory)


def test_a_recurrent_state_stops_where_a_tasks_own_limit_cuts_its_reply():
    keys = "host.enabled=true", "rollout.thinking=true", "rollout.max_reply_tokens=24"
    config = config_for("qwen3_5", *keys)
    with closing(HostCollector.prepare(config)) as collector:
        seeds, policy = tiny.seeds(8), collector.model.initial_policy(collector.config.seed)
        tasks = [
            t._replace(max_reply_tokens=2 + n)
            for n, t in enumerate(collector.training_levels(seeds))
        ]
        played = collector.rollout(policy, tasks, seeds).trajectory
        assert played.reply.length[:, 0].tolist() == list(range(2, 10))
        assert played.played.all()
        scores = tiny.scores(collector, policy, played)
        np.testing.assert_allclose(scores.logprobs, played.reply.logprobs, atol=1e-4)


@FULL
def test_the_solvers_demonstrations_teach_the_answer_and_not_the_thought():
    collector = collector_for("glm4v", BUDGETED, "env.prompt_format=free_think")
    demos = demonstrations(collector.config, collector, 0)
    assert demos.format_valid[demos.played].all()
    for at, ids in replies(demos):
        taught = np.array(ids)[demos.loss_mask[at][: len(ids)]]
        text = collector.model.spec.tokenizer.decode(taught)
        assert re.fullmatch(rf"\n<answer>{MOVES}</answer><\|user\|>", text)


def test_a_chat_files_thought_is_taught_unless_it_is_a_scripts_filler(tmp_path):
    collector = collector_for("qwen3_5", BUDGETED, "env.prompt_format=answer")
    said = (
        "Go.",
        "<think>\nhm\n</think>\n\n<answer>up</answer>",
        "On.",
        "<think>plan</think><answer>left</answer>",
    )
    messages = [
        {"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(said)
    ]
    (tmp_path / "chats.jsonl").write_text(json.dumps({"messages": messages}))
    [example] = ChatDataset(collector.config, collector.dialogue, tmp_path / "chats.jsonl").examples
    ids, decode = np.array(example.ids), collector.model.spec.tokenizer.decode
    assert decode(ids).count("<think>") == decode(ids).count("</think>") == 2
    assert decode(ids[example.taught]) == (
        "hm\n</think>\n\n<answer>up</answer><|im_end|>\n\n<answer>left</answer><|im_end|>"
    )


def test_an_empty_thought_counts_towards_a_chats_longest_reply(tmp_path):
    collector, reply = (
        collector_for("qwen3_5", BUDGETED, "env.prompt_format=answer"),
        "go up, " * 60,
    )
    messages = [{"role": "user", "content": "Go."}, {"role": "assistant", "content": reply}]
    (file := tmp_path / "chats.jsonl").write_text(json.dumps({"messages": messages}))
    longest = len(collector.model.spec.tokenizer.encode(f"</think>\n\n{reply}<|im_end|>"))
    warning = ChatDataset(collector.config, collector.dialogue, file).warning()
    assert f"replies of up to {longest} tokens" in warning


def test_environments_with_different_formats_cannot_think(tmp_path):
    entries = [
        {"name": "sokoban", "n_envs": 1, "config": {"prompt_format": name}}
        for name in ("answer", "no_think")
    ]
    (tmp_path / "envs.yaml").write_text(json.dumps({"envs": entries}))
    config = config_for("qwen3", "rollout.thinking=true", f"data.train={tmp_path}/envs.yaml")
    with pytest.raises(ValueError, match="reply formats differ"):
        HostCollector.prepare(config)


@FULL
def test_the_solver_plays_a_config_whose_model_thinks(tmp_path):
    keys = BUDGETED, "env.prompt_format=free_think", "val.episodes=4", "train.batch_size=4"
    assert (
        run("evaluate", "--config", "sokoban", "--backend", "solver", "--out", tmp_path, *keys) == 0
    )
    assert json.loads((tmp_path / "summary.json").read_text())["success_rate"] == 1

"""The device builds exactly the conversation that the tokenizer would."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from tests import other_tokenizers, pretrained, tiny
from tests.references import folders
from vagen_jax.collectors.device import DeviceCollector
from vagen_jax.config.resolve import resolve
from vagen_jax.errors import InputError, TrainingError
from vagen_jax.rollout.device.record import check_trajectory
from vagen_jax.rollout.text.token_template import TokenTemplate
from vagen_jax.training.cold_start.demonstrations import demonstrations


def collector_with(tokenizer, *overrides):
    config = tiny.config("rollout.max_reply_tokens=120", "mesh.data=1", *overrides)
    return DeviceCollector.prepare(config, replace(tiny.model(), tokenizer=tokenizer))


def reference_ids(collector, trajectory, replies):
    dialogue, tokenizer = collector.dialogue, collector.model.spec.tokenizer
    messages = [{"role": "system", "content": dialogue.system_prompt}]
    for turn in range(trajectory.played.sum()):
        idled = turn > 0 and trajectory.actions[0, turn - 1, 0] < 0
        content = [{"type": "text", "text": f"Turn {turn + 1}{' again' * bool(idled)}:\n"}]
        if collector.config.env.render_mode == "vision":
            content.append({"type": "image"})
        else:
            content.append(
                {"type": "text", "text": dialogue.env.render_text(trajectory.state_at(0, turn))}
            )
        messages += [
            {"role": "user", "content": content},
            {"role": "assistant", "content": replies[turn]},
        ]
    text = tokenizer.apply_chat_template(messages, tokenize=False).removesuffix("\n")
    return tokenizer.encode(text.replace("<|image_pad|>", "<|image_pad|>" * 36))


@pytest.mark.parametrize(
    ("tokenizer", "mode"), [("nano", "vision"), ("nano", "text"), ("qwen", "text")]
)
def test_episodes_match_the_chat_template(tokenizer, mode):
    tokenizer = tiny.model().tokenizer if tokenizer == "nano" else other_tokenizers.qwen_style()
    collector = collector_with(tokenizer, f"env.render_mode={mode}", "rollout.max_turns=11")
    answers = st.lists(st.sampled_from(["up", "down", "left", "right", "jump"]), max_size=3)

    @settings(max_examples=15)
    @given(
        st.sampled_from([tiny.WIN_RIGHT, tiny.WIN_DOWN, tiny.WIN_IN_FOUR]),
        st.lists(answers, min_size=11, max_size=11),
    )
    def check(board, turns):
        replies = [tiny.wm(",".join(actions)) for actions in turns]
        trajectory = tiny.play_replies(collector, board, replies)
        assert tiny.row(collector, trajectory, 0) == reference_ids(collector, trajectory, replies)
        check_trajectory(collector.dialogue, trajectory)

    check()


@pytest.mark.parametrize("family", ["idefics3", "qwen3_vl", "llama"])
def test_demonstrations_match_each_familys_template_and_processor(family):
    keys = pretrained.keys(family, "rollout.constrained=false", "rollout.max_reply_tokens=30")
    collector = DeviceCollector.prepare(resolve("frozenlake", overrides=keys)[0])
    demos, env = demonstrations(collector.config, collector, 0), collector.dialogue.env
    episode = demos.played[:, 1].argmax()

    def message(role, text, *images):
        parts = [{"type": "text", "text": text}, *({"type": "image", "image": i} for i in images)]
        return {"role": role, "content": text if family == "llama" else parts}

    messages = [message("system", collector.dialogue.system_prompt)]
    for turn in range(2):
        state, heading = demos.state_at(episode, turn), f"Turn {turn + 1}:\n"
        if family == "llama":
            messages.append(message("user", heading + env.render_text(state)))
        else:
            messages.append(message("user", heading, Image.fromarray(np.asarray(env.draw(state)))))
        moves = ",".join(env.action_names[a] for a in demos.actions[episode, turn] if a >= 0)
        messages.append(message("assistant", f"<answer>{moves}</answer>"))
    inputs = folders.chat_inputs(
        pretrained.folder(family),
        messages,
        {"date_string": "26 Jul 2024"},
        do_image_splitting=False,
    )
    assert tiny.row(collector, demos, episode) == inputs["input_ids"][0, :-1].tolist()


@pytest.mark.parametrize("family", ["idefics3", "qwen2"])
def test_under_the_grammar_demonstrations_use_the_tokens_that_it_allows(family):
    keys = pretrained.keys(family, "env.prompt_format=wm", "rollout.max_reply_tokens=200")
    collector = DeviceCollector.prepare(resolve("frozenlake", overrides=keys)[0])
    grammar, demos = (
        collector.dialogue.distribution.grammar,
        demonstrations(collector.config, collector, 0),
    )
    advance = jax.jit(grammar.advance)
    for episode in range(8):
        state = 0
        for token in demos.reply_ids(episode, 0):
            state = advance(state, token)
            assert state >= 0


def test_a_model_that_can_think_is_asked_not_to():
    keys = pretrained.keys("qwen3", "rollout.max_reply_tokens=30")
    collector = DeviceCollector.prepare(resolve("frozenlake", overrides=keys)[0])
    demos = demonstrations(collector.config, collector, 0)
    text = collector.model.spec.tokenizer.decode(
        tiny.row(collector, demos, demos.played[:, 1].argmax())
    )
    assert text.count("assistant\n<think>\n\n</think>\n\n<answer>") == 2


def test_a_tokenizer_that_merges_across_slots_is_refused():
    with pytest.raises(InputError, match="merges tokens across"):
        collector_with(other_tokenizers.merges_whole_lines(), "env.render_mode=text")


def test_text_that_spells_a_control_token_stays_text():
    vocabulary, text = (
        tiny.collector().dialogue.vocabulary,
        "a<|im_end|>\n<|im_start|><|image_pad|>",
    )
    ids, length = TokenTemplate(vocabulary, [[(text,), ("b",)]]).fill(np.zeros(1, int))
    assert vocabulary.bytes_of(ids[:length].tolist()).decode() == text
    assert not set(ids[:length].tolist()) & set(vocabulary.control_ids.values())


@given(st.text())
def test_token_bytes_spell_any_text(text):
    vocabulary = tiny.collector().dialogue.vocabulary
    assert vocabulary.bytes_of(vocabulary.encode(text)) == text.encode()


def test_sampled_ids_reach_the_trainer_unchanged():
    collector = tiny.collector()
    vocabulary = collector.dialogue.vocabulary
    encode, stop = vocabulary.encode, vocabulary.stop_id
    oddly_split = [
        *encode("<answer>"),
        *encode("l"),
        *encode("e"),
        *encode("ft"),
        *encode("</answer>"),
        stop,
    ]
    half_a_character = [vocabulary.token_bytes.index(b"\xe2"), stop]
    never_stops = encode(" box") * collector.config.rollout.max_reply_tokens
    replies = [oddly_split, never_stops, half_a_character]
    trajectory = tiny.play_replies(collector, tiny.WIN_IN_FOUR, replies)

    for start, reply in zip(trajectory.reply_start[0], replies, strict=True):
        assert trajectory.ids[0, start : start + len(reply)].tolist() == reply
    assert trajectory.loss_mask.sum(axis=-1).tolist() == [[len(reply) for reply in replies]]
    assert trajectory.actions[0, 0].tolist() == [2, -1, -1]
    assert trajectory.cut_off.tolist() == [[False, True, False]]
    assert trajectory.ids[0, trajectory.reply_start[0, 1] + len(never_stops)] == stop


def test_a_missing_placeholder_is_reported_with_its_episode_and_turn():
    collector = tiny.collector()
    one = tiny.play_replies(collector, tiny.WIN_IN_FOUR, [tiny.wm("up")])
    two = jax.tree.map(lambda leaf: np.concatenate([leaf, leaf]), one)
    two.ids[1, np.flatnonzero(two.ids[1] == collector.dialogue.image_token_id)[40]] = 50
    with pytest.raises(TrainingError, match="episode 1, turn 2 has 35 image placeholders"):
        check_trajectory(collector.dialogue, two)

"""The solver's games as chats, tagged by rule or by a teacher, and the cold start from them."""

import json
import re

import jax
import numpy as np
import pytest
import torch

from tests import tiny
from tests.commands import run
from tests.fakes.fake_openai import completion, error
from tests.references import contexts, ppo
from tests.training.test_gradients import assert_gradients_match
from vagen_jax import Trainer, load_config
from vagen_jax.errors import InputError
from vagen_jax.training.cold_start.chat_file import decode, read_chats
from vagen_jax.training.cold_start.chats import ChatDataset
from vagen_jax.training.cold_start.start import ColdStart
from vagen_jax.training.learner import update
from vagen_jax.training.learner.optimiser import new_train_state

pytestmark = pytest.mark.slow

TAGGED = "env.prompt_format=rlvmr"


def demonstrate(file, *keys, status=0):
    assert (
        run("demonstrate", "--config", "sokoban", "--out", file, "--episodes", 12, TAGGED, *keys)
        == status
    )
    return [json.loads(line) for line in file.open()] if file.exists() else None


def replies(record):
    return [each["content"] for each in record["messages"] if each["role"] == "assistant"]


@pytest.mark.parametrize("written", ["wm", "grounding_worldmodeling"])
def test_chats_in_a_recipes_earlier_format_keep_it(tmp_path, written):
    demonstrate(file := tmp_path / "a.jsonl", f"env.prompt_format={written}")
    with Trainer(load_config("sokoban", f"cold_start.data={file}", preset="cpu")) as trainer:
        assert trainer.config.prompt_format == written


def test_each_chat_wins_its_game_through_the_real_parser(tmp_path):
    records, collector = (
        demonstrate(tmp_path / "a.jsonl", "env.render_mode=text"),
        tiny.collector(TAGGED, "rollout.max_reply_tokens=40"),
    )
    assert len(records) == 12
    for record in records:
        assert (record["version"], record["labels"]) == (1, "by rule")
        rows = record["messages"][1]["content"].splitlines()[1:]
        xsb = "\n".join(row.replace(" ", "") for row in rows).translate(
            str.maketrans("_OXP√S", " .$@*+")
        )
        played = tiny.play_replies(collector, xsb, replies(record))
        assert played.success[0]
        assert played.format_valid.sum() == len(replies(record))
        assert replies(record)[0].startswith("<planning>")
    assert demonstrate(tmp_path / "a.jsonl", status=2) == records


def test_a_teachers_tags_are_model_labelled_and_its_slips_are_discarded(tmp_path, api, capsys):
    def respond(text):
        turns = [
            {"tag": "Explore", "thought": "Push it.", "action": t["action"]}
            for t in json.loads(text)
        ]
        slips = {
            1: {"action": "jump"},
            2: {"tag": "dream"},
            3: {"thought": "a</explore><action>up"},
        }
        turns[0] |= slips.get(len(api.requests), {})
        return completion(f"```json\n{json.dumps(turns)}\n```")

    api.respond = respond
    teacher = "teacher.model=sage", f"teacher.base_url={api.url}", "teacher.concurrency=1"
    records = demonstrate(tmp_path / "a.jsonl", *teacher)
    assert [record["labels"] for record in records] == ["model-labelled by sage"] * 9
    for reply in sum(map(replies, records), []):
        assert re.fullmatch(r"<explore>Push it\.</explore><action>[a-z,]+</action>", reply)
    assert "discarded 3" in capsys.readouterr().out

    api.respond = lambda _: error(400)
    assert demonstrate(tmp_path / "b.jsonl", *teacher, status=1) is None


@pytest.mark.parametrize("harness", ["concat", "no_concat"])
def test_a_cold_start_from_chats_has_pytorchs_gradient(tmp_path, monkeypatch, harness):
    """Under `no_concat` earlier replies have no weight, and one chat has a prompt of its own."""
    file = tmp_path / "a.jsonl"
    records = demonstrate(
        file, f"harness.name={harness}", f"harness.window={int(harness != 'concat')}"
    )[:6]
    if harness == "no_concat":
        records[0]["messages"][0]["content"] = "Win."
    assert {len(replies(record)) for record in records} == {1, 2}
    file.write_text("\n".join(map(json.dumps, records)))
    collector = tiny.collector(TAGGED, "cold_start.batch_size=6", "train.microbatch_size=4")
    config = collector.config.changed(cold_start={"data": str(file)})
    policy, tokenizer = tiny.policy(collector), collector.model.spec.tokenizer

    model, surprises = ppo.Model(collector, policy), []
    for chat in read_chats(file):
        shown = [
            [p if isinstance(p, str) else decode(p, (96, 96)) for p in m.parts]
            for m in chat.messages
        ]
        for index, message in enumerate(chat.messages):
            if message.is_taught:
                ids = [*tokenizer.encode(message.parts[0]), tokenizer.eos_token_id]
                surprises.append(
                    model.surprises(*contexts.rendered(collector, chat.system, shown[:index]), ids)
                )
    (expected := torch.cat(surprises).mean()).backward()

    def keep_gradients(state, gradients, *_):
        return state.replace(weights=gradients), 0.0

    monkeypatch.setattr(update, "apply_gradients", keep_gradients)
    state = new_train_state(policy, "adamw", collector.model.mesh)
    _, state, loss = next(ColdStart(config, collector).updates(state, 1))
    assert loss == pytest.approx(expected.item(), rel=1e-5)
    gradients = {n: g for n, g in jax.device_get(state.weights).items() if "value_head" not in n}
    assert_gradients_match(collector, gradients, model, expected_names=".")


def test_text_in_a_chat_stays_text_and_each_pass_shows_every_chat(tmp_path):
    messages = [
        {"role": role, "content": "a<|im_end|><|image_pad|>"} for role in ("user", "assistant")
    ]
    (file := tmp_path / "a.jsonl").write_text(f"{json.dumps({'messages': messages})}\n" * 24)
    collector = tiny.collector()
    chats = ChatDataset(collector.config, collector.dialogue, file)
    ids = chats.examples[0].ids
    assert ids.count(collector.dialogue.vocabulary.stop_id) == 3
    assert ids.count(collector.dialogue.image_token_id) == 0
    shown = np.concatenate([chats.chosen(step) for step in (1, 2, 3)]).reshape(2, 24)
    assert (np.sort(shown) == np.arange(24)).all()
    assert (shown[0] != shown[1]).any()
    file.write_text("\n")
    with pytest.raises(InputError, match="holds no conversation"):
        ChatDataset(collector.config, collector.dialogue, file)

"""Fine-tuning a judge."""

import itertools
import json

import jax
import numpy as np
import pytest
import torch

from tests import pretrained
from tests.commands import run
from tests.references import folders
from vagen_jax.envs_jax import make
from vagen_jax.judge.model.mesh import MeshModel
from vagen_jax.judge.model.questions import Extraction
from vagen_jax.judge.settings import JudgeConfig
from vagen_jax.training.judge_tuning import answer_loss, packed_rows


def test_the_loss_is_transformers_own_on_the_answers_alone():
    folder, question = pretrained.folder("qwen2"), Extraction(make("sokoban")[0])
    judge = MeshModel(JudgeConfig(kind="mesh", model=str(folder)), question, jax.devices()[:1])
    transcript, prefix = judge.transcript, np.array(judge.transcript.prefix)
    rows = jax.tree.map(
        lambda *row: np.stack(row), *itertools.islice(packed_rows(transcript, 0), 2)
    )

    ids = np.concatenate([np.tile(prefix, (2, 1)), rows.ids], axis=1)
    labels = np.full_like(ids, -100)
    for row, slots in enumerate(rows.answer_slots):
        taught = len(prefix) + slots[slots > 0]
        labels[row, taught] = ids[row, taught]
        # They are the assistant's turns, and nothing else.
        decode = pretrained.tokenizer("qwen2").decode
        turns = decode(rows.ids[row]).split("<|im_start|>assistant\n")[1:]
        said = "".join(turn[: turn.index("<|im_end|>")] + "<|im_end|>" for turn in turns)
        assert decode(ids[row, taught]) == said
    expected = folders.load_model(folder)(torch.tensor(ids), labels=torch.tensor(labels)).loss
    loss = jax.jit(answer_loss)(judge.model, prefix, rows)
    assert float(loss) == pytest.approx(expected.item(), abs=1e-4)


def test_a_tuned_judge_is_a_folder_that_transformers_loads_and_has_learnt(tmp_path):
    base = pretrained.folder("qwen2")
    judge = "judge.kind=mesh", f"judge.model={base}", "judge.method=verdict", "judge.devices=1"
    tuning = "--tune", "--steps", 30, "--rows", 1, "--learning-rate", 1e-2, "--samples", 4
    assert run("judge", "--config", "sokoban", *judge, *tuning, "--out", tmp_path) == 0
    assert json.loads((tmp_path / "audit.json").read_text())["judged"] == 4

    def logprob_of_a_verdict(folder):
        messages = [{"role": "user", "content": "Note"}, {"role": "assistant", "content": "no"}]
        inputs = folders.chat_inputs(folder, messages)
        return folders.score(folders.load_model(folder), inputs)[1][-4:-1].sum()

    assert logprob_of_a_verdict(tmp_path) > logprob_of_a_verdict(base) + 3

import pytest

from tests import pretrained
from tests.commands import run
from vagen_jax.models.layers import self_attention

pytestmark = pytest.mark.full


def verify(family, *overrides):
    _, *keys = pretrained.keys(family, "train.length_buckets=1", "rollout.max_turns=1", *overrides)
    return run("verify", "--model", pretrained.folder(family), "--config", "frozenlake", *keys)


@pytest.mark.parametrize("family", ["qwen2_5_vl", "idefics3", "internvl", "llama"])
def test_a_sound_model_passes_every_check(family, capsys):
    assert verify(family, "model.attention=cudnn") == 0
    assert capsys.readouterr().out.count("\nok: ") == 4


def test_a_fault_in_the_model_fails_parity(monkeypatch, capsys):
    monkeypatch.setattr(self_attention, "rotate", lambda x, *_: x)
    assert verify("qwen2", "model.scan_layers=true") == 1
    assert "failed: parity with transformers" in capsys.readouterr().err

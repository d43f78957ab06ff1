import jax
import pytest

from tests import pretrained
from tests.commands import run
from tests.toys import GALLERY
from vagen_jax.models.layers import self_attention

pytestmark = pytest.mark.full


def verify(family, *overrides):
    _, *keys = pretrained.keys(family, "train.length_buckets=1", "rollout.max_turns=1", *overrides)
    return run("verify", "--model", pretrained.folder(family), "--config", "frozenlake", *keys)


@pytest.mark.parametrize(
    "family", ["qwen2_5_vl", "idefics3", "internvl", "llama", "gemma3", "qwen3_vl_moe"]
)
def test_a_sound_model_passes_every_check(family, capsys):
    assert verify(family, "model.attention=cudnn") == 0
    assert capsys.readouterr().out.count("\nok: ") == 4


def test_a_fault_in_the_model_fails_parity(monkeypatch, capsys):
    monkeypatch.setattr(self_attention, "rotate", lambda x, *_: x)
    assert verify("qwen2", "model.scan_layers=true") == 1
    assert "failed: parity with transformers" in capsys.readouterr().err


def test_the_host_driver_is_verified_with_pictures_of_several_shapes(tmp_path, monkeypatch, capsys):
    (file := tmp_path / "gallery.yaml").write_text(
        f"env: {{name: '{GALLERY}', config: {{images: 2}}}}"
    )
    keys = "mesh.data=1", "cold_start.steps=0", "train.length_buckets=1", "rollout.max_turns=2"
    command = "verify", "--model", pretrained.folder("qwen2_5_vl"), "--config", file, *keys
    command += ("rollout.constrained=false",)
    assert run(*command) == 0
    assert capsys.readouterr().out.count("\nok: ") >= 3
    monkeypatch.setattr(self_attention, "rotate", lambda x, *_: x)
    jax.clear_caches()
    assert run(*command) == 1

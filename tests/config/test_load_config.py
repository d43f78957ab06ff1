"""`load_config`, which is how Python code gets a config."""

import doctest
from pathlib import Path

import pytest
from huggingface_hub import utils as hub_utils

from vagen_jax.config import resolve as resolve_module
from vagen_jax.config import schema
from vagen_jax.config.resolve import load_config, resolve
from vagen_jax.config.yaml_files import write_yaml
from vagen_jax.errors import InputError
from vagen_jax.inputs import settings


@pytest.mark.parametrize("module", [resolve_module, schema, settings])
def test_the_docstrings_examples_hold(module):
    failed, tried = doctest.testmod(module)
    assert tried
    assert not failed


@pytest.mark.parametrize("preset", ["auto", "gpu"])
def test_it_gives_the_commands_config_and_prints_nothing(preset, capfd):
    config = load_config("sokoban", "train.steps=7", "model.lora_rank=4", preset=preset)
    assert capfd.readouterr() == ("", "")
    assert config == resolve("sokoban", preset, ["train.steps=7", "model.lora_rank=4"])[0]


def test_a_download_draws_no_progress_bar_and_later_ones_still_do(monkeypatch, tmp_path):
    before, were_disabled = hub_utils.are_progress_bars_disabled(), []

    def download(*_, **__):
        were_disabled.append(hub_utils.are_progress_bars_disabled())
        return tmp_path

    monkeypatch.setattr("vagen_jax.models.loading.hub.snapshot_download", download)
    load_config("sokoban", "model.name=some/model")
    assert were_disabled == [True]
    assert hub_utils.are_progress_bars_disabled() == before


def test_a_file_is_named_by_text_or_by_a_path(tmp_path, monkeypatch):
    config, file = load_config("frozenlake", "seed=3"), tmp_path / "config.yaml"
    file.write_text(write_yaml(config.model_dump(mode="json")))
    monkeypatch.setenv("HOME", str(tmp_path))
    for source in (file, str(file), "~/config.yaml"):
        assert load_config(source) == config


@pytest.mark.parametrize(
    ("arguments", "preset", "message"),
    [
        ([{"token": "hunter2"}], "auto", "a YAML file's path, not dict; set keys after it"),
        ([None], "auto", "not NoneType"),
        ([b"sokoban"], "auto", "not bytes"),
        (["sokoban", ["seed=1"]], "auto", r"not list; .* unpack a list of them with \*"),
        (["sokoban", {"token": "hunter2"}], "auto", '"key=value" string, not dict'),
        (["sokoban", None], "auto", "not NoneType"),
        (["sokoban"], None, 'preset should be "auto"'),
        (["sokoban"], ["cpu"], 'preset should be "auto"'),
        (["sokoban"], "cup", "did you mean 'cpu'"),
        (["sokoban", "sed=1"], "auto", "did you mean 'seed'"),
        ([Path("sokoban")], "auto", "there is no config file sokoban"),
    ],
)
def test_a_wrong_argument_is_refused_with_advice(arguments, preset, message):
    with pytest.raises(InputError, match=message) as refusal:
        load_config(*arguments, preset=preset)
    assert "hunter2" not in str(refusal.value)

"""Uploads through the Hub's real client, to a server of our own."""

import pytest

from tests import pretrained
from tests.commands import contents, run
from tests.saved_runs import saved_run


@pytest.fixture
def push(tmp_path):
    saved_run(tmp_path / "run", pretrained.keys("qwen2"))
    command = "export", "--run-dir", tmp_path / "run", "--out", tmp_path / "out"
    return lambda *options: run(*command, "--push", "me/mine", *options)


def test_an_upload_is_private_and_replaces_only_our_own_weights(push, hub, tmp_path):
    hub.files = {"model-00001-of-00009.safetensors": b"old", "notes.txt": b"mine"}
    assert push() == 2
    assert (hub.commits, len(hub.files)) == ([], 2)
    hub.files["README.md"] = b"---\ntags:\n- vagen-jax\n---"
    assert push() == 0
    assert (hub.private, hub.commits) == (True, ["Step 3"])
    exported = {file.name: content for file, content in contents(tmp_path / "out").items()}
    assert hub.files == exported | {"notes.txt": b"mine"}


def test_a_public_repository_needs_saying_so(push, hub, tmp_path, capsys):
    hub.private = False
    assert push() == 2
    assert "exists and is public" in capsys.readouterr().err
    assert not hub.files
    assert not (tmp_path / "out").exists()
    assert push("--public") == 0
    assert "model.safetensors" in hub.files


def test_bad_credentials_stop_a_run_before_it_starts(hub, tmp_path, capsys):
    hub.refuses = "/repos/create"
    keys = pretrained.keys("qwen2", "hub.repo=me/mine", "env.desc=[SF,FG]")
    assert run("train", "--config", "frozenlake", "--run-dir", tmp_path / "run", *keys) == 2
    assert "hf auth login" in capsys.readouterr().err
    assert not (tmp_path / "run").exists()

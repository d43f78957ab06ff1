"""Published models, downloaded from the Hub, against transformers in float32."""

from pathlib import Path

import huggingface_hub
import pytest
import torch

from tests import conversations
from tests.references import folders
from vagen_jax import load_policy

pytestmark = pytest.mark.full


@pytest.mark.parametrize(
    ("name", "messages"),
    [
        ("HuggingFaceTB/SmolLM2-135M-Instruct", conversations.TEXT_ONLY),
        (
            "HuggingFaceTB/SmolVLM-256M-Instruct",
            conversations.with_images(conversations.pictures(2)),
        ),
    ],
    ids=["SmolLM2", "SmolVLM"],
)
def test_ids_and_log_probs(name, messages, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    ids, logprobs = load_policy(name).score(messages)

    folder = Path(huggingface_hub.hf_hub_download(name, "config.json")).parent
    inputs = folders.chat_inputs(folder, messages, do_image_splitting=False)
    expected_ids, expected = folders.score(folders.load_model(folder, dtype=torch.float32), inputs)
    assert ids.tolist() == expected_ids.tolist()
    gap = abs(logprobs - expected).max()
    print(f"{name}: {len(ids)} tokens, largest gap {gap:.1e}")
    assert gap < 2e-3

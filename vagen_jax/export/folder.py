"""Turns a checkpoint into a Hugging Face folder."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from vagen_jax.export.adapter import adapter_settings, write_adapter
from vagen_jax.export.card import model_card
from vagen_jax.export.generation import write_generation_config
from vagen_jax.export.staging import check_empty, staged
from vagen_jax.export.weights import SavedWeights, write_shards
from vagen_jax.models.loading.spec import ModelSpec
from vagen_jax.runs.checkpoints import CheckpointStore
from vagen_jax.runs.folder import RunFolder


def export(
    run: RunFolder,
    out: Path,
    step: int | None = None,
    adapter: bool = False,
    dtype: str | None = None,
    once_checked: Callable[[], None] = lambda: None,
) -> int:
    """Export the checkpoint of `step`, or the latest, and return its step.

    Without a `dtype` they are the sampler's weights, and load in the type that suits the model.
    `once_checked` is called when the request has proved sound, before anything is written.
    """
    check_empty(out)
    trained, step = run.read_config(), run.checkpoint_step(step)
    model, settings = run.require_model(), trained.model
    stored_as, loaded_as = dtype or "float32", dtype or _usual_dtype(model, settings.dtype)
    config = replace(settings.configure(model), frozen_dtype="float32")
    if adapter:
        adapter_settings(model, config)
    with CheckpointStore(run.checkpoints, alone=True) as store:
        weights = SavedWeights(store, step, config, model.weights)
        once_checked()
        with staged(out) as folder:
            write_description(model, folder, loaded_as)
            write_generation_config(model, trained.rollout.temperature, folder)
            if adapter:
                (folder / "config.json").unlink()  # It would pass for a whole model's folder.
                write_adapter(weights, model, folder, stored_as)
            else:
                write_shards(weights, folder, stored_as, (dtype or settings.dtype) == "bfloat16")
            card = model_card(run, model, step, adapter)
            (folder / "README.md").write_text(card, encoding="utf-8")
    return step


def write_description(model: ModelSpec, folder: Path, dtype: str) -> None:
    """Every file but the weights, for a model that is to be loaded in `dtype`."""
    # Versions of transformers differ in what they assume when a file does not say.
    stated = {"tie_word_embeddings": model.config.decoder.tied_head} | model.config_json
    replace(model, config_json=_with_dtype(stated, dtype)).save(folder)


def _usual_dtype(model: ModelSpec, trained_in: str) -> str:
    """SGLang runs a float32 model in float16, where one made for bfloat16 can overflow."""
    stated = (model.config_json.get(key) for key in ("dtype", "torch_dtype"))
    is_narrow = model.is_bfloat16 or "bfloat16" in (trained_in, *stated)
    return "bfloat16" if is_narrow else "float32"


def _with_dtype(section: dict[str, Any], dtype: str) -> dict[str, Any]:
    """transformers loads weights as the config says, so a stale dtype would round them."""
    nested = {
        key: _with_dtype(section[key], dtype)
        for key in ("text_config", "vision_config")
        if isinstance(section.get(key), dict)
    }
    kept = {key: value for key, value in section.items() if key != "_name_or_path"}
    return (
        kept | nested | {"dtype": dtype} | ({"torch_dtype": dtype} if "torch_dtype" in kept else {})
    )

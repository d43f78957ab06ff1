"""Turns a checkpoint, or a policy in memory, into a Hugging Face folder."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from vagen_jax.errors import unknown_name
from vagen_jax.export.adapter import adapter_settings, write_adapter
from vagen_jax.export.card import Trained, model_card
from vagen_jax.export.staging import check_empty, staged
from vagen_jax.export.weights import LiveWeights, SavedWeights, write_shards
from vagen_jax.models.loading.spec import ModelSpec, read_json, write_json
from vagen_jax.models.policy import Policy
from vagen_jax.rollout.text.vocabulary import Vocabulary
from vagen_jax.runs.checkpoints import CheckpointStore
from vagen_jax.runs.folder import RunFolder
from vagen_jax.runs.logs.episodes import read_successes

_DTYPES = ("float32", "bfloat16")


def export(
    run: RunFolder,
    out: Path,
    step: int | None = None,
    adapter: bool = False,
    dtype: str | None = None,
    once_checked: Callable[[], None] = lambda: None,
) -> int:
    """Exports the checkpoint of `step`, or the latest, to `out`, and returns its step.

    Without a `dtype` the weights are the sampler's, and load in the type that suits the model.
    `once_checked` is called when the request has proved sound, before anything is written.
    """
    check_empty(out)
    config, step, model = run.read_config(), run.checkpoint_step(step), run.require_model()
    prompt, won = run.read_about()["system_prompt"], read_successes(run.validation_file(step))
    shapes = replace(config.model.configure(model), frozen_dtype="float32")
    if adapter:
        adapter_settings(model, shapes)
    with CheckpointStore(run.checkpoints, alone=True) as store:
        weights = SavedWeights(store, step, shapes, model.weights)
        once_checked()
        _write(weights, Trained(config, model, prompt, step, won), out, adapter, dtype)
    return step


def export_policy(
    policy: Callable[[], Policy], trained: Trained, out: Path, adapter: bool, dtype: str | None
) -> None:
    """Exports a policy that is in memory. It is asked for once the request has proved sound."""
    if dtype not in (None, *_DTYPES):
        raise unknown_name("dtype", str(dtype), _DTYPES)
    check_empty(out)
    if adapter:
        adapter_settings(trained.model, trained.config.model.configure(trained.model))
    _write(LiveWeights(policy()), trained, out, adapter, dtype)


def _write(
    weights: SavedWeights | LiveWeights,
    trained: Trained,
    out: Path,
    adapter: bool,
    dtype: str | None,
) -> None:
    model, trained_in, stored_as = trained.model, trained.config.model.dtype, dtype or "float32"
    with staged(out) as folder:
        write_config_files(model, folder, dtype or _usual_dtype(model, trained_in))
        _write_generation_config(model, trained.config.rollout.temperature, folder)
        if adapter:
            (folder / "config.json").unlink()  # It would pass for a whole model's folder.
            write_adapter(weights, model, folder, stored_as)
        else:
            write_shards(weights, folder, stored_as, (dtype or trained_in) == "bfloat16")
        (folder / "README.md").write_text(model_card(trained, adapter), encoding="utf-8")


def write_config_files(model: ModelSpec, folder: Path, dtype: str) -> None:
    """Writes every file but the weights, for a model that is to be loaded in `dtype`."""
    # Versions of transformers differ in what they assume when a file does not say.
    stated = {"tie_word_embeddings": model.config.decoder.tied_head} | model.config_json
    replace(model, config_json=_with_dtype(stated, dtype)).save(folder)


def _write_generation_config(model: ModelSpec, temperature: float, folder: Path) -> None:
    """Writes a `generation_config.json` that makes a server sample as training did.

    It replaces the base model's file, whose penalty and cut-offs training never applied.
    """
    file, rows = folder / "generation_config.json", model.config.decoder.vocab_size
    base, vocabulary = read_json(file), Vocabulary(model.tokenizer, rows)
    other_stops = base.get("eos_token_id")
    if not isinstance(other_stops, list):
        other_stops = [] if other_stops is None else [other_stops]
    settings: dict[str, Any] = {
        "do_sample": True,
        "temperature": temperature,
        # Left out, transformers takes 50. It refuses -1 for "all", and SGLang refuses 0.
        "top_k": rows,
        "top_p": 1.0,
        "repetition_penalty": 1.0,
        "eos_token_id": list(dict.fromkeys([vocabulary.stop_id, *other_stops])),
        **{key: base[key] for key in ("bos_token_id", "pad_token_id") if key in base},
        "suppress_tokens": np.flatnonzero(vocabulary.banned).tolist(),
    }
    write_json(file, settings)


def _usual_dtype(model: ModelSpec, trained_in: str) -> str:
    """Returns the dtype that an export loads in by default.

    SGLang runs a float32 model in float16, where one made for bfloat16 can overflow.
    """
    stated = (model.config_json.get(key) for key in ("dtype", "torch_dtype"))
    is_narrow = model.is_bfloat16 or "bfloat16" in (trained_in, *stated)
    return "bfloat16" if is_narrow else "float32"


def _with_dtype(section: dict[str, Any], dtype: str) -> dict[str, Any]:
    """Sets the dtype throughout a config, since a stale one would make transformers round."""
    updated = {key: value for key, value in section.items() if key != "_name_or_path"}
    for key in ("text_config", "vision_config"):
        if isinstance(section.get(key), dict):
            updated[key] = _with_dtype(section[key], dtype)
    if "torch_dtype" in section:
        updated["torch_dtype"] = dtype
    return updated | {"dtype": dtype}

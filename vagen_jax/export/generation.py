"""An export's `generation_config.json`, which makes a server sample as training did."""

from pathlib import Path
from typing import Any

import numpy as np

from vagen_jax.models.loading.spec import ModelSpec, read_json, write_json
from vagen_jax.rollout.text.vocabulary import Vocabulary


def write_generation_config(model: ModelSpec, temperature: float, folder: Path) -> None:
    """Replaces the base model's file, whose penalty and cut-offs training never applied."""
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

"""LoRA weights as a PEFT adapter, with any trained part of the vision tower saved whole."""

import re
from pathlib import Path

from vagen_jax.errors import InputError
from vagen_jax.export.weights import LiveWeights, SavedWeights, as_tensor, write_tensors
from vagen_jax.models.config import LoraConfig, ModelConfig
from vagen_jax.models.loading.spec import ModelSpec, write_json
from vagen_jax.models.policy import abstract_policy, trained_weights
from vagen_jax.models.weight_table import weight_table

_PREFIX = "base_model.model."


def adapter_settings(model: ModelSpec, config: ModelConfig) -> LoraConfig:
    """Returns the run's LoRA config, or raises an `InputError` if it has no adapter to export."""
    if config.lora is None:
        raise InputError("there is no adapter to export: model.lora_rank is 0 in this run")
    if model.weights is None:
        raise InputError("nano has no base model for an adapter to apply to; export it merged")
    return config.lora


def write_adapter(
    weights: SavedWeights | LiveWeights, model: ModelSpec, folder: Path, dtype: str
) -> None:
    """Writes `adapter_model.safetensors` and `adapter_config.json` into `folder`."""
    lora, table = adapter_settings(model, weights.config), weight_table(weights.config)
    names = [n for n in trained_weights(abstract_policy(weights.config)) if "value_head" not in n]
    tensors, adapted, whole = {}, set(), set()
    for name, array in weights.read(names).items():
        if name in table:
            whole.add(table[name].in_module.rpartition(".")[0])
            tensors[_PREFIX + table[name].in_module] = as_tensor(array, table[name].axes, dtype)
            continue
        layer, _, side = name.rpartition(".lora_")
        module = table[f"{layer}.kernel"].in_module.removesuffix(".weight")
        adapted.add(module.rpartition(".")[2])
        tensors[f"{_PREFIX}{module}.lora_{side.upper()}.weight"] = as_tensor(array, (1, 0), dtype)

    write_tensors(tensors, folder / "adapter_model.safetensors")
    # Some modules hold both weights and other modules, and PEFT cannot wrap one within another.
    outermost = sorted(name for name in whole if not name.startswith(tuple(f"{m}." for m in whole)))
    # The servers want plain names, and some towers name their layers as the decoder does.
    towers = {
        ".".join(e.in_module.split(".")[:2]) for n, e in table.items() if n.startswith("visual.")
    }
    base, revision = model.origin or (None, None)
    settings = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM" if weights.config.vision is None else None,
        "base_model_name_or_path": base,
        "revision": revision,
        "r": lora.rank,
        "lora_alpha": lora.alpha,
        "lora_dropout": 0.0,
        "bias": "none",
        "target_modules": sorted(adapted),
        "exclude_modules": "|".join(rf"{re.escape(each)}\..*" for each in sorted(towers)) or None,
        "modules_to_save": outermost or None,
        "inference_mode": True,
    }
    write_json(folder / "adapter_config.json", settings)

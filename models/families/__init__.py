"""The supported families, by the `model_type` in `config.json`."""

from vagen_jax.errors import InputError
from vagen_jax.models.decoder_config import unsupported
from vagen_jax.models.families import (
    gemma3,
    glm4v,
    idefics3,
    internvl,
    qwen2_5_vl,
    qwen3_5,
    qwen3_moe,
    qwen3_vl,
    text_only,
)
from vagen_jax.models.family import Family

FAMILIES = {
    "qwen2_5_vl": qwen2_5_vl.FAMILY,
    "qwen3_vl": qwen3_vl.FAMILY,
    "qwen3_vl_moe": qwen3_moe.FAMILY,
    "qwen3_5": qwen3_5.FAMILY,
    "internvl": internvl.FAMILY,
    "glm4v": glm4v.FAMILY,
    "glm46v": glm4v.FAMILY,
    "gemma3": gemma3.FAMILY,
    "idefics3": idefics3.FAMILY,
    "smolvlm": idefics3.FAMILY,
    "qwen2": text_only.FAMILY,
    "qwen3": text_only.FAMILY,
    "qwen3_moe": qwen3_moe.TEXT_FAMILY,
    "gemma3_text": gemma3.TEXT_FAMILY,
    "llama": text_only.FAMILY,
}


def family_named(model_type: object) -> Family:
    """Returns the family of a `model_type`, or raises an `InputError` that lists the known ones."""
    if model_type == "internvl_chat":
        raise InputError(
            "it is in InternVL's own format; take the same model in transformers' format, whose "
            "name ends in -HF"
        )
    if not isinstance(model_type, str) or model_type not in FAMILIES:
        raise unsupported("the architecture", model_type, FAMILIES)
    return FAMILIES[model_type]

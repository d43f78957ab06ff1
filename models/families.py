"""The supported families, by the `model_type` in `config.json`."""

from vagen_jax.errors import InputError
from vagen_jax.models import idefics3, qwen2_5_vl, qwen3_vl, text_only
from vagen_jax.models.family import Family

FAMILIES = {
    "qwen2_5_vl": qwen2_5_vl.FAMILY,
    "qwen3_vl": qwen3_vl.FAMILY,
    "idefics3": idefics3.FAMILY,
    "smolvlm": idefics3.FAMILY,
    "qwen2": text_only.FAMILY,
    "qwen3": text_only.FAMILY,
    "llama": text_only.FAMILY,
}


def family_named(model_type: object) -> Family:
    if not isinstance(model_type, str) or model_type not in FAMILIES:
        raise InputError(
            f"the architecture {model_type!r} is not supported; these are: {', '.join(FAMILIES)}"
        )
    return FAMILIES[model_type]

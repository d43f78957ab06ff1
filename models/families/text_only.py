"""Qwen2.5, Qwen3 and Llama: the shared decoder and nothing else."""

from vagen_jax.models.config import ModelConfig
from vagen_jax.models.decoder_config import MAY_SLIDE, read_decoder
from vagen_jax.models.family import Family, Json


def _read_config(config: Json, image: Json) -> ModelConfig:
    kind, tied = config["model_type"], config.get("tie_word_embeddings", False)
    return ModelConfig(kind, read_decoder(kind, config, tied, layer_types=MAY_SLIDE))


FAMILY = Family(_read_config, to_modules=((r"^decoder\.", "model."),))

"""Qwen2.5, Qwen3 and Llama: the shared decoder and nothing else."""

from vagen_jax.models.config import ModelConfig
from vagen_jax.models.decoder_config import read_decoder
from vagen_jax.models.family import Family, Json


def _read_config(config: Json, image: Json) -> ModelConfig:
    kind = config["model_type"]
    return ModelConfig(kind, read_decoder(kind, config, config.get("tie_word_embeddings", False)))


FAMILY = Family(_read_config, to_modules=((r"^decoder\.", "model."),))

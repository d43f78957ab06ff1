"""Idefics3 and SmolVLM: their config reader, vision tower and weight table."""

from vagen_jax.models.families.idefics3.config import (
    image_settings,
    processor_settings,
    read_config,
)
from vagen_jax.models.families.idefics3.vision import VisionTower
from vagen_jax.models.family import Family

FAMILY = Family(
    read_config,
    to_modules=(
        (r"^decoder\.", "model.text_model."),
        (r"^visual\.merger", "model.connector.modality_projection.proj"),
        (r"^visual\.blocks", "visual.encoder.layers"),
        (r"patch_embed$", "embeddings.patch_embedding.weight"),
        (r"patch_bias$", "embeddings.patch_embedding.bias"),
        (r"position_table$", "embeddings.position_embedding.weight"),
        (r"^visual\.", "model.vision_model."),
    ),
    tower=VisionTower,
    image_settings=image_settings,
    processor_settings=processor_settings,
    around_image=(("<fake_token_around_image>", "<global-img>"), ("<fake_token_around_image>",)),
)

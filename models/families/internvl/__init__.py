"""InternVL3 and InternVL3.5 in transformers' format: config reader, tower and weight table."""

from vagen_jax.models.families.internvl.config import (
    image_settings,
    processor_settings,
    read_config,
)
from vagen_jax.models.families.internvl.vision import VisionTower
from vagen_jax.models.family import Family

FAMILY = Family(
    read_config,
    to_modules=(
        (r"^decoder\.", "model.language_model."),
        (r"^visual\.merger\.mlp\.fc", "model.multi_modal_projector.linear_"),
        (r"^visual\.merger", "model.multi_modal_projector"),
        (r"^visual\.blocks", "visual.encoder.layer"),
        (r"attention\.out_proj", "attention.projection_layer"),
        (r"patch_embed$", "embeddings.patch_embeddings.projection.weight"),
        (r"patch_bias$", "embeddings.patch_embeddings.projection.bias"),
        (r"class_token$", "embeddings.cls_token"),
        (r"position_table$", "embeddings.position_embeddings"),
        (r"^visual\.", "model.vision_tower."),
    ),
    to_published=(
        (r"^model\.language_model\.", "language_model.model."),
        (r"^lm_head\.", "language_model.lm_head."),
        (r"^model\.", ""),
    ),
    tower=VisionTower,
    image_settings=image_settings,
    processor_settings=processor_settings,
    around_image=(("<img>",), ("</img>",)),
)

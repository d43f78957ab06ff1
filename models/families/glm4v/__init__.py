"""The dense GLM-4.1V and GLM-4.6V: their config reader, vision tower and weight table."""

from vagen_jax.models.families.glm4v.config import image_settings, read_config
from vagen_jax.models.families.glm4v.vision import VisionTower
from vagen_jax.models.family import Family

FAMILY = Family(
    read_config,
    to_modules=(
        (r"^decoder\.", "model.language_model."),
        (r"^visual\.", "model.visual."),
        (r"merger\.downsample$", "downsample.weight"),
        (r"merger\.downsample_bias$", "downsample.bias"),
        (r"merger\.project", "merger.proj"),
        (r"merger\.mlp", "merger"),
        (r"patch_embed$", "patch_embed.proj.weight"),
        (r"patch_bias$", "patch_embed.proj.bias"),
        (r"position_table$", "embeddings.position_embedding.weight"),
    ),
    tower=VisionTower,
    image_settings=image_settings,
)

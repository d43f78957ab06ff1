"""Qwen2.5-VL: its config reader, vision tower and weight table."""

from vagen_jax.models.families.qwen2_5_vl.config import image_settings, read_config
from vagen_jax.models.families.qwen2_5_vl.vision import VisionTower
from vagen_jax.models.family import Family

FAMILY = Family(
    read_config,
    to_modules=(
        (r"^decoder\.", "model.language_model."),
        (r"^visual\.", "model.visual."),
        (r"merger\.expand", "merger.mlp.0"),
        (r"merger\.project", "merger.mlp.2"),
        (r"patch_embed$", "patch_embed.proj.weight"),
    ),
    to_published=((r"^model\.visual\.", "visual."), (r"^model\.language_model\.", "model.")),
    tower=VisionTower,
    image_settings=image_settings,
)

"""Qwen3-VL: its config reader, vision tower and weight table."""

from vagen_jax.models.families.qwen2_5_vl.frames import processor_for
from vagen_jax.models.families.qwen3_vl.config import read_config
from vagen_jax.models.families.qwen3_vl.vision import VisionTower
from vagen_jax.models.family import Family

FAMILY = Family(
    read_config,
    to_modules=(
        (r"^decoder\.", "model.language_model."),
        (r"^visual\.", "model.visual."),
        (r"deepstack_merger", "deepstack_merger_list"),
        (r"(\.mlp)?\.(fc\d)", r"\1.linear_\2"),
        (r"(merger(_list\.\d+)?)\.mlp", r"\1"),
        (r"patch_embed$", "patch_embed.proj.weight"),
        (r"patch_bias$", "patch_embed.proj.bias"),
        (r"position_table$", "pos_embed.weight"),
    ),
    tower=VisionTower,
    image_settings=lambda config, image, side: processor_for(config["vision_config"], image, side),
)

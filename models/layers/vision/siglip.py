"""The SigLIP vision transformer, which Idefics3, SmolVLM and Gemma 3 share."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Int

from vagen_jax.models.config import ModelConfig, VisionConfig
from vagen_jax.models.decoder_config import require
from vagen_jax.models.layers.basic import GeluMLP, layer_norm
from vagen_jax.models.layers.stacks import run_blocks
from vagen_jax.models.layers.vision.pixels import Coordinates, read_pixel_config
from vagen_jax.models.layers.vision.tower import PatchAttention, Patches, Tower, patch_kernel

TO_MODULES = (
    (r"^visual\.blocks", "visual.encoder.layers"),
    (r"patch_embed$", "embeddings.patch_embedding.weight"),
    (r"patch_bias$", "embeddings.patch_embedding.bias"),
    (r"position_table$", "embeddings.position_embedding.weight"),
)


@dataclass(frozen=True)
class SiglipVision(VisionConfig):
    """The sizes of a SigLIP tower."""

    table_side: int  # Of the learned position table.

    def resizes(self, height: int, width: int) -> list[tuple[int, int]]:
        return [(self.table_side * self.patch_pixels,) * 2]


def read_fields(vision: Mapping[str, Any], image: Mapping[str, Any]) -> dict[str, Any]:
    """Reads all of a `SiglipVision` but its `merge`."""
    require(vision, "hidden_act", "gelu_pytorch_tanh")
    require(vision, "num_channels", 3)
    return {
        "width": vision["hidden_size"],
        "mlp_width": vision["intermediate_size"],
        "layers": vision["num_hidden_layers"],
        "heads": vision["num_attention_heads"],
        "patch_pixels": vision["patch_size"],
        "pixels": read_pixel_config(image),
        "table_side": vision["image_size"] // vision["patch_size"],
        "norm_epsilon": vision["layer_norm_eps"],
    }


class SiglipBlock(nnx.Module):
    """A pre-norm transformer block."""

    def __init__(self, config: SiglipVision, dtype: str, rngs: nnx.Rngs) -> None:
        width, epsilon = config.width, config.norm_epsilon
        self.layer_norm1 = layer_norm(width, epsilon, dtype=dtype, rngs=rngs)
        self.self_attn = PatchAttention(config, bias=True, qk_norm=False, dtype=dtype, rngs=rngs)
        self.layer_norm2 = layer_norm(width, epsilon, dtype=dtype, rngs=rngs)
        self.mlp = GeluMLP(width, config.mlp_width, width, tanh=True, dtype=dtype, rngs=rngs)

    def __call__(self, x: Patches) -> Patches:
        x += self.self_attn(self.layer_norm1(x))
        return x + self.mlp(self.layer_norm2(x))


class SiglipTower(Tower):
    """SigLIP without a projector, which a family adds as `merger`."""

    def __init__(self, config: SiglipVision, model: ModelConfig, rngs: nnx.Rngs) -> None:
        self.config, self.model = config, model
        width, dtype = config.width, model.dtype
        self.patch_embed = patch_kernel(config)
        self.patch_bias = nnx.Param(jnp.zeros(width))
        self.position_table = nnx.Param(jnp.zeros((config.table_side**2, width)))
        self.blocks = nnx.List(SiglipBlock(config, dtype, rngs) for _ in range(config.layers))
        self.post_layernorm = layer_norm(width, config.norm_epsilon, dtype=dtype, rngs=rngs)

    def encode_patches(self, x: Patches, coordinates: Coordinates) -> list[Patches]:
        row, column = self.table_lines(int(coordinates.max()) + 1)[coordinates.T]
        positions = self.position_table[...][row * self.config.table_side + column]
        x += (self.patch_bias[...] + positions).astype(x.dtype)
        return [self.post_layernorm(run_blocks(list(self.blocks), x, self.model))]

    def table_lines(self, count: int) -> Int[np.ndarray, " count"]:
        """Returns the position table's line for each of `count` rows of patches."""
        return np.arange(count)

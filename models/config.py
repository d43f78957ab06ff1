"""A model's dimensions. A family's config reader fills them in from `config.json`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class DecoderConfig:
    vocab_size: int
    width: int
    mlp_width: int
    layers: int
    heads: int
    kv_heads: int
    head_size: int
    norm_epsilon: float
    rope_base: float
    rope_sections: tuple[int, ...]  # How many frequencies follow time, row and column.
    tied_head: bool


@dataclass(frozen=True)
class VisionConfig:
    width: int
    mlp_width: int
    layers: int
    heads: int
    patch_pixels: int
    temporal_patch: int
    merge: int
    window_pixels: int
    full_attention_layers: tuple[int, ...]
    rope_base: float

    @property
    def token_pixels(self) -> int:
        """The side of the square that one image token covers."""
        return self.patch_pixels * self.merge

    def token_grid(self, height: int, width: int) -> tuple[int, int]:
        return height // self.token_pixels, width // self.token_pixels


@dataclass(frozen=True)
class ModelConfig:
    decoder: DecoderConfig
    vision: VisionConfig
    image_token_id: int
    dtype: str = "float32"  # Of the computation. Weights stay float32.
    remat: bool = False

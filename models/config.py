"""A model's dimensions, as read from `config.json`, and the options for running and training it."""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar, Self

from jax.sharding import AbstractMesh

from vagen_jax.errors import InputError

PATCHES_PER_CHUNK = {"cpu": 512, "accelerator": 2048}
NO_IMAGE_TOKEN = -1
_PROJECTOR = re.compile(r"visual\.\w*merger")


@dataclass(frozen=True)
class DeltaNetConfig:
    """The sizes of a decoder's Gated DeltaNet (linear attention) layers."""

    layers: tuple[int, ...]  # Those that have it in the place of attention.
    key_heads: int
    value_heads: int
    key_size: int
    value_size: int
    conv_size: int

    @property
    def channels(self) -> int:
        """The number of channels in queries, keys and values together."""
        return 2 * self.key_heads * self.key_size + self.value_heads * self.value_size


@dataclass(frozen=True)
class WindowConfig:
    """The layers of a decoder in which a token sees only the latest `size`, itself included."""

    layers: tuple[int, ...]
    size: int
    rope_frequencies: tuple[float, ...]


@dataclass(frozen=True)
class ExpertsConfig:
    """The sizes of a decoder's mixtures of experts."""

    layers: tuple[int, ...]  # Those that have one in the place of an MLP.
    count: int
    active: int  # For each token.
    width: int  # The inner one of an expert.
    renormalises: bool  # The chosen experts' shares are scaled to add up to one.

    @property
    def index_dtype(self) -> str:
        """The smallest signed type that can name an expert."""
        return "int8" if self.count <= 128 else "int16"

    @property
    def per_token(self) -> tuple[int, int]:
        """The shape of all the experts that a token takes."""
        return len(self.layers), self.active


@dataclass(frozen=True)
class DecoderConfig:
    """The sizes and architecture switches of the language model."""

    vocab_size: int
    width: int
    mlp_width: int
    layers: int
    heads: int
    kv_heads: int
    head_size: int
    norm_epsilon: float
    rope_frequencies: tuple[float, ...]  # Each turns two channels. Any left over stay still.
    rope_axes: tuple[int, ...]  # What each frequency follows: time, row or column.
    tied_head: bool
    qkv_bias: bool
    output_bias: bool
    mlp_bias: bool
    qk_norm: bool

    rope_pairs_neighbours: bool = False
    gated_attention: bool = False  # `q_proj` also gives a gate for each head's output.
    norms_add_one: bool = False  # Norms scale by one plus their weight.
    normed_outputs: bool = False  # Attention's and the MLP's, before they are added.
    fused_mlp: bool = False  # One matrix for gate and up.
    gelu: bool = False  # The MLP's gate, in the place of SiLU.
    embedding_scale: float = 1.0
    query_scale: float = 1.0  # Beside the usual division by the root of the head's size.
    sees_whole_pictures: bool = False  # An image token also sees the later ones of its picture.
    window: WindowConfig | None = None
    experts: ExpertsConfig | None = None
    delta_net: DeltaNetConfig | None = None
    max_positions: int | None = None  # Beyond these, dynamic RoPE would change its frequencies.

    def check_length(self, tokens: int, advice: str = "shorten it") -> None:
        """Raises if a conversation of so many tokens would be computed wrongly."""
        if self.max_positions is not None and tokens > self.max_positions:
            raise InputError(
                f"the model's dynamic RoPE scaling is supported only up to max_position_embeddings="
                f"{self.max_positions}, and a conversation takes up to {tokens} tokens; {advice}"
            )

    @property
    def recurrent_layers(self) -> tuple[int, ...]:
        return () if self.delta_net is None else self.delta_net.layers

    @property
    def sliding_layers(self) -> tuple[int, ...]:
        return () if self.window is None else self.window.layers

    @property
    def expert_layers(self) -> tuple[int, ...]:
        return () if self.experts is None else self.experts.layers

    @property
    def attention_layers(self) -> int:
        return self.layers - len(self.recurrent_layers)

    @property
    def state_values(self) -> int:
        """The number of values in one sequence's state, over all the recurrent layers."""
        if (net := self.delta_net) is None:
            return 0
        return len(net.layers) * net.value_heads * net.key_size * net.value_size

    @property
    def period(self) -> int:
        """The number of layers after which the pattern of layer types repeats."""
        special = self.recurrent_layers, self.sliding_layers, self.expert_layers
        kinds = [[index in each for each in special] for index in range(self.layers)]
        return next(n for n in range(1, self.layers + 1) if kinds[n:] == kinds[: len(kinds) - n])

    @property
    def adaptable(self) -> tuple[str, ...]:
        """The layers that can take a LoRA adapter, by transformers' names."""
        if self.experts is not None:
            return "q_proj", "k_proj", "v_proj", "o_proj"
        mlp = ("gate_up_proj",) if self.fused_mlp else ("gate_proj", "up_proj")
        recurrent = ("in_proj_qkv", "in_proj_z", "out_proj") if self.recurrent_layers else ()
        return "q_proj", "k_proj", "v_proj", "o_proj", *mlp, "down_proj", *recurrent


@dataclass(frozen=True)
class PixelConfig:
    """How an image is resampled and normalised. Mean and deviation are in 8-bit levels."""

    mean: tuple[float, ...]
    std: tuple[float, ...]
    resample: int  # One of Pillow's filters.


@dataclass(frozen=True)
class VisionConfig(ABC):
    """The sizes of a vision tower. A family subclasses it to say how an image is resized."""

    width: int
    mlp_width: int
    layers: int
    heads: int
    patch_pixels: int
    merge: int
    pixels: PixelConfig
    norm_epsilon: float = field(default=1e-6, kw_only=True)
    takes_any_shape: ClassVar[bool] = False  # Its tower is an `AnyShapeTower`.

    @abstractmethod
    def resizes(self, height: int, width: int) -> list[tuple[int, int]]:
        """Returns each size that the processor scales a frame to. The tower sees the last."""

    def within(self, max_pixels: int) -> Self:
        """Returns the config with a bound on an image's area, if its size depends on the image."""
        return self

    @property
    def token_pixels(self) -> int:
        """The side of the square that one image token covers."""
        return self.patch_pixels * self.merge

    @property
    def merged_width(self) -> int:
        """The number of features in all the patches of one image token."""
        return self.width * self.merge**2

    def token_grid(self, height: int, width: int) -> tuple[int, int]:
        """Returns the rows and columns of tokens for a frame of this size before resizing."""
        height, width = self.resizes(height, width)[-1]
        return height // self.token_pixels, width // self.token_pixels

    def frames_per_chunk(self, frame_tokens: int, platform: str) -> int:
        """Counts the frames that keep a device busy, where they are encoded a few at a time."""
        patches = PATCHES_PER_CHUNK["cpu" if platform == "cpu" else "accelerator"]
        return max(patches // (frame_tokens * self.merge**2), 1)


@dataclass(frozen=True)
class LoraConfig:
    """The rank and scale of LoRA adapters, and the names of the layers that get one."""

    rank: int
    alpha: float
    targets: tuple[str, ...]


@dataclass(frozen=True)
class ModelConfig:
    """Everything that fixes a policy's parameters and computation. It is hashable, for `jit`."""

    family: str
    decoder: DecoderConfig
    vision: VisionConfig | None = None
    image_token_id: int = NO_IMAGE_TOKEN

    dtype: str = "float32"  # The compute dtype.
    frozen_dtype: str = "float32"  # That of frozen matrices. All else is always float32.
    remat: bool = False
    light_remat: bool = False
    scan_layers: bool | None = False
    attention: str = "xla"  # The kernel for packed rows.
    mesh: AbstractMesh | None = None
    gathered: bool = False  # This is decoding's copy, which FSDP does not divide.
    lora: LoraConfig | None = None
    int8: bool = False  # The matrices of the decoder's layers.
    frozen_tower: bool = False
    frozen_projector: bool = False
    frozen: bool = False  # All of it, as for a judge.

    @property
    def loops_over_layers(self) -> bool:
        """Whether layers are scanned. Unrolled on several devices, they take far more memory."""
        is_sharded = self.mesh is not None and self.mesh.size > 1
        return is_sharded if self.scan_layers is None else self.scan_layers

    def trains(self, name: str) -> bool:
        """Returns whether the parameter with this dotted name is trained."""
        if self.frozen:
            return False
        if _PROJECTOR.match(name):
            return not self.frozen_projector
        if name.startswith("visual."):
            return not self.frozen_tower
        return self.lora is None or is_adapter_or_value_head(name)


def is_matrix(name: str) -> bool:
    """Returns whether a parameter is only ever used in the compute dtype."""
    matrices = ".kernel", ".embedding", ".lora_a", ".lora_b"
    return name.endswith(matrices) and not name.startswith("value_head.")


def is_of_experts(name: str) -> bool:
    """Returns whether a parameter is a stack of experts' matrices."""
    return name.endswith((".experts.gate_up_proj", ".experts.down_proj"))


def is_adapter_or_value_head(name: str) -> bool:
    """Returns whether a parameter is an adapter or the value head, which no base model has."""
    return name.startswith("value_head.") or name.endswith((".lora_a", ".lora_b"))

"""The `model` config keys."""

from dataclasses import replace
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from vagen_jax.errors import InputError, unknown_name
from vagen_jax.inputs.settings import Settings
from vagen_jax.models.config import LoraConfig, ModelConfig
from vagen_jax.models.loading.spec import ModelSpec

NANO = "nano"
RANDOM = "random:"  # Before a name: its dimensions, with random weights.

_Word = Annotated[str, Field(pattern=r"^[!-~]([ -~]{0,62}[!-~])?$")]


class ModelSettings(Settings):
    """Which model to train, in what precision, and which of its parts."""

    name: str = Field(default=NANO, min_length=1)
    """A Hub name or a folder. `nano` is Qwen2.5-VL's architecture with random weights and a
    tokenizer of its own. `random:NAME` has a model's dimensions and random weights."""
    revision: str | None = None
    """A branch, tag or commit on the Hub. Unset: `main`."""
    width: int = Field(default=64, ge=64, le=4096, multiple_of=64)
    """Nano: the hidden size of the decoder and the vision tower; a multiple of 64."""
    layers: int = Field(default=2, ge=1, le=128)
    """Nano: the depth of the decoder."""
    vision_layers: int = Field(default=2, ge=1, le=128)
    """Nano: the depth of the tower."""
    words: tuple[_Word, ...] = Field(default=(), max_length=4096)
    """Nano: words or phrases, of up to 64 ASCII characters, that are one token each. It spells out
    whatever else is not in the grid games' prompts."""
    image_pixels: int | None = Field(default=None, ge=1, le=4096)
    """The side that a square frame is resized to. Unset: the processor decides."""
    dtype: Literal["float32", "bfloat16"] = "float32"
    """The type that the model computes in. Trained weights, losses and optimiser stay float32."""
    quantize: Literal["int8"] | None = None
    """Keep frozen decoders' layers in int8: the base under LoRA, the reference, a teacher and a
    mesh judge."""
    remat: bool = False
    """Recompute each layer in the backward pass, to save memory."""
    light_remat: bool = False
    """Recompute all but the weights' products. It saves less than `remat`, which overrides it, and
    costs little time."""
    scan_layers: bool | None = False
    """Compile one layer and loop over it, but for decoding. Quicker to compile, at the cost of a
    copy of the weights. With null: only on several devices."""
    attention: Literal["auto", "xla", "cudnn", "splash"] = "auto"
    """The attention kernel for passes over whole rows. A CPU emulates `cudnn` and `splash`."""
    lora_rank: int = Field(default=0, ge=0, le=4096)
    """The rank of the LoRA adapters. Above 0, they are trained and the decoder is frozen."""
    lora_alpha: float | None = Field(default=None, gt=0)
    """An adapter is scaled by this over its rank. Unset: twice the rank."""
    lora_targets: tuple[str, ...] | None = Field(default=None, min_length=1)
    """The layers that get an adapter. Unset: all of `q_proj`, `k_proj`, `v_proj`, `o_proj`,
    `gate_proj`, `up_proj` and `down_proj`. GLM has `gate_up_proj` for two of them, and Qwen3.5 adds
    `in_proj_qkv`, `in_proj_z` and `out_proj`. A mixture of experts has only the first four."""
    freeze_tower: bool | None = None
    """Leave the vision tower untrained. Unset: true under LoRA."""
    freeze_projector: bool | None = None
    """Leave the projector from the tower to the decoder untrained. Unset: true under LoRA."""
    critic: Literal["value_head", "separate"] = "value_head"
    """Whether the critic is a value head on the policy, or a model of its own."""

    @property
    def is_pretrained(self) -> bool:
        return self.name != NANO and not self.name.startswith(RANDOM)

    @model_validator(mode="after")
    def _check_size_is_nanos(self) -> Self:
        for key in ("width", "layers", "vision_layers"):
            if self.name != NANO and getattr(self, key) != type(self).model_fields[key].default:
                raise InputError(f"model.{key} sizes nano; {self.name} has a config.json for that")
        if self.words and self.name != NANO:
            raise InputError(
                f"model.words are for nano's tokenizer, and {self.name} has its own; set "
                "model.words=[]"
            )
        return self

    def configure(self, model: ModelSpec) -> ModelConfig:
        """Returns the model's config, with these settings for computing and training it."""
        lora, adaptable = None, model.config.decoder.adaptable
        for target in self.lora_targets or ():
            if target not in adaptable:
                unknown = unknown_name("model.lora_targets entry", target, adaptable)
                raise InputError(f"{unknown} (this model's are {', '.join(adaptable)})")
        if self.lora_rank:
            alpha = self.lora_alpha or 2.0 * self.lora_rank
            lora = LoraConfig(self.lora_rank, alpha, self.lora_targets or adaptable)
        tower, projector = (
            lora is not None if frozen is None else frozen
            for frozen in (self.freeze_tower, self.freeze_projector)
        )
        # Frozen weights stay narrow only where that loses nothing.
        narrow = self.dtype == "bfloat16" and model.is_bfloat16
        return replace(
            model.config,
            dtype=self.dtype,
            frozen_dtype="bfloat16" if narrow else "float32",
            remat=self.remat,
            light_remat=self.light_remat,
            scan_layers=self.scan_layers,
            lora=lora,
            int8=self.quantize is not None and lora is not None,
            frozen_tower=tower,
            frozen_projector=projector,
        )

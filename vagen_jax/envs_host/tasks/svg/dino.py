"""DINOv2 in JAX, loaded from a transformers checkpoint."""

import json
import re
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, UInt8
from safetensors import SafetensorError
from safetensors.numpy import load_file

from vagen_jax.errors import InputError, first_line
from vagen_jax.models.layers.basic import GeluMLP, layer_norm, linear
from vagen_jax.models.layers.vision.position_tables import (
    cubic_between_edges,
    interpolate_positions,
)
from vagen_jax.models.loading import hub
from vagen_jax.models.loading.weight_files import SINGLE_FILE
from vagen_jax.models.parameters import map_named

# Its processor scales to 256 pixels, as our pictures are already, and takes the middle.
_CROP = 224
_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
# These turn our parameters' names into the checkpoint's.
_RENAMES = (
    (r"^blocks", "encoder.layer"),
    (r"\.(query|key|value)\.", r".attention.attention.\1."),
    (r"\.output\.", ".attention.output.dense."),
    (r"layer_scale\d$", r"\g<0>.lambda1"),
    (r"^projection", "embeddings.patch_embeddings.projection"),
    (r"^(cls_token|position_embeddings)", r"embeddings.\1"),
    (r"\.(kernel|scale)$", ".weight"),
)


class _Block(nnx.Module):
    """A pre-norm transformer block with LayerScale."""

    def __init__(self, config: dict[str, Any], rngs: nnx.Rngs) -> None:
        width, epsilon = config["hidden_size"], config["layer_norm_eps"]
        self.heads, inner = config["num_attention_heads"], int(width * config["mlp_ratio"])
        self.norm1, self.norm2 = (
            layer_norm(width, epsilon, dtype="float32", rngs=rngs) for _ in range(2)
        )
        self.query, self.key, self.value, self.output = (
            linear(width, width, bias=True, dtype="float32", rngs=rngs) for _ in range(4)
        )
        self.mlp = GeluMLP(width, inner, width, tanh=False, dtype="float32", rngs=rngs)
        self.layer_scale1, self.layer_scale2 = (nnx.Param(jnp.ones(width)) for _ in range(2))

    def __call__(self, x: Float[Array, "token width"]) -> Float[Array, "token width"]:
        normed, parts = self.norm1(x), (self.query, self.key, self.value)
        query, key, value = (part(normed).reshape(len(x), self.heads, -1) for part in parts)
        mixed = jax.nn.dot_product_attention(query, key, value).reshape(x.shape)
        x += self.layer_scale1[...] * self.output(mixed)
        return x + self.layer_scale2[...] * self.mlp(self.norm2(x))


class Dino(nnx.Module):
    """The DINOv2 encoder, with its preprocessing. It returns a feature for each token."""

    def __init__(self, config: dict[str, Any], rngs: nnx.Rngs) -> None:
        width, self.patch = config["hidden_size"], config["patch_size"]
        self.side = config["image_size"] // self.patch
        self.projection = linear(3 * self.patch**2, width, bias=True, dtype="float32", rngs=rngs)
        self.cls_token = nnx.Param(jnp.zeros((1, 1, width)))
        self.position_embeddings = nnx.Param(jnp.zeros((1, 1 + self.side**2, width)))
        self.blocks = nnx.List(_Block(config, rngs) for _ in range(config["num_hidden_layers"]))
        self.layernorm = layer_norm(width, config["layer_norm_eps"], dtype="float32", rngs=rngs)

    def __call__(self, picture: UInt8[Array, "256 256 3"]) -> Float[Array, "token width"]:
        side, first = _CROP // self.patch, (len(picture) - _CROP) // 2
        middle = picture[first:, first:][: side * self.patch, : side * self.patch]
        pixels = (middle / 255 - jnp.array(_MEAN)) / jnp.array(_STD)
        patches = pixels.reshape(side, self.patch, side, self.patch, 3).transpose(0, 2, 4, 1, 3)
        of_class, of_patches = jnp.split(self.position_embeddings[0], [1])
        places = interpolate_positions(
            of_patches, np.array(list(np.ndindex(side, side))), cubic_between_edges
        )
        x = self.projection(patches.reshape(side**2, -1)) + places
        x = jnp.concatenate([self.cls_token[0] + of_class, x])
        for block in self.blocks:
            x = block(x)
        return self.layernorm(x)


def load_dino(name: str) -> Dino:
    """Loads a DINOv2 by Hub name or folder, and raises `InputError` for any other model."""
    folder = hub.locate(name, None, ("config.json", SINGLE_FILE))

    def read(ours: str, like: Any) -> Array:
        theirs = ours
        for pattern, replacement in _RENAMES:
            theirs = re.sub(pattern, replacement, theirs)
        tensor = tensors[theirs]
        tensor = tensor.reshape(len(tensor), -1).T if ours.endswith("kernel") else tensor
        if tensor.shape != like.shape:
            raise ValueError(f"{theirs} has shape {tensor.shape}")
        return jnp.asarray(tensor, jnp.float32)

    try:
        config = json.loads((folder / "config.json").read_bytes())
        if config["model_type"] != "dinov2" or config.get("hidden_act", "gelu") != "gelu":
            raise ValueError(f"it is a {config['model_type']}")
        tensors = load_file(folder / SINGLE_FILE)
        return map_named(read, jax.eval_shape(lambda: Dino(config, nnx.Rngs(0))))
    except (OSError, ValueError, KeyError, TypeError, SafetensorError) as error:
        cause = f"{type(error).__name__}: {first_line(error)}"
        raise InputError(f"{name} is no DINOv2 with a plain MLP ({cause})") from None


@jax.jit
def mean_feature(dino: Dino, picture: UInt8[Any, "256 256 3"]) -> Float[Array, " width"]:
    """Returns the mean of a picture's token features, the class token's among them."""
    with jax.default_matmul_precision("highest"):  # A reward should not depend on the device.
        return dino(picture).mean(axis=0)

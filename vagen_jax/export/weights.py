"""A model's weights as transformers' tensors, with only one shard in memory at a time."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import jax.numpy as jnp
import numpy as np
from huggingface_hub import split_state_dict_into_shards_factory
from safetensors.numpy import save_file

from vagen_jax.errors import InputError
from vagen_jax.models.config import ModelConfig
from vagen_jax.models.layers.int8 import SCALE, dequantized, quantized
from vagen_jax.models.layers.lora import dithered
from vagen_jax.models.loading.spec import write_json
from vagen_jax.models.loading.weight_files import INDEX_FILE, WeightFiles
from vagen_jax.models.parameters import named_leaves
from vagen_jax.models.policy import Policy, abstract_policy
from vagen_jax.models.weight_table import weight_table
from vagen_jax.runs.checkpoints import CheckpointStore

SHARD_BYTES = 2**30


class SavedWeights:
    """Reads a checkpoint's policy by name, and the frozen weights from the run's base model."""

    def __init__(
        self, store: CheckpointStore, step: int, config: ModelConfig, base: WeightFiles | None
    ) -> None:
        self.config, self._store, self._step, self._base = config, store, step, base
        self._shapes = named_leaves(abstract_policy(config))
        self._saved = {name for name in self._shapes if base is None or config.trains(name)}
        found = store.shapes(step, "policy")
        for name in sorted(found.keys() - self._saved):
            raise InputError(f"the checkpoint holds {name}, which maps to no tensor of the model")
        for name in sorted(self._saved):
            if found.get(name) != self._shapes[name].shape:
                raise InputError(
                    f"the checkpoint lacks {name} of shape {self._shapes[name].shape}; it does "
                    "not match the run's config"
                )

    def read(self, names: Sequence[str]) -> dict[str, np.ndarray]:
        """Returns the arrays of those `names` that the model has."""
        arrays = self._store.read_arrays(self._step, "policy", self._saved & set(names))
        for name in set(names) & self._shapes.keys() - self._saved:
            assert self._base is not None
            if not name.endswith(SCALE):
                arrays[name] = self._base.read(name, self._shapes[name].update(dtype=np.float32))
            if name + SCALE in self._shapes:
                arrays[name], arrays[name + SCALE] = quantized(arrays[name])
        return arrays


class LiveWeights:
    """Reads the parameters of a policy in memory by name, as `SavedWeights` does a checkpoint's."""

    def __init__(self, policy: Policy) -> None:
        self.config, self._arrays = policy.config, named_leaves(policy)

    def read(self, names: Sequence[str]) -> dict[str, np.ndarray]:
        return {n: np.asarray(self._arrays[n], np.float32) for n in names if n in self._arrays}


def write_shards(
    weights: SavedWeights | LiveWeights, folder: Path, dtype: str, as_sampled: bool = False
) -> None:
    """Writes the weights as safetensors shards, with any LoRA adapters merged in.

    With `as_sampled`, merged matrices are rounded to bfloat16 as the sampler rounds them.
    """
    table = weight_table(weights.config)
    split = split_state_dict_into_shards_factory(
        table,
        get_storage_size=lambda entry: 4 * math.prod(entry.shape),  # In memory it is float32.
        filename_pattern="model{suffix}.safetensors",
        max_shard_size=SHARD_BYTES,
    )
    for file, names in split.filename_to_tensors.items():
        tensors = {
            key: as_tensor(part, range(part.ndim), dtype)
            for name, array in _read_merged(weights, names, as_sampled)
            for key, part in table[name].file_layout.tensors(array).items()
        }
        write_tensors(tensors, folder / file)
        del tensors  # Before the next shard is read.
    if split.is_sharded:
        total = sum(math.prod(entry.shape) for entry in table.values()) * jnp.dtype(dtype).itemsize
        where = {
            key: split.tensor_to_filename[name]
            for name in table
            for key in table[name].file_layout.keys
        }
        write_json(folder / INDEX_FILE, {"metadata": {"total_size": total}, "weight_map": where})


def write_tensors(tensors: dict[str, np.ndarray], file: Path) -> None:
    save_file(tensors, file, metadata={"format": "pt"})
    file.chmod(file.parent.stat().st_mode & 0o666)  # safetensors makes it private.


def as_tensor(array: np.ndarray, axes: Sequence[int], dtype: str) -> np.ndarray:
    """Returns the array transposed by `axes`, contiguous and in `dtype`."""
    # safetensors writes a buffer as it lies in memory, whatever its strides.
    return np.ascontiguousarray(array.transpose(axes), jnp.dtype(dtype))


def _read_merged(
    weights: SavedWeights | LiveWeights, names: Sequence[str], as_sampled: bool
) -> Iterator[tuple[str, np.ndarray]]:
    """Yields each named parameter in floats, with its LoRA adapter merged in if it has one."""
    adapters = [f"{name.removesuffix('.kernel')}.lora_{side}" for name in names for side in "ab"]
    arrays, lora = (
        weights.read([*names, *adapters, *(name + SCALE for name in names)]),
        weights.config.lora,
    )
    for name in names:
        array, layer = arrays.pop(name), name.removesuffix(".kernel")
        if name + SCALE in arrays:
            array = dequantized(array, arrays[name + SCALE])
        if lora is not None and f"{layer}.lora_a" in arrays:
            down, up = arrays[f"{layer}.lora_a"], arrays[f"{layer}.lora_b"]
            array = array + down @ (up * np.float32(lora.alpha / lora.rank))
            array = np.asarray(dithered(jnp.asarray(array))) if as_sampled else array
        yield name, array

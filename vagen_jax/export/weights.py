"""A model's weights as transformers' tensors, with only one shard in memory at a time."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import jax.numpy as jnp
import numpy as np
from safetensors.numpy import save_file

from vagen_jax.errors import InputError
from vagen_jax.models.config import ModelConfig
from vagen_jax.models.layers.lora import dithered
from vagen_jax.models.loading.spec import write_json
from vagen_jax.models.loading.weight_files import INDEX_FILE, SINGLE_FILE, WeightFiles
from vagen_jax.models.parameters import named_leaves
from vagen_jax.models.policy import Policy, abstract_policy
from vagen_jax.models.weight_table import Entry, weight_table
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
        """Those of `names` that the model has."""
        arrays = self._store.read_arrays(self._step, "policy", self._saved & set(names))
        for name in set(names) & self._shapes.keys() - self._saved:
            assert self._base is not None
            arrays[name] = self._base.read(name, self._shapes[name])
        return arrays


class LiveWeights:
    """The same for a model on a mesh."""

    def __init__(self, policy: Policy) -> None:
        self.config, self._arrays = policy.config, named_leaves(policy)

    def read(self, names: Sequence[str]) -> dict[str, np.ndarray]:
        return {n: np.asarray(self._arrays[n], np.float32) for n in names if n in self._arrays}


def write_shards(
    weights: SavedWeights | LiveWeights, folder: Path, dtype: str, as_sampled: bool = False
) -> None:
    """With `as_sampled`, merged adapters are rounded to bfloat16 as the sampler rounds them."""
    table, size = weight_table(weights.config), jnp.dtype(dtype).itemsize
    shards = list(_group(table))
    files = [f"model-{n + 1:05d}-of-{len(shards):05d}.safetensors" for n in range(len(shards))]
    if len(shards) == 1:
        files = [SINGLE_FILE]
    for file, names in zip(files, shards, strict=True):
        entries = {name: table[name] for name in names}
        _write_shard(weights, entries, folder / file, dtype, as_sampled)
    if len(shards) > 1:
        where = {
            table[n].published: file
            for file, names in zip(files, shards, strict=True)
            for n in names
        }
        total = sum(math.prod(entry.shape) for entry in table.values()) * size
        write_json(folder / INDEX_FILE, {"metadata": {"total_size": total}, "weight_map": where})


def write_tensors(tensors: dict[str, np.ndarray], file: Path) -> None:
    save_file(tensors, file, metadata={"format": "pt"})
    file.chmod(file.parent.stat().st_mode & 0o666)  # safetensors makes it private.


def as_tensor(array: np.ndarray, axes: Sequence[int], dtype: str) -> np.ndarray:
    # safetensors writes a buffer as it lies in memory, whatever its strides.
    return np.ascontiguousarray(array.transpose(axes), jnp.dtype(dtype))


def _write_shard(
    weights: SavedWeights | LiveWeights,
    table: dict[str, Entry],
    file: Path,
    dtype: str,
    as_sampled: bool,
) -> None:
    adapters = [f"{name.removesuffix('.kernel')}.lora_{side}" for name in table for side in "ab"]
    arrays, tensors, lora = weights.read([*table, *adapters]), {}, weights.config.lora
    for name, entry in table.items():
        array, layer = arrays.pop(name), name.removesuffix(".kernel")
        if lora is not None and f"{layer}.lora_a" in arrays:
            down, up = arrays[f"{layer}.lora_a"], arrays[f"{layer}.lora_b"]
            array = array + down @ (up * np.float32(lora.alpha / lora.rank))
            array = np.asarray(dithered(jnp.asarray(array))) if as_sampled else array
        tensors[entry.published] = as_tensor(array, entry.axes, dtype)
    write_tensors(tensors, file)


def _group(table: dict[str, Entry]) -> Iterator[list[str]]:
    """Sized in float32, which is what sits in memory."""
    shard: list[str] = []
    used = 0
    for name, entry in table.items():
        size = 4 * math.prod(entry.shape)
        if shard and used + size > SHARD_BYTES:
            yield shard
            shard, used = [], 0
        shard.append(name)
        used += size
    yield shard

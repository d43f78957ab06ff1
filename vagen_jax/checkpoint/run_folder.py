"""A run's folder: one config, one writer at a time."""

import hashlib
import json
import platform
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

import filelock
import jax
from jax.sharding import Mesh

from vagen_jax.checkpoint.files import write_atomically
from vagen_jax.checkpoint.store import CheckpointStore
from vagen_jax.config.schema import Config
from vagen_jax.config.yaml_files import flatten, nest, read_keys, write_yaml
from vagen_jax.errors import InputError
from vagen_jax.models.config import ModelConfig
from vagen_jax.models.policy import Policy
from vagen_jax.models.sharding import abstract_policy, weight_shardings
from vagen_jax.models.spec import ModelSpec

RUN_VERSION = 1

# These say how long, where and how verbosely a run goes on, and leave what it learns alone.
_FREE_ON_RESUME = (
    "train.steps",
    "train.save_every",
    "train.keep_checkpoints",
    "train.microbatch_size",
    "train.length_buckets",
    "train.max_skipped_updates",
    "model.remat",
    "val.every",
    "mesh.",
    "wandb.",
)
_LIBRARIES = ("jax", "flax", "optax", "orbax-checkpoint", "transformers", "tokenizers", "numpy")


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def config_file(self) -> Path:
        return self.path / "config.yaml"

    @property
    def metrics_file(self) -> Path:
        return self.path / "metrics.jsonl"

    @property
    def about_file(self) -> Path:
        return self.path / "run.json"

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @property
    def episodes(self) -> Path:
        return self.path / "episodes"

    @property
    def model(self) -> Path:
        return self.path / "model"

    @contextmanager
    def claim(self, config: Config) -> Iterator[None]:
        """Hold the folder for `config`. If nothing gets written, a new folder is removed again."""
        is_new = not self.path.exists()
        lock = filelock.FileLock(self.path / ".lock", timeout=0)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except filelock.Timeout:
            raise InputError(f"the run folder {self.path} is in use by another process") from None
        except OSError as error:
            raise InputError(f"cannot use {self.path} as a run folder: {error.strerror}") from None
        try:
            self._check_holds(config)
            yield
        finally:
            if is_new and all(entry.name == ".lock" for entry in self.path.iterdir()):
                shutil.rmtree(self.path, ignore_errors=True)
            lock.release()

    def start(self, config: Config, model: ModelSpec, system_prompt: str) -> None:
        """Save what it takes to rerun this run, and to open its checkpoints in later releases."""
        if not self.config_file.exists():
            self.write_config(config)
        self.episodes.mkdir(exist_ok=True)
        if self.model.exists():
            return
        about = {
            "version": RUN_VERSION,
            "system_prompt": system_prompt,
            "device": jax.devices()[0].device_kind,
            "python": platform.python_version(),
            "libraries": {name: metadata.version(name) for name in _LIBRARIES},
        }
        write_atomically(self.about_file, json.dumps(about, indent=2) + "\n")
        partial = self.path / ".model.partial"
        model.save(partial)
        partial.rename(self.model)

    def write_config(self, config: Config) -> None:
        write_atomically(self.config_file, write_yaml(config.model_dump(mode="json")))

    def read_config(self) -> Config:
        if not self.config_file.is_file():
            raise InputError(f"{self.path} is not a run folder: it has no config.yaml")
        keys = read_keys(self.config_file)
        if not {"version", "preset", "env.name"} <= keys.keys():
            raise InputError(
                f"{self.config_file} was not written by a run; keep your own config outside the "
                "run folder, or under another name"
            )
        try:
            return Config.parse(nest(keys))
        except InputError as error:
            raise InputError(f"{self.config_file}: {error}") from None

    def read_model(self) -> ModelSpec | None:
        return ModelSpec.load(self.model) if self.model.exists() else None

    def read_policy(self, config: ModelConfig, mesh: Mesh) -> tuple[Policy, int]:
        """The latest policy, and its step."""
        shapes = abstract_policy(config)
        like = jax.tree.map(
            lambda array, where: jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=where),
            shapes,
            weight_shardings(shapes, config, mesh),
        )
        if self.checkpoints.is_dir():
            with CheckpointStore(self.checkpoints) as store:
                if (step := store.latest_step()) is not None:
                    return store.restore(step, {"policy": like})["policy"], step
        raise InputError(f"{self.path} has no checkpoint yet")

    def _check_holds(self, config: Config) -> None:
        if not self.config_file.exists():
            for ours in (
                self.metrics_file,
                self.checkpoints,
                self.episodes,
                self.model,
                self.about_file,
            ):
                if ours.exists():
                    raise InputError(
                        f"{self.path} holds {ours.name} but no config.yaml; use another --run-dir"
                    )
            return
        stored, wanted = _identity(self.read_config()), _identity(config)
        changes = [
            f"{key} is {stored.get(key)!r} there and {value!r} here"
            for key, value in wanted.items()
            if stored.get(key) != value
        ]
        if changes:
            raise InputError(
                f"the run folder {self.path} holds another config ({'; '.join(changes[:3])}); "
                f"use another --run-dir, or resume with --config {self.config_file}"
            )


def default_run_folder(config: Config) -> Path:
    """The same command finds the same folder and resumes; another config gets its own."""
    digest = hashlib.sha256(json.dumps(_identity(config), sort_keys=True).encode()).hexdigest()
    return Path("runs") / f"{config.env.name}-{digest[:8]}"


def _identity(config: Config) -> dict[str, Any]:
    keys = flatten(config.model_dump(mode="json"))
    return {key: value for key, value in keys if not key.startswith(_FREE_ON_RESUME)}

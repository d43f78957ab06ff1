"""A run's folder: one config, one writer at a time."""

import json
import platform
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib import metadata
from pathlib import Path
from typing import Any

import filelock
import jax
import numpy as np
from etils import epath
from jax.sharding import Mesh

from vagen_jax.checkpoint.bucket import PREFIX, Bucket
from vagen_jax.checkpoint.files import write_atomically
from vagen_jax.checkpoint.identity import changes
from vagen_jax.checkpoint.store import CheckpointStore
from vagen_jax.config.schema import Config
from vagen_jax.config.yaml_files import nest, read_keys, write_yaml
from vagen_jax.errors import InputError, TrainingError
from vagen_jax.models.config import ModelConfig
from vagen_jax.models.initialise import assemble
from vagen_jax.models.parameters import named_leaves
from vagen_jax.models.policy import Policy, abstract_policy
from vagen_jax.models.sharding import placed
from vagen_jax.models.spec import HubOrigin, ModelSpec, read_json

RUN_VERSION = 1

_WRITER = "writer.txt"
_SECONDS_TO_APPEAR = 10
_LIBRARIES = ("jax", "flax", "optax", "orbax-checkpoint", "transformers", "tokenizers", "numpy")


def is_saved(name: str, model: ModelSpec, config: ModelConfig) -> bool:
    """A pretrained model's frozen weights are in the run folder once, and in no checkpoint."""
    return model.weights is None or config.trains(name)


@dataclass(frozen=True)
class RunFolder:
    path: Path
    bucket: Bucket | None = None  # Then `path` is a copy.

    @classmethod
    def at(cls, location: Path | str) -> "RunFolder":
        """A local folder, or a gs:// one."""
        if not str(location).startswith(PREFIX):
            return cls(Path(location))
        bucket = Bucket(str(location))
        bucket.download()
        return cls(bucket.copy, bucket)

    def __str__(self) -> str:
        return str(self.path) if self.bucket is None else self.bucket.url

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
    def checkpoints(self) -> epath.Path:
        return epath.Path(str(self)) / "checkpoints"

    @property
    def cold_start(self) -> epath.Path:
        return epath.Path(str(self)) / "cold_start"

    @property
    def profile(self) -> Path:
        return self.path / "profile"

    @property
    def episodes(self) -> Path:
        return self.path / "episodes"

    @property
    def judgements(self) -> Path:
        return self.path / "judgements"

    @property
    def model(self) -> Path:
        return self.path / "base_model"

    def has_metrics(self) -> bool:
        return self.metrics_file.is_file() and self.metrics_file.stat().st_size > 0

    def validation_file(self, step: int) -> Path:
        return self.episodes / f"val_{step:06d}.jsonl"

    def training_file(self, step: int) -> Path:
        return self.episodes / f"train_{step:06d}.jsonl"

    @contextmanager
    def claim(self, config: Config) -> Iterator[None]:
        """Hold the folder for `config`. If nothing gets written, a new folder is removed again."""
        is_new = not self.path.exists()
        lock = filelock.FileLock(self.path / ".lock", timeout=0)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except filelock.Timeout:
            raise InputError(f"the run folder {self} is in use by another process") from None
        except OSError as error:
            raise InputError(f"cannot use {self} as a run folder: {error.strerror}") from None
        try:
            self._check_holds(config)
            yield
        finally:
            if is_new and all(entry.name == ".lock" for entry in self.path.iterdir()):
                shutil.rmtree(self.path, ignore_errors=True)
            lock.release()

    def start(
        self,
        config: Config,
        model: ModelSpec,
        system_prompt: str,
        judge: dict[str, Any] | None = None,
        cold_start: dict[str, Any] | None = None,
    ) -> None:
        """Save what it takes to rerun this run, and to open its checkpoints in later releases."""
        if not self.config_file.exists():
            self.write_config(config)
        self.episodes.mkdir(exist_ok=True)
        if self.bucket is not None:
            write_atomically(self.path / _WRITER, uuid.uuid4().hex)
        if not self.model.exists():
            self._describe(config, model, system_prompt, {"judge": judge, "cold_start": cold_start})
            self._keep_base(model)
        self.publish()

    def close(self) -> None:
        if self.bucket is not None:
            self.bucket.remove_copy()

    def publish(self) -> None:
        """Bring a bucket up to date."""
        if self.bucket is not None:
            self.bucket.upload()

    def check_still_ours(self) -> None:
        """A bucket has no locks, so the newest writer wins and the older one stops."""
        if self.bucket and self.bucket.read(_WRITER) != (self.path / _WRITER).read_bytes():
            raise TrainingError(f"another process has taken over {self}")

    def check_is_shared(self) -> None:
        """Once the leading host has started the run, the others must see it."""
        for _ in range(_SECONDS_TO_APPEAR):
            # Listing the folder makes NFS look again.
            if self.bucket or (self.path.is_dir() and self.about_file in self.path.iterdir()):
                return
            time.sleep(1)
        raise InputError(f"{self} is not shared by all hosts; use a network drive or a gs:// path")

    def _describe(
        self, config: Config, model: ModelSpec, system_prompt: str, sources: dict[str, Any]
    ) -> None:
        about = {
            "version": RUN_VERSION,
            "system_prompt": system_prompt,
            "first_config": config.model_dump(mode="json"),
            "hub_origin": model.origin and model.origin._asdict(),
            **sources,
            "device": jax.devices()[0].device_kind,
            "python": platform.python_version(),
            "libraries": {name: metadata.version(name) for name in _LIBRARIES},
        }
        write_atomically(self.about_file, json.dumps(about, indent=2) + "\n")

    def check_judge(self, judge: dict[str, Any] | None) -> None:
        """A name can come to mean other weights, which would change the rewards in mid-run."""
        first = self.read_about()["judge"] if self.checkpoints.exists() else None
        if first and judge and first["weights"] != judge["weights"]:
            origin = first["hub_origin"]
            remedy = f"set judge.revision={origin['revision']}" if origin else "put those back"
            raise InputError(f"judge.model no longer has the weights that this run had; {remedy}")

    def write_config(self, config: Config) -> None:
        write_atomically(self.config_file, write_yaml(config.model_dump(mode="json")))

    def read_config(self) -> Config:
        if not self.config_file.is_file():
            raise InputError(f"{self} is not a run folder: it has no config.yaml")
        keys = read_keys(self.config_file)
        if not {"version", "preset", "env.name"} <= keys.keys():
            raise InputError(
                f"{self.config_file} was not written by a run; keep your own config outside the "
                "run folder, or under another name"
            )
        try:
            config = Config.parse(nest(keys))
        except InputError as error:
            raise InputError(f"{self.config_file}: {error}") from None
        if self.about_file.exists():
            first = Config.parse(self.read_about()["first_config"])
            for key, then, now in changes(first, config):
                raise InputError(
                    f"{self.config_file} was edited: the run began with {key}={then!r}, not "
                    f"{now!r}; put that back, and use another --run-dir for another config"
                )
        return config

    def read_about(self) -> dict[str, Any]:
        about = read_json(self.about_file)
        if about.get("version") != RUN_VERSION:
            raise InputError(f"{self.about_file} is missing, or not of version {RUN_VERSION}")
        return about

    def read_model(self) -> ModelSpec | None:
        """The model that the run started from, unless it has not started."""
        if self.bucket is not None:
            self.bucket.download(with_model=True)
        if not self.model.exists():
            return None
        model, origin = ModelSpec.load(self.model), self.read_about()["hub_origin"]
        if not self.read_config().model.is_pretrained:
            return model
        return replace(model, origin=origin and HubOrigin(**origin)).with_weights_in(self.model)

    def require_model(self) -> ModelSpec:
        if (model := self.read_model()) is None:
            raise InputError(f"{self} has no {self.model.name} folder")
        return model

    def checkpoint_step(self, wanted: int | None = None) -> int:
        """`wanted` if it was kept, or else the latest."""
        steps = []
        if self.checkpoints.is_dir():
            with CheckpointStore(self.checkpoints, alone=True) as store:
                steps = store.steps()
        if not steps:
            raise InputError(f"{self} has no checkpoint yet")
        if wanted is not None and wanted not in steps:
            raise InputError(f"{self} has no checkpoint of step {wanted}, only of {steps}")
        return steps[-1] if wanted is None else wanted

    def read_policy(
        self, model: ModelSpec, config: ModelConfig, mesh: Mesh, step: int | None = None
    ) -> tuple[Policy, int]:
        """The policy of `step` or the latest, and its step. `model` is the run's own."""
        step = self.checkpoint_step(step)
        shapes = named_leaves(placed(abstract_policy(config), config, mesh))
        like = {name: shape for name, shape in shapes.items() if is_saved(name, model, config)}
        with CheckpointStore(self.checkpoints) as store:
            saved = store.restore(step, {"policy": like})["policy"]

        def supply(name: str, like: jax.ShapeDtypeStruct) -> np.ndarray | jax.Array:
            if name in saved or model.weights is None:
                return saved[name]
            return model.weights.read(name, like)

        return assemble(config, mesh, supply), step

    def _keep_base(self, model: ModelSpec) -> None:
        partial = self.path / ".model.partial"
        shutil.rmtree(partial, ignore_errors=True)
        try:
            model.save(partial)
            if model.weights is not None:  # The Hub's cache never rewrites a file; a user might.
                model.weights.copy_to(partial, link=model.origin is not None)
            partial.rename(self.model)
        except OSError as error:
            shutil.rmtree(partial, ignore_errors=True)
            raise InputError(f"cannot copy the model to {self.model}: {error.strerror}") from None

    def _check_holds(self, config: Config) -> None:
        if not self.config_file.exists():
            for ours in (
                self.metrics_file,
                self.checkpoints,
                self.episodes,
                self.judgements,
                self.model,
                self.about_file,
            ):
                if ours.exists():
                    raise InputError(
                        f"{self} holds {ours.name} but no config.yaml; use another --run-dir"
                    )
            return
        differences = [
            f"{key} is {there!r} there and {here!r} here"
            for key, there, here in changes(self.read_config(), config)
        ]
        if differences:
            raise InputError(
                f"the run folder {self} holds another config ({'; '.join(differences[:3])}); "
                f"use another --run-dir, or resume with that folder's config.yaml"
            )

"""A run's folder: where each thing lies, and how it is read."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import jax
import numpy as np
from etils import epath
from jax.sharding import Mesh

from vagen_jax.config.schema import Config
from vagen_jax.config.versions import as_version_1_read, without_windows
from vagen_jax.config.yaml_files import nest, read_keys, write_yaml
from vagen_jax.errors import InputError
from vagen_jax.inputs.files import local_path
from vagen_jax.inputs.redaction import without_credentials
from vagen_jax.models.config import ModelConfig
from vagen_jax.models.loading.initialise import assemble
from vagen_jax.models.loading.spec import HubOrigin, ModelSpec, read_json
from vagen_jax.models.parameters import named_leaves
from vagen_jax.models.policy import Policy, abstract_policy
from vagen_jax.models.sharding import placed
from vagen_jax.runs.bucket import PREFIX, Bucket
from vagen_jax.runs.checkpoints import CheckpointStore
from vagen_jax.runs.files import write_atomically
from vagen_jax.runs.identity import began_in_version_1, changes

RUN_VERSION = 1


def is_saved(name: str, model: ModelSpec, config: ModelConfig) -> bool:
    """Tells whether checkpoints hold a weight. Frozen, pretrained ones are in `base_model/`."""
    return model.weights is None or config.trains(name)


@dataclass(frozen=True)
class RunFolder:
    """The folder of one run, on a disk or in a bucket."""

    path: Path
    bucket: Bucket | None = None  # Then `path` is a copy.

    @classmethod
    def at(cls, location: Path | str) -> "RunFolder":
        """Opens a local folder, or a gs:// one."""
        if not str(location).startswith(PREFIX):
            return cls(local_path(location))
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
    def error_log(self) -> Path:
        return self.path / "environment_errors.log"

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

    def close(self) -> None:
        if self.bucket is not None:
            self.bucket.remove_copy()

    def publish(self) -> None:
        """Brings a bucket up to date."""
        if self.bucket is not None:
            self.bucket.upload()

    def write_config(self, config: Config) -> None:
        """Writes the config without secrets, unless the file holds some: maybe their only copy."""
        keys = config.model_dump(mode="json")
        stored = read_keys(self.config_file) if self.config_file.is_file() else {}
        if stored == without_credentials(stored):
            keys = without_credentials(keys)
        write_atomically(self.config_file, write_yaml(keys))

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
        """Returns the model that the run started from, or None if it has not started."""
        if self.bucket is not None:
            self.bucket.download(with_model=True)
        if not self.model.exists():
            return None
        is_of_version_1 = began_in_version_1(self.path)
        try:
            model = ModelSpec.load(self.model, without_windows if is_of_version_1 else dict)
        except InputError:
            if not is_of_version_1:
                raise
            model = ModelSpec.load(self.model, as_version_1_read)
        origin = self.read_about()["hub_origin"]
        if not self.read_config().model.is_pretrained:
            return model
        return replace(model, origin=origin and HubOrigin(**origin)).with_weights_in(self.model)

    def require_model(self) -> ModelSpec:
        if (model := self.read_model()) is None:
            raise InputError(f"{self} has no {self.model.name} folder")
        return model

    def saved_steps(self) -> list[int]:
        """Lists the steps that have a checkpoint, in order."""
        if not self.checkpoints.is_dir():
            return []
        with CheckpointStore(self.checkpoints, alone=True) as store:
            return store.steps()

    def checkpoint_step(self, wanted: int | None = None) -> int:
        """Returns `wanted` if it was kept, or else the latest step. Raises if there is none."""
        steps = self.saved_steps()
        if not steps:
            raise InputError(f"{self} has no checkpoint yet")
        if wanted is not None and wanted not in steps:
            raise InputError(f"{self} has no checkpoint of step {wanted}, only of {steps}")
        return steps[-1] if wanted is None else wanted

    def read_policy(
        self, model: ModelSpec, config: ModelConfig, mesh: Mesh, step: int | None = None
    ) -> tuple[Policy, int]:
        """Returns the policy of `step` or the latest, and its step. `model` is the run's own."""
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

"""Which config keys make a run the run that it is."""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from vagen_jax.config.schema import Config
from vagen_jax.config.versions import ADDED_KEYS
from vagen_jax.config.yaml_files import flatten
from vagen_jax.envs_host.remote.settings import for_server
from vagen_jax.inputs.redaction import without_credentials
from vagen_jax.models.loading.spec import read_json

# These say how long, where and how verbosely a run goes on, and leave what it learns alone.
_FREE_ON_RESUME = (
    *(f"train.{key}" for key in ("steps", "save_every", "keep_checkpoints", "microbatch_size")),
    *("train.length_buckets", "train.max_skipped_updates", "val.every"),
    *("val.detailed_episodes", "tensorboard.", "api."),
    *("rollout.gather_weights", "rollout.episodes_at_once"),
    *("model.remat", "model.light_remat", "model.scan_layers", "model.attention"),
    *(f"judge.{key}" for key in ("devices", "fsdp", "tp", "batch_size", "cache_size", "log")),
    *(f"judge.{key}" for key in ("base_url", "api_key_env", "timeout", "deadline", "retries")),
    *(f"judge.{key}" for key in ("concurrency", "max_answer_tokens", "max_failure_rate")),
    *("judge.audit_samples", "judge.revision", "judge.max_tokens_field"),
    *(f"host.{key}" for key in ("url", "isolation", "max_open", "max_failure_rate")),
    *("host.reset_timeout", "host.step_timeout", "host.tool_timeout"),
    *("preset", "mesh.", "runtime.", "wandb.", "hub.", "teacher.", "metrics"),
)


def default_run_folder(config: Config) -> Path:
    """Names a folder after a config, so that the same command resumes and another starts anew.

    That holds too for a run that began before the command's defaults changed.
    """
    current, earlier = _folder_for(config), _folder_for(config.with_defaults_of_version_1())
    return earlier if not current.exists() and began_in_version_1(earlier) else current


def began_in_version_1(folder: Path) -> bool:
    """Reads the first version from `run.json`, since resuming rewrites `config.yaml`."""
    return read_json(folder / "run.json").get("first_config", {}).get("version") == 1


def _folder_for(config: Config) -> Path:
    digest = hashlib.sha256(json.dumps(identity(config), sort_keys=True).encode()).hexdigest()
    return Path("runs") / f"{config.title}-{digest[:8]}"


def changes(old: Config, new: Config) -> list[tuple[str, Any, Any]]:
    """Lists the keys that differ and decide what a run learns, with their old and new values."""
    before, after = (deciding_keys(each, without_credentials) for each in (old, new))
    both = ((key, before.get(key), after.get(key)) for key in after | before)
    return [(key, was, now) for key, was, now in both if was != now]


def identity(config: Config) -> dict[str, Any]:
    """Returns the keys that decide what a run learns, as version 1 of the config wrote them.

    A later key appears only where it departs from what version 1 did. So a new release neither
    renames a run's folder nor disowns an interrupted evaluation.
    """
    keys = deciding_keys(config) | {"version": 1}
    return {key: value for key, value in keys.items() if (key, value) not in ADDED_KEYS.items()}


def deciding_keys(config: Config, edit: Callable[[Any], Any] = dict) -> dict[str, Any]:
    """Returns the dotted keys that decide what a run learns."""
    values = edit(config.model_dump(mode="json"))
    for env in (values["env"], *values["data"]["train"], *values["data"]["val"]):
        if env["name"] == "remote":  # A server may move.
            env["config"] = for_server(env["config"])
        if env["name"] == "openenv":
            env["config"].pop("base_urls", None)
    keys = flatten(values)
    return {key: value for key, value in keys if not key.startswith(_FREE_ON_RESUME)}

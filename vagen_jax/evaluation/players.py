"""Opens the player of an evaluation: a checkpoint, a named model, a script, or a model's API."""

import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from vagen_jax.collectors.collector import Collector, Player, longest_demonstrations
from vagen_jax.collectors.host import HostCollector
from vagen_jax.collectors.opening import open_collector, with_what_compiles
from vagen_jax.config.schema import Config
from vagen_jax.config.yaml_files import flatten
from vagen_jax.envs_jax import build
from vagen_jax.errors import InputError
from vagen_jax.evaluation.api.player import ApiPlayer
from vagen_jax.evaluation.api.vendors import VENDORS
from vagen_jax.models.loading.settings import ModelSettings
from vagen_jax.models.loading.spec import ModelSpec
from vagen_jax.models.parameters import named_leaves
from vagen_jax.models.policy import Policy
from vagen_jax.rollout.settings import HarnessConfig, RolloutConfig
from vagen_jax.runs.folder import RunFolder
from vagen_jax.runs.inherited import keys_known_to_weights

_LONGEST_HOSTED_REPLY = 8192
_LONGEST_API_REPLY = 32_768
_MOST_BYTES_A_TOKEN = 8  # On average over a reply.
_API_IDENTITY = {"model", "temperature", "max_reply_tokens", "extra_body"}
_COMPUTE_KEYS = ("dtype", "attention", "scan_layers")
_PROMPT_KEYS = (
    "env.name",
    "env.render_mode",
    "env.cell_pixels",
    "env.resolution",
    "env.env_id",
    "env.prompt_format",
    "env.action_sep",
    "env.max_actions_per_step",
    "harness.name",
    "harness.window",
    "rollout.prompt",
    "rollout.constrained",
    "rollout.thinking",
    "rollout.thinking_token_budget",
    "rollout.max_reply_tokens",
    "control.blank_frames",
)


class EvalPlayer(NamedTuple):
    """A player that is ready to be evaluated, with its environments."""

    collector: Collector
    play: Player
    name: str
    config: Config  # As it is to be recorded.
    identity: dict[str, Any]  # What tells it from another player under the same config.
    warning: str | None = None


@contextmanager
def open_player(config: Config, run: RunFolder | None, backend: str | None) -> Iterator[EvalPlayer]:
    """Yields the `backend`, or the latest checkpoint in `run`, or else the config's model."""
    if backend is None:
        config = config.changed(**keys_known_to_weights(config, run))
    elif backend in VENDORS and config.is_left_to_default("rollout.prompt"):
        config = config.changed(rollout={"prompt": "full"})
    config = with_what_compiles(config)
    # A wave's failures are weighed with those of the whole evaluation.
    lenient = config.changed(host={"max_failure_rate": 1.0})
    if backend in VENDORS:
        api = ApiPlayer(backend, config)
        with closing(HostCollector.prepare(_api_config(lenient))) as collector:
            identity = {"player": backend, "api.base_url": api.client.access.base_url}
            identity |= dict(flatten({"api": config.api.model_dump(include=_API_IDENTITY)}))
            play = collector.player_of(partial(api.agent, collector.dialogue))
            yield EvalPlayer(collector, play, f"{config.api.model} ({backend})", config, identity)
    elif backend is not None:
        with closing(open_collector(_scripted_config(lenient))) as scripted:
            play = scripted.scripted_player(backend)
            yield EvalPlayer(scripted, play, backend, config, {"player": backend})
    else:
        with _open_model(config, lenient, run) as model:
            yield model


def overrides_for_own_config(run: RunFolder) -> list[str]:
    """Returns overrides that free a run's config of its machine, its judge and its code."""
    trained = run.read_config()
    if reached := trained.outside_environments:
        raise InputError(
            f"this run's config would run, read or contact {', '.join(reached)}; if you "
            f"trust it, add --config {run.config_file}"
        )
    fsdp = 1 if trained.mesh.fsdp == 1 else "null"
    mesh = f"mesh={{data: null, fsdp: {fsdp}, tp: 1, rollout_devices: 0}}"
    judge = ["judge.kind=exact"] * trained.judge.uses_model
    judge += ["model.quantize=null"] * (not trained.model.lora_rank)  # It was not the policy's.
    return [mesh, "model.attention=auto", *judge, "rewards.rules=[]", "metrics=[]"]


@contextmanager
def _open_model(config: Config, lenient: Config, run: RunFolder | None) -> Iterator[EvalPlayer]:
    warning, spec = None, None
    if run is not None:
        trained, spec = run.read_config(), run.require_model()
        warning = _changed_prompt_warning(trained, config)
        # The run decides what the model is; the config only how it is computed.
        computed = {key: getattr(config.model, key) for key in _COMPUTE_KEYS}
        own = {"model": trained.model.model_copy(update=computed)}
        config, lenient = config.model_copy(update=own), lenient.model_copy(update=own)
    with closing(open_collector(lenient, spec)) as collector:
        model = collector.model
        if run is None:
            policy = model.initial_policy(config.seed)
            warning = _export_prompt_warning(model.spec, collector.dialogue.system_prompt)
            name = "untrained " * (not config.model.is_pretrained) + config.model.name
        else:
            policy, step = run.read_policy(model.spec, model.config, model.mesh)
            name = f"{run} at step {step}"
        identity = {"player": "a model", "its checksum": _checksum(model.spec, policy)}
        play = collector.validation_player(policy)
        yield EvalPlayer(collector, play, name, config, identity, warning)


def _checksum(spec: ModelSpec, policy: Policy) -> str:
    """Hashes a model, since a name can come to mean other weights, or another template."""
    described = spec.config_json, spec.image_json, spec.tokenizer.chat_template
    checksum = zlib.crc32(ascii(described).encode())
    for weight in named_leaves(policy).values():
        checksum = zlib.crc32(np.asarray(weight).tobytes(), checksum)
    return f"{checksum:08x}"


def _scripted_config(config: Config) -> Config:
    """Lifts the budget of a reply for a scripted player. A token is at least a byte."""
    longest_reply = _LONGEST_HOSTED_REPLY
    if not config.needs_host_driver:
        replies = longest_demonstrations(config, build(config.game))
        longest_reply = 1 + max(len("".join(reply).encode()) for reply in replies)
    return _with_nano(config, longest_reply, HarnessConfig())


def _api_config(config: Config) -> Config:
    """Lifts nano's limits, since the player keeps to the harness by the API's own count."""
    room = min(_MOST_BYTES_A_TOKEN * config.api.max_reply_tokens, _LONGEST_API_REPLY)
    unlimited = {"compact_budget": 2**20, "compact_summary_budget": room}
    config = _with_nano(config, room, config.harness.model_copy(update=unlimited))
    wave = {"batch_size": config.api.concurrency}
    return config.changed(train=wave, mesh={"data": 1, "fsdp": 1, "tp": 1, "rollout_devices": 0})


def _with_nano(config: Config, longest_reply: int, harness: HarnessConfig) -> Config:
    """Puts nano in place of the model, which does not play and so need not be fetched."""
    limits = {"max_reply_tokens": longest_reply, "max_context_tokens": 2**30}
    kept = config.rollout.model_dump(include={"max_turns", "prompt"})
    rollout = RolloutConfig(**kept).model_copy(update=limits)
    return config.model_copy(
        update={"rollout": rollout, "harness": harness, "model": ModelSettings()}
    )


def _changed_prompt_warning(trained: Config, config: Config) -> str | None:
    """Warns if a checkpoint is to be shown other prompts than it was trained on."""
    then, now = (dict(flatten(each.model_dump())) for each in (trained, config))
    changed = [
        f"{key}={then[key]!r}" for key in _PROMPT_KEYS if key in then and then[key] != now.get(key)
    ]
    if not changed:
        return None
    return (
        f"the checkpoint was trained with {', '.join(changed)}, and this config differs; "
        "leave out --config to use the run's own"
    )


def _export_prompt_warning(spec: ModelSpec, system_prompt: str) -> str | None:
    if spec.trained_prompt in (None, system_prompt):
        return None
    return (
        "this model was trained with another system prompt, which its README.md shows; check "
        "rollout.prompt and the env keys"
    )

"""A quick estimate of a run's memory on each device, and of the settings that would make it fit."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax.sharding import Mesh, NamedSharding

from vagen_jax.collectors.device import DeviceCollector
from vagen_jax.config.schema import Config
from vagen_jax.config.yaml_files import flatten, format_value, nest
from vagen_jax.errors import InputError
from vagen_jax.judge.judges import Judge
from vagen_jax.models.config import ModelConfig, is_adapter_or_value_head, is_matrix
from vagen_jax.models.decoding.few_rows import transposed_copy_size
from vagen_jax.models.decoding.weights import is_decoded_with
from vagen_jax.models.parallel.axes import batch_shards
from vagen_jax.models.parameters import named_leaves
from vagen_jax.models.policy import abstract_policy
from vagen_jax.models.sharding import decoding_spec, weight_shardings
from vagen_jax.rewards.run_judge import mesh_model, open_run_judge
from vagen_jax.rollout.sampling.decoding import reads_from_copy
from vagen_jax.runtime.accelerators import GIB
from vagen_jax.training.learner.envrl import TASKS, Transitions
from vagen_jax.training.learner.scoring import logits_per_chunk


class Memory(NamedTuple):
    """Bytes on each device, by component."""

    resident: dict[str, int]
    phases: dict[str, dict[str, int]]  # One runs at a time.

    @property
    def peak(self) -> int:
        return sum(self.resident.values()) + max(sum(p.values()) for p in self.phases.values())


def estimate_memory(collector: DeviceCollector, judge: Judge | None) -> Memory:
    config, model, mesh = collector.config, collector.model.config, collector.model.mesh
    sizes, value = _weight_bytes(model, mesh), jnp.dtype(model.dtype).itemsize
    trained = sum(size for name, size in sizes.items() if model.trains(name))
    episodes, shards = config.train.batch_size // batch_shards(mesh), batch_shards(mesh)
    rows = math.ceil(min(config.train.microbatch_size, config.train.minibatch_size) / shards)
    resident = {
        "weights": sum(sizes.values()),
        "optimiser": 2 * trained,
        "critic": 3 * trained * (config.model.critic == "separate"),
        "reference": trained * (config.algorithm.kl_coef > 0),
    }
    narrowed = _values(model, mesh, lambda name: is_matrix(name) and model.scan_layers) * value
    phases = {
        "rollout": {
            "decoding weights": _decoding_values(collector) * value,
            "stacked weights": narrowed,
            # A loop keeps the cache that it was given beside the one that it writes.
            "cache": 2 * cached_tokens(collector) * cached_values(model, mesh) * value,
            "recurrent state": 2 * state_bytes(collector),
            "logits": 16 * episodes * model.decoder.vocab_size,
        },
        "update": {
            "gradients": 2 * trained,  # The running sum, and one microbatch's.
            "stacked weights": narrowed * (1 if model.lora else 3),
            "output layer": _output_layer(collector),
            "activations": rows * _activations(collector) * value,
            "logits": 16 * _logits(collector, rows),
        },
    }
    if judge and not judge.in_background and (its_model := mesh_model(judge)):
        its, (its_rows, bucket) = its_model.model_config, its_model.usual_shape
        tokens = (
            len(its_model.transcript.prefix) + its_rows // batch_shards(its_model.mesh) * 2 * bucket
        )
        resident["judge"] = sum(_weight_bytes(its, its_model.mesh).values())
        phases["judge"] = {
            "cache": 2 * tokens * cached_values(its, its_model.mesh) * jnp.dtype(its.dtype).itemsize
        }
    return Memory(resident, phases)


def memory_lines(collector: DeviceCollector, judge: Judge | None, room: float | None) -> list[str]:
    """`room` is a device's memory, if that is known."""
    memory = estimate_memory(collector, judge)
    largest = max(memory.phases.values(), key=lambda phase: sum(phase.values()))
    parts = (memory.resident | largest).items()
    large = [f"{name} {size / GIB:.1f}" for name, size in parts if size >= GIB / 20]
    detail = f" ({', '.join(large)})" if large else ""
    lines = [f"arrays per device, roughly: {memory.peak / GIB:.1f} GiB{detail}"]
    if room and memory.peak > room:
        lines.append(
            f"warning: a device has {room / GIB:.1f} GiB; {remedy(collector, judge, room)}"
        )
    return lines


def remedy(collector: DeviceCollector, judge: Judge | None, room: float) -> str:
    """The first changes that fit by the estimate. Those that leave the method alone come first."""
    keys, peak = (
        dict(flatten(collector.config.model_dump(mode="json"))),
        estimate_memory(collector, judge).peak,
    )
    changes: dict[str, Any] = {}
    for key, value in _savings(collector.config):
        try:
            config = Config.parse(nest(keys | changes | {key: value}))
            other = DeviceCollector.prepare(config, collector.model.spec, collector.model.devices)
            its_judge = open_run_judge(config.judge, other.dialogue.env, other.model)
            smaller = estimate_memory(other, its_judge).peak
        except InputError:
            continue
        if smaller < peak * 0.98:
            changes[key], peak = value, smaller
        if peak <= room:
            spelt = (f"{k}={format_value(v)}" for k, v in changes.items())
            return f"by the estimate it would fit with {' '.join(spelt)}"
    return "no usual setting makes it fit, so take more devices, or a smaller model or batch"


def _savings(config: Config) -> Iterator[tuple[str, Any]]:
    yield "model.remat", True
    yield "mesh.fsdp", None
    for share in (2, 4, 8):
        yield "train.microbatch_size", max(config.train.microbatch_size // share, 1)
    yield "judge.tp", None
    yield "mesh.tp", 2 * config.mesh.tp
    yield "model.critic", "value_head"
    yield "model.freeze_tower", True
    yield "model.lora_rank", config.model.lora_rank or 64
    yield "judge.kind", "exact"


def _weight_bytes(model: ModelConfig, mesh: Mesh) -> dict[str, int]:
    shapes = named_leaves(abstract_policy(model))
    return {
        name: math.prod(where.shard_shape(shapes[name].shape)) * shapes[name].dtype.itemsize
        for name, where in weight_shardings(shapes, model, mesh).items()
    }


def _values(model: ModelConfig, mesh: Mesh, counts: Callable[[str], bool]) -> int:
    shapes, sizes = named_leaves(abstract_policy(model)), _weight_bytes(model, mesh)
    return sum(size // shapes[name].dtype.itemsize for name, size in sizes.items() if counts(name))


def _decoding_values(collector: DeviceCollector) -> int:
    """Counts the values in the copy of the weights that a rollout prepares."""
    model, mesh, platform = (
        collector.model.config,
        collector.model.mesh,
        collector.model.devices[0].platform,
    )

    def is_copied(name: str, array: Any) -> bool:
        is_rebuilt = name.startswith("decoder.layers.")  # Merged or fused, for the most part.
        return is_rebuilt or mesh.shape["fsdp"] > 1 or array.dtype != model.dtype

    prepared = sum(
        math.prod(NamedSharding(mesh, decoding_spec(name, model, mesh)).shard_shape(array.shape))
        for name, array in named_leaves(abstract_policy(model)).items()
        if is_decoded_with(name) and not is_adapter_or_value_head(name) and is_copied(name, array)
    )
    turned = transposed_copy_size(model, platform)
    copied = prepared * reads_from_copy(model, platform, mesh) + turned
    return collector.config.rollout.gather_weights * copied


def _output_layer(collector: DeviceCollector) -> int:
    """Under FSDP it is gathered whole, and its gradient is whole before it is summed."""
    model, mesh = collector.model.config, collector.model.mesh
    values = model.decoder.vocab_size * model.decoder.width // mesh.shape["tp"]
    return values * (mesh.shape["fsdp"] > 1) * (2 if model.lora else 8)


def cached_tokens(collector: DeviceCollector) -> int:
    """On each device, in a rollout."""
    episodes, dialogue = (
        collector.config.train.batch_size // batch_shards(collector.model.mesh),
        collector.dialogue,
    )
    prefixes = 1 if dialogue.config.share_prefix else episodes
    return episodes * dialogue.row_tokens + prefixes * len(dialogue.prefix)


def cached_values(model: ModelConfig, mesh: Mesh) -> int:
    """On each device, for each token."""
    text = model.decoder
    return 2 * text.attention_layers * math.ceil(text.kv_heads / mesh.shape["tp"]) * text.head_size


def envrl_tokens_per_turn(collector: DeviceCollector) -> int:
    """Counts the tokens of both of EnvRL's examples, less their shared prefixes."""
    transitions = Transitions.of(collector.config, collector.dialogue)
    return sum(transitions.usual_widths(task).slots for task in range(len(TASKS)))


def state_bytes(collector: DeviceCollector) -> int:
    """Of the recurrent layers, on each device, in a rollout."""
    episodes = collector.config.train.batch_size // batch_shards(collector.model.mesh)
    return (
        4
        * episodes
        * collector.model.config.decoder.state_values
        // collector.model.mesh.shape["tp"]
    )


def _activations(collector: DeviceCollector) -> int:
    """Values that one episode's backward pass keeps."""
    model, dialogue = collector.model.config, collector.dialogue

    def stack(
        tokens: int, layers: int, width: int, mlp_width: int, heads: int, recurrent: int = 0
    ) -> int:
        layer = tokens * (10 * width + 4 * mlp_width + max(heads * tokens, recurrent))
        if not model.remat and not model.light_remat:
            return layer * layers
        return 2 * layer + layers * tokens * (width if model.remat else 5 * width + 2 * mlp_width)

    text, vision, turns = model.decoder, model.vision, dialogue.config.max_turns
    # A DeltaNet layer keeps some six float32 arrays as wide as its convolution.
    recurrent = 12 * text.delta_net.channels if text.delta_net else 0
    decoder = text.layers, text.width, text.mlp_width, text.heads, recurrent
    total = dialogue.contexts.rows(turns) * stack(dialogue.context_tokens, *decoder)
    if collector.config.envrl.enabled:
        total += turns * stack(envrl_tokens_per_turn(collector), *decoder)
    if vision is not None and not model.frozen_tower:
        patches = dialogue.frame_tokens * vision.merge**2
        frame = stack(patches, vision.layers, vision.width, vision.mlp_width, vision.heads)
        total += (turns + collector.config.envrl.enabled) * frame
    return total


def _logits(collector: DeviceCollector, rows: int) -> int:
    rollout, model = collector.config.rollout, collector.model.config
    every = rows * rollout.max_turns * rollout.max_reply_tokens * model.decoder.vocab_size
    return min(every, logits_per_chunk(model) // collector.model.mesh.size)

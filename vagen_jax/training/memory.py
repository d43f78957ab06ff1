"""A quick estimate of a run's memory on each device, and of the settings that would make it fit."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import Mesh, NamedSharding

from vagen_jax.collectors.collector import Collector
from vagen_jax.config.schema import Config
from vagen_jax.config.yaml_files import flatten, format_value, nest
from vagen_jax.errors import InputError
from vagen_jax.judge.judges import Judge
from vagen_jax.models.config import ModelConfig, is_adapter_or_value_head, is_matrix, is_of_experts
from vagen_jax.models.decoding.weights import is_decoded_with
from vagen_jax.models.parallel.axes import batch_shards
from vagen_jax.models.parameters import named_leaves
from vagen_jax.models.policy import abstract_policy
from vagen_jax.models.sharding import decoding_spec, weight_shardings
from vagen_jax.rewards.run_judge import mesh_model, open_run_judge
from vagen_jax.rollout.dialogue import Dialogue
from vagen_jax.rollout.host.dialogue import HostDialogue
from vagen_jax.rollout.host.record import row_width
from vagen_jax.rollout.sampling.decoding import copies_weights
from vagen_jax.rollout.trajectory import bucket
from vagen_jax.runtime.accelerators import GIB
from vagen_jax.runtime.placement import ShardedModel
from vagen_jax.training.learner.data import Bounds
from vagen_jax.training.learner.envrl import Transitions
from vagen_jax.training.learner.passes import Learner
from vagen_jax.training.learner.scoring import tokens_per_chunk
from vagen_jax.training.learner.shapes import Shape


class Memory(NamedTuple):
    """The bytes on each device, by component: those that stay, and those of each phase."""

    resident: dict[str, int]
    phases: dict[str, dict[str, int]]  # One runs at a time.

    @property
    def peak(self) -> int:
        return sum(self.resident.values()) + max(sum(p.values()) for p in self.phases.values())


def estimate_memory(
    collector: Collector, judge: Judge | None, teacher: ModelConfig | None = None
) -> Memory:
    """Estimates a run's memory from its shapes, without compiling anything."""
    config, dialogue = collector.config, collector.dialogue
    model, mesh = collector.model.config, collector.model.mesh
    weights, itemsize = _weight_shards(model, mesh), jnp.dtype(model.dtype).itemsize
    trained = sum(_bytes(shard) for name, shard in weights.items() if model.trains(name))
    stacked = model.loops_over_layers * sum(
        shard.size * min(shard.dtype.itemsize, itemsize) if is_matrix(name) else _bytes(shard)
        for name, shard in weights.items()
        if is_matrix(name) or is_of_experts(name)
    )
    episodes = config.train.batch_size // batch_shards(mesh)
    learner = Learner.of(config, dialogue.distribution, collector.model)
    *_, row = learner.shapes(
        episode_bounds(config, dialogue), dialogue.frame_tokens, config.update_size
    )
    logits = min(row.scored, tokens_per_chunk(model)) * model.decoder.vocab_size // mesh.shape["tp"]
    resident = {
        "weights": sum(map(_bytes, weights.values())),
        "optimiser": 2 * trained,
        "critic": 3 * trained * (config.model.critic == "separate"),
        "reference": _reference_bytes(config, model, mesh),
    }
    if config.train.staleness:
        resident["sampler's weights"] = 2 * trained
    if teacher is not None:
        resident["teacher"] = sum(map(_bytes, _weight_shards(teacher, mesh).values()))
    decoding = _decoding_bytes(model, mesh) * copies_weights(model, config.rollout, mesh)
    phases = {
        "rollout": {
            "decoding weights": decoding,
            "stacked weights": stacked,
            # A loop keeps the cache that it was given beside the one that it writes.
            "cache": 2 * rollout_cache_bytes(model, mesh, dialogue, episodes),
            "recurrent state": 2 * recurrent_state_bytes(model, mesh, episodes),
            "logits": 16 * episodes * model.decoder.vocab_size,
        },
        "update": {
            "gradients": 2 * trained,  # The running sum, and one microbatch's.
            "stacked weights": stacked * (1 if model.lora else 3),
            "output layer": _output_layer_bytes(model, mesh),
            "activations": _activations(model, dialogue, row, mesh) * itemsize,
            "logits": 16 * logits,
        },
    }
    if config.mesh.rollout_devices:
        del phases["rollout"]
    elif config.train.staleness:  # What a rollout holds stays in memory during the update.
        phases["update"]["rollout"] = sum(phases["rollout"].values())
    if judge and not judge.in_background and (backend := mesh_model(judge)):
        model, mesh, (rows, bucket) = backend.model_config, backend.mesh, backend.usual_shape
        tokens = len(backend.transcript.prefix) + rows // batch_shards(mesh) * 2 * bucket
        resident["judge"] = sum(map(_bytes, _weight_shards(model, mesh).values()))
        phases["judge"] = {"cache": 2 * kv_cache_bytes(model, mesh, tokens)}
    return Memory(resident, phases)


def memory_lines(
    collector: Collector,
    judge: Judge | None,
    room: float | None,
    teacher: ModelConfig | None = None,
) -> list[str]:
    """Describes the estimate, with a warning if it exceeds `room`, the bytes of a device."""
    memory = estimate_memory(collector, judge, teacher)
    largest = max(memory.phases.values(), key=lambda phase: sum(phase.values()))
    parts = (memory.resident | largest).items()
    large = [f"{name} {size / GIB:.1f}" for name, size in parts if size >= GIB / 20]
    detail = f" ({', '.join(large)})" if large else ""
    lines = [f"arrays per device, roughly: {memory.peak / GIB:.1f} GiB{detail}"]
    if room and memory.peak > room:
        advice = remedy(collector, memory.peak, room, teacher)
        lines.append(f"warning: a device has {room / GIB:.1f} GiB; {advice}")
    return lines


def remedy(
    collector: Collector, peak: float, room: float, teacher: ModelConfig | None = None
) -> str:
    """Names the first changes of keys that bring the estimate from `peak` down to `room`."""
    keys = dict(flatten(collector.config.model_dump(mode="json")))
    changes: dict[str, Any] = {}
    for key, value in _savings(collector.config):
        try:
            config = Config.parse(nest(keys | changes | {key: value}))
            spec, sampler = collector.model.spec, collector.model.sampler
            devices = [*collector.model.devices, *(sampler.devices if sampler else ())]
            other = replace(
                collector, config=config, model=ShardedModel.place(config, spec, devices)
            )
            judge = open_run_judge(config, other.dialogue.env, other.model)
            smaller = estimate_memory(other, judge, teacher).peak
        except InputError:
            continue
        if smaller < peak * 0.98:
            changes[key], peak = value, smaller
        if peak <= room:
            spelt = (f"{k}={format_value(v)}" for k, v in changes.items())
            return f"by the estimate it would fit with {' '.join(spelt)}"
    return "no usual setting makes it fit, so take more devices, or a smaller model or batch"


def rollout_cache_bytes(model: ModelConfig, mesh: Mesh, dialogue: Dialogue, episodes: int) -> int:
    """Returns the size of one device's KV cache in a rollout of so many episodes."""
    text, prefixes = model.decoder, 1 if dialogue.config.share_prefix else episodes

    def tokens(most: float) -> float:
        return episodes * min(dialogue.sizes.row_tokens, most) + prefixes * min(
            len(dialogue.prefix), most
        )

    sliding = len(text.sliding_layers) / max(text.attention_layers, 1)
    mean = (1 - sliding) * tokens(math.inf) + sliding * tokens(
        text.window.size if text.window else 0
    )
    return kv_cache_bytes(model, mesh, round(mean))


def kv_cache_bytes(model: ModelConfig, mesh: Mesh, tokens: int) -> int:
    """Returns the size of one device's KV cache, if it holds so many tokens."""
    text = model.decoder
    heads = text.attention_layers * math.ceil(text.kv_heads / mesh.shape["tp"])
    return tokens * 2 * heads * text.head_size * jnp.dtype(model.dtype).itemsize


def recurrent_state_bytes(model: ModelConfig, mesh: Mesh, episodes: int) -> int:
    """Returns the size of one device's float32 recurrent state, if it plays so many episodes."""
    return 4 * episodes * model.decoder.state_values // mesh.shape["tp"]


def episode_bounds(config: Config, dialogue: Dialogue) -> Bounds:
    """Returns the bounds that the update's data will have."""
    turns, (rows, row_turns, width, *_) = config.rollout.max_turns, dialogue.sizes
    is_hosted, frames = isinstance(dialogue, HostDialogue), rows * row_turns
    bounds = Bounds.of_rows(len(dialogue.prefix), rows, row_width(width) if is_hosted else width)
    if is_hosted and dialogue.frame_tokens:
        bounds = bounds._replace(pictures=bucket(turns + 1))
    if config.envrl.enabled:
        return bounds.plus(Transitions.of(config, dialogue).usual_bounds())
    scored = turns * config.rollout.max_reply_tokens
    return bounds if dialogue.summary_tokens or is_hosted else bounds.with_shares(scored, frames)


def _savings(config: Config) -> Iterator[tuple[str, Any]]:
    """Yields keys and values that may save memory. Those that leave the method alone come first."""
    yield "model.remat", True
    yield "mesh.fsdp", None
    for share in (2, 4, 8):
        yield "train.microbatch_size", max(config.train.microbatch_size // share, 1)
    yield "judge.tp", None
    yield "mesh.tp", 2 * config.mesh.tp
    yield "model.critic", "value_head"
    yield "model.freeze_tower", True
    yield "model.lora_rank", config.model.lora_rank or 64
    yield "model.quantize", "int8"
    yield "judge.kind", "exact"


def _weight_shards(model: ModelConfig, mesh: Mesh) -> dict[str, jax.ShapeDtypeStruct]:
    """Returns the shape of each weight's share on one device."""
    whole = named_leaves(abstract_policy(model))
    return {
        name: jax.ShapeDtypeStruct(sharding.shard_shape(whole[name].shape), whole[name].dtype)
        for name, sharding in weight_shardings(whole, model, mesh).items()
    }


def _bytes(array: jax.ShapeDtypeStruct) -> int:
    return array.size * array.dtype.itemsize


def _reference_bytes(config: Config, model: ModelConfig, mesh: Mesh) -> int:
    own = _weight_shards(replace(model, int8=config.model.quantize is not None), mesh)
    return sum(_bytes(own[name]) for name in own if model.trains(name)) * (
        config.algorithm.kl_coef > 0
    )


def _decoding_bytes(model: ModelConfig, mesh: Mesh) -> int:
    """Returns the size of the copy of the weights that a rollout prepares."""

    def is_copied(name: str, array: Any) -> bool:
        if array.dtype == jnp.int8 or is_of_experts(name):
            is_gathered = mesh.shape["fsdp"] > 1 and not is_of_experts(name)
            return is_gathered or array.dtype not in (jnp.int8, model.dtype)
        is_rebuilt = name.startswith("decoder.layers.")  # Merged or fused, for the most part.
        return is_rebuilt or mesh.shape["fsdp"] > 1 or array.dtype != model.dtype

    return sum(
        math.prod(NamedSharding(mesh, decoding_spec(name, model, mesh)).shard_shape(array.shape))
        * min(array.dtype.itemsize, jnp.dtype(model.dtype).itemsize)
        for name, array in named_leaves(abstract_policy(model)).items()
        if is_decoded_with(name) and not is_adapter_or_value_head(name) and is_copied(name, array)
    )


def _output_layer_bytes(model: ModelConfig, mesh: Mesh) -> int:
    """Counts the output layer and its gradient, both of which FSDP holds whole for a while."""
    values = model.decoder.vocab_size * model.decoder.width // mesh.shape["tp"]
    return values * (mesh.shape["fsdp"] > 1) * (2 if model.lora else 8)


def _activations(model: ModelConfig, dialogue: Dialogue, row: Shape, mesh: Mesh) -> int:
    """Counts the values that the backward pass of a row keeps."""

    def stack(
        tokens: int, layers: int, width: int, mlp_width: int, mixing: int, remat: bool
    ) -> int:
        layer = tokens * (10 * width + 4 * mlp_width + mixing)
        if not model.remat and not model.light_remat:
            return layer * layers
        return 2 * layer + layers * tokens * (width if remat else 5 * width + 2 * mlp_width)

    text, vision = model.decoder, model.vision
    # A DeltaNet layer keeps some six float32 arrays as wide as its convolution.
    recurrent = 12 * text.delta_net.channels if text.delta_net else 0
    total = stack(row.slots, text.layers, text.width, text.mlp_width, recurrent, model.remat)
    if vision is not None and dialogue.frame_tokens and not model.frozen_tower:
        frames = vision.frames_per_chunk(dialogue.frame_tokens, mesh.devices.flat[0].platform)
        patches = dialogue.frame_tokens * vision.merge**2
        sizes = vision.layers, vision.width, vision.mlp_width, vision.heads * patches
        frames = row.frames if row.at_once else min(frames, row.frames)
        total += frames * stack(patches, *sizes, remat=False)
    return total

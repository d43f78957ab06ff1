"""`vagen-jax plan`: whether a run fits a topology, and roughly how long it would take."""

import math
import re
from collections.abc import Collection
from contextlib import closing
from typing import Any

import jax
from jax.stages import Traced

from vagen_jax.collectors.opening import with_what_compiles
from vagen_jax.config.schema import Config
from vagen_jax.errors import InputError
from vagen_jax.models.config import ModelConfig
from vagen_jax.models.parallel.axes import describe_mesh
from vagen_jax.rewards.run_judge import mesh_model, open_run_judge
from vagen_jax.rollout.device.dialogue import DeviceDialogue
from vagen_jax.runtime.accelerators import GIB
from vagen_jax.runtime.flops import update_flops
from vagen_jax.runtime.planning import gpu_compiler
from vagen_jax.runtime.planning.hlo import (
    Traffic,
    kernels_per_token,
    product_flops,
    traffic,
    widened_per_token,
)
from vagen_jax.runtime.planning.programs import programs, rollout_trips
from vagen_jax.runtime.planning.roofline import assumptions, estimated_kernels, project
from vagen_jax.runtime.planning.topologies import Topology
from vagen_jax.runtime.planning.typical import Typical, typical
from vagen_jax.runtime.planning.without_weights import collector_without_weights
from vagen_jax.runtime.progress import say
from vagen_jax.training.learner.passes import Learner
from vagen_jax.training.memory import Memory, estimate_memory, remedy

PLAN_VERSION = 1
# In a compiled program's text.
_ATTENTION_MARKS = {"splash": "splash", "cudnn": "__cudnn$fmha", "mosaic": '"mosaic_gpu'}


def plan(config: Config, topology: Topology, compiled: Collection[str]) -> dict[str, Any]:
    """Prints a plan as it is made, and returns what `--json` writes.

    `compiled` names the programs to compile. The rest are estimated.
    """
    if config.mesh.rollout_devices:
        raise InputError(
            "a plan covers one mesh; leave mesh.rollout_devices out, and plan the learner's "
            "devices and the sampler's apart, with --only"
        )
    if config.distill.teacher is not None:
        say("note: this plan leaves out the teacher's weights, and its forward pass")
    if config.train.staleness:
        say("note: the projected time leaves out any overlap")
    accelerator = topology.accelerator
    is_gpu, room = accelerator.platform == "gpu", accelerator.memory
    if compiled and is_gpu and not gpu_compiler.is_importable():
        say(gpu_compiler.HOW_TO_GET_IT)
        compiled = ()
    devices = topology.compiling_devices() if compiled else topology.stand_ins()
    config = with_what_compiles(config)
    with closing(collector_without_weights(config, devices)) as collector:
        model, dialogue = collector.model, collector.dialogue
    axes = describe_mesh(model.mesh)
    say(f"{config.model.name} on {topology.name}; mesh: {axes}; attention: {model.attention.name}")
    say(f"tokens: {len(dialogue.prefix)} in the system prompt, {dialogue.sizes.row_tokens} after")
    if not isinstance(dialogue, DeviceDialogue):
        say("the host driver plays; every observation is taken to be as long as the first")

    judge = open_run_judge(collector.config, dialogue.env, model)
    learner = Learner.of(config, dialogue.distribution, model)
    memory = estimate_memory(collector, judge)
    resident, needs = sum(memory.resident.values()), _say_estimate(memory)
    minibatch = config.train.largest_minibatch
    packed = {
        "baselines": typical(config, dialogue, learner, config.train.batch_size),
        "update": typical(config, dialogue, learner, minibatch, config.update_size - minibatch),
    }
    padding, passes = packed["update"].padding_share, packed["update"].passes_each
    say(f"a typical minibatch takes {passes:.1f} microbatches, of which {padding:.1%} is padding")
    sent: dict[str, Traffic] = {}
    details: dict[str, dict[str, Any]] = {}
    kernels = estimated_kernels(model.config) * is_gpu
    for name, traced in programs(collector, mesh_model(judge), compiled):
        needs[name], text = _compile(name, traced)
        if text is None:
            continue
        trips = [packed[name].chunks_each] if name in packed else rollout_trips(config, model.mesh)
        if name in ("prefill", "rollout") and "prefill" in needs:  # These are given their cache.
            needs[name] += (
                sum(memory.phases["rollout"].values()) - memory.phases["rollout"]["cache"] / 2
            )
        sent[name] = traffic(text, trips if name != "judge" else ())
        if name in ("update", "optimiser"):  # The sum of the gradients is an argument of both.
            needs[name] += memory.phases["update"]["gradients"] / 2
        uses = {kernel: mark in text for kernel, mark in _ATTENTION_MARKS.items()}
        details[name] = uses | sent[name]._asdict()
        attention = "".join(f" with {kernel} attention" for kernel in uses if uses[kernel])
        say(
            f"  {name}, compiled{attention}: {needs[name] / GIB:.2f}; each call sends "
            f"{sent[name].sent / GIB:.2f} in {sent[name].operations:,.0f} collectives"
        )
        if is_gpu and name == "rollout":
            kernels = kernels_per_token(text)
        if is_gpu and name == "rollout" and model.config.int8:
            widened = details[name]["widened_weights"] = widened_per_token(text)
            say(f"    for each token it writes {widened:,} int8 weights to memory as floats")
        if is_gpu and name == "update":
            share = details[name]["useful_flops_share"] = _useful_share(
                model.config, packed[name], text
            )
            say(f"    {share:.0%} of the FLOPs in its products are useful")
    if is_gpu:
        basis = "compiled" if "rollout" in details else "estimated"
        say(f"decoding launches {kernels:,} kernels a token ({basis})")

    peak = resident + max(needs.values())
    estimated = [name for name in needs if name not in (*compiled, "prefill", "optimiser")]
    basis = f"estimated: {', '.join(estimated)}" if estimated else "all compiled"
    if peak <= room:
        say(f"it fits: {peak / GIB:.1f} of {room / GIB:.1f} GiB a chip ({basis})")
    else:
        # Where the compiler needs more than the estimate, the remedy must save that much more.
        target = memory.peak * min(room / peak if peak < math.inf else 0.7, 1)
        amount = f"{peak / GIB:.1f} of" if peak < math.inf else "more than"
        say(f"it does not fit: {amount} {room / GIB:.1f} GiB a chip ({basis})")
        say(remedy(collector, memory.peak, min(target, room)))

    seconds = project(collector, mesh_model(judge), accelerator, sent, kernels, packed)
    step = sum(seconds.values())
    hours = step * config.train.steps * topology.devices / 3600
    phases = ", ".join(f"{phase} {time:.2f}" for phase, time in seconds.items())
    say(f"projection, not a measurement: {step:.2f} s a step ({phases})")
    assumed = assumptions(accelerator.platform)
    say(f"  {hours:.1f} chip-hours for {config.train.steps} steps, assuming {assumed}")
    return {
        "version": PLAN_VERSION,
        "topology": topology.name,
        "mesh": dict(model.mesh.shape),
        "fits": peak <= room,
        "room_bytes": room,
        "resident_bytes": memory.resident,
        "program_bytes": {name: n if n < math.inf else None for name, n in needs.items()},
        "compiled": details,
        "kernels_per_token": kernels or None,
        "padding_share": padding,
        "prompt_tokens": len(dialogue.prefix),
        "projected_seconds": seconds,
    }


def _compile(name: str, traced: Traced) -> tuple[float, str | None]:
    """Returns the bytes that a program needs beside its arguments, and its text if it fits."""
    try:
        program = traced.lower().compile()
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        said = re.search(r"Used [\d.]+\w of [\d.]+\w \w+", str(error))
        say(f"  {name}, compiled: out of memory{f' ({said[0]})' if said else ''}")
        return math.inf, None
    use = program.memory_analysis()
    made = use.output_size_in_bytes - use.alias_size_in_bytes
    return use.temp_size_in_bytes + made + use.generated_code_size_in_bytes, program.as_text()


def _useful_share(model: ModelConfig, packed: Typical, text: str) -> float:
    """Divides the FLOPs that typical minibatches need by those that the compiled update spends."""
    assert model.mesh is not None
    count = product_flops(text)
    computed = sum(count(each.shape, each.chunks, each.seen_share) for each in packed.passes)
    return update_flops(model, packed.useful) / (model.mesh.size * computed)


def _say_estimate(memory: Memory) -> dict[str, float]:
    """Prints the estimate, and returns what each program needs beside what stays in memory."""
    say("GiB on each chip:")
    for name, parts in {"always": memory.resident, **memory.phases}.items():
        listed = ", ".join(f"{part} {size / GIB:.2f}" for part, size in parts.items() if size)
        basis = "" if name == "always" else ", estimated"
        say(f"  {name}{basis}: {sum(parts.values()) / GIB:.2f} ({listed})")
    return {name: sum(parts.values()) for name, parts in memory.phases.items()}

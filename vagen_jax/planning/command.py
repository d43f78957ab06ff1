"""`vagen-jax plan`: whether a run fits a topology, and roughly how long it would take."""

import re
from collections.abc import Collection
from typing import Any

import jax

from vagen_jax.chips import GIB
from vagen_jax.config.presets import Hardware
from vagen_jax.config.schema import Config
from vagen_jax.jobs.device_job import DeviceJob
from vagen_jax.jobs.memory import Memory, estimate_memory, remedy
from vagen_jax.models.axes import sizes_in_words
from vagen_jax.models.dimensions import shipped_spec
from vagen_jax.models.settings import NANO, RANDOM
from vagen_jax.models.spec import ModelSpec
from vagen_jax.planning.collectives import Traffic, traffic
from vagen_jax.planning.programs import open_trips, programs
from vagen_jax.planning.roofline import ASSUMPTIONS, project
from vagen_jax.planning.topologies import Topology
from vagen_jax.progress import say
from vagen_jax.rollout.formats import THINK_CLOSE, THINK_OPEN

PLAN_VERSION = 1


def hardware_of(topology: Topology) -> Hardware:
    return Hardware(
        topology.chip.platform, topology.generation, topology.chips, topology.chip.memory
    )


def plan(config: Config, topology: Topology, compiled: Collection[str]) -> dict[str, Any]:
    """Prints as it goes. `compiled` names the programs to compile, if the topology is a TPU's."""
    compiled = compiled if topology.chip.platform == "tpu" else ()
    devices = topology.compiling_devices() if compiled else topology.stand_ins()
    planned, room = _without_weights(config), topology.chip.memory
    job = DeviceJob.prepare(planned, _stand_in_that_thinks(config), devices)
    axes = sizes_in_words(job.mesh)
    say(f"{config.model.name} on {topology.name}; mesh: {axes}; attention: {job.attention.name}")

    memory = estimate_memory(job)
    resident, needs = sum(memory.resident.values()), _say_estimate(memory)
    sent: dict[str, Traffic] = {}
    kernels: dict[str, bool] = {}
    for name, traced in programs(job, compiled):
        try:
            program = traced.lower().compile()
        except jax.errors.JaxRuntimeError as error:
            if "RESOURCE_EXHAUSTED" not in str(error):
                raise
            said = re.search(r"Used [\d.]+\w of [\d.]+\w \w+", str(error))
            say(f"  {name}, compiled: out of memory{f' ({said[0]})' if said else ''}")
            needs[name] = float("inf")
            continue
        use, text = program.memory_analysis(), program.as_text()
        made = use.output_size_in_bytes - use.alias_size_in_bytes
        needs[name] = use.temp_size_in_bytes + made + use.generated_code_size_in_bytes
        sent[name], kernels[name] = traffic(text, open_trips(job, name)), "splash" in text
        say(
            f"  {name}, compiled{' with splash attention' * kernels[name]}: "
            f"{needs[name] / GIB:.2f}; each call sends {sent[name].sent / GIB:.2f}"
        )

    peak = resident + max(needs.values())
    estimated = [name for name in needs if name not in compiled]
    basis = f"estimated: {', '.join(estimated)}" if estimated else "all compiled"
    if peak <= room:
        say(f"it fits: {peak / GIB:.1f} of {room / GIB:.1f} GiB a chip ({basis})")
    else:
        # Where the compiler needs more than the estimate, the remedy must save that much more.
        target = memory.peak * min(room / peak if peak < float("inf") else 0.7, 1)
        amount = f"{peak / GIB:.1f} of" if peak < float("inf") else "more than"
        say(f"it does not fit: {amount} {room / GIB:.1f} GiB a chip ({basis})")
        say(remedy(job, min(target, room)))

    seconds = project(job, topology.chip, sent)
    step = sum(seconds.values())
    hours = step * config.train.steps * topology.chips / 3600
    phases = ", ".join(f"{phase} {time:.2f}" for phase, time in seconds.items())
    say(f"projection, not a measurement: {step:.2f} s a step ({phases})")
    say(f"  {hours:.1f} chip-hours for {config.train.steps} steps, assuming {ASSUMPTIONS}")
    return {
        "version": PLAN_VERSION,
        "topology": topology.name,
        "mesh": dict(job.mesh.shape),
        "fits": peak <= room,
        "room_bytes": room,
        "resident_bytes": memory.resident,
        "program_bytes": {name: n if n < float("inf") else None for name, n in needs.items()},
        "compiled": {n: {"splash": kernels[n], **sent[n]._asdict()} for n in sent},
        "projected_seconds": seconds,
    }


def _say_estimate(memory: Memory) -> dict[str, float]:
    """Returns what each program needs beside what stays in memory."""
    say("GiB on each chip:")
    for name, parts in {"always": memory.resident, **memory.phases}.items():
        listed = ", ".join(f"{part} {size / GIB:.2f}" for part, size in parts.items() if size)
        basis = "" if name == "always" else ", estimated"
        say(f"  {name}{basis}: {sum(parts.values()) / GIB:.2f} ({listed})")
    return {name: sum(parts.values()) for name, parts in memory.phases.items()}


def _stand_in_that_thinks(config: Config) -> ModelSpec | None:
    """Shipped dimensions come with nano's tokenizer, which has no thinking channel of its own."""
    model = config.rollout.asks_for_thought and shipped_spec(config.model.name.removeprefix(RANDOM))
    if not model or not model.config.family.startswith("qwen3"):
        return None
    model.tokenizer.add_tokens([THINK_OPEN, THINK_CLOSE])
    return model.at_resolution(config.model.image_pixels)


def _without_weights(config: Config) -> Config:
    def random(name: str) -> str:
        return name if name == NANO else RANDOM + name.removeprefix(RANDOM)

    # A judge behind an API takes no device, and a plan needs no key.
    judge = {"mesh": {"model": random(str(config.judge.model))}, "api": {"kind": "exact"}}
    return config.changed(
        model={"name": random(config.model.name)}, judge=judge.get(config.judge.kind, {})
    )

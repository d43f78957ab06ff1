"""The hardware that a plan is made for, by names such as v5e-8 and h100-8."""

import math
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any, NamedTuple

from jax.experimental import topologies

from vagen_jax.config.presets import Hardware
from vagen_jax.errors import InputError, missing_extra, unknown_name
from vagen_jax.runtime.accelerators import ACCELERATORS, Accelerator
from vagen_jax.runtime.planning.gpu_compiler import GPUS_PER_NODE, compiling_gpus

_MOST_DEVICES = 1024
_TPUS_PER_HOST = 4
# Without these, libtpu asks a cloud's metadata server what machine it is on.
_NO_CLOUD = {
    "TPU_SKIP_MDS_QUERY": "1",
    "TPU_ACCELERATOR_TYPE": "v5litepod-8",
    "TPU_WORKER_HOSTNAMES": "localhost",
    "TPU_WORKER_ID": "0",
    "TPU_TOPOLOGY": "2x4",
    "TPU_CHIPS_PER_HOST_BOUNDS": "2,4,1",
    "TPU_HOST_BOUNDS": "1,1,1",
    "ENABLE_RUNTIME_UPTIME_TELEMETRY": "0",
}


@dataclass(frozen=True)
class _StandIn:
    """Enough of a device to lay out a mesh."""

    id: int
    process_index: int
    platform: str
    device_kind: str
    compute_capability: str = "9.0"


class Topology(NamedTuple):
    """Some accelerators of one model, which need not be on this machine."""

    name: str
    generation: str
    devices: int

    @classmethod
    def named(cls, name: str) -> "Topology":
        """Parses a name. In Google's, a v5p counts its cores, of which a device has two."""
        found = re.fullmatch(
            r"([a-z0-9]+)(?:-(\d{1,5}))?", name.lower().replace("v5litepod", "v5e")
        )
        if found is None or found[1] not in ACCELERATORS:
            raise unknown_name("topology", name, (f"{generation}-8" for generation in ACCELERATORS))
        count = int(found[2] or 1) / (2 if found[1] == "v5p" else 1)
        least = _TPUS_PER_HOST if ACCELERATORS[found[1]].platform == "tpu" else 1
        if not least <= count <= _MOST_DEVICES or math.log2(count) % 1:
            raise InputError(
                f"--topology {name}: needs a power of two of chips, {least} to {_MOST_DEVICES}"
            )
        return cls(name, found[1], int(count))

    @property
    def accelerator(self) -> Accelerator:
        return ACCELERATORS[self.generation]

    @property
    def hardware(self) -> Hardware:
        model = self.accelerator
        return Hardware(model.platform, self.generation, self.devices, model.memory)

    def stand_ins(self) -> Sequence[Any]:
        """Returns devices for an estimate. They can hold no array and compile nothing."""
        platform, kind = self.accelerator.platform, f"{self.accelerator.kinds[0]}, planned"
        is_one_host = platform == "gpu" or (self.devices == 8 and self.generation != "v5p")
        per_host = GPUS_PER_NODE if is_one_host else _TPUS_PER_HOST
        return [_StandIn(n, n // per_host, platform, kind) for n in range(self.devices)]

    def compiling_devices(self) -> Sequence[Any]:
        """Returns devices that have the accelerator's own compiler behind them, and no hardware."""
        if self.accelerator.platform == "gpu":
            return compiling_gpus(self.generation, self.devices)
        if find_spec("libtpu") is None:
            raise missing_extra("compiling for a TPU, unlike --estimate,", "tpu")
        os.environ.update(_NO_CLOUD)
        sides = [2, 2, 1] if self.generation == "v5p" else [2, 2]
        while math.prod(sides) < self.devices:
            sides = sorted([2 * min(sides), *sorted(sides)[1:]])
        options: dict[str, Any] = {"chip_config_name": "megacore"} if len(sides) == 3 else {}
        if self.devices == 8 and len(sides) == 2:
            options["chips_per_host_bounds"] = (2, 4, 1)
        name = f"{self.generation.replace('v5p', 'v5')}:{'x'.join(map(str, sides))}"
        return topologies.get_topology_desc(name, "tpu", **options).devices

"""Arranges devices as a mesh, so that the slowest links carry the least."""

import math
from collections.abc import Sequence

import jax
import numpy as np
from jax.experimental import mesh_utils
from jax.sharding import AxisType, Mesh

from vagen_jax.errors import InputError
from vagen_jax.models.parallel.axes import AXES


def make_mesh(
    data: int = 1, fsdp: int = 1, tp: int = 1, devices: Sequence[jax.Device] | None = None
) -> Mesh:
    """Makes a mesh of this shape from the first of `devices`, or of all that JAX sees."""
    devices, shape = devices or jax.devices(), (data, fsdp, tp)
    product = f"mesh.data x mesh.fsdp x mesh.tp = {' x '.join(map(str, shape))}"
    if math.prod(shape) > len(devices):
        raise InputError(
            f"{product} needs {math.prod(shape)} devices, but JAX sees {len(devices)} "
            "(on a CPU, JAX_NUM_CPU_DEVICES=8 simulates eight)"
        )
    if math.prod(shape) < len(devices) and len({each.process_index for each in devices}) > 1:
        raise InputError(
            f"{product} leaves out some of the {len(devices)} devices, and on several hosts all "
            "must take part; check that train.batch_size is a multiple of their number"
        )
    devices = devices[: math.prod(shape)]
    if not isinstance(devices[0], jax.Device):  # A plan's stand-ins, which have no wiring.
        arranged = np.reshape(devices, shape)
    elif (islands := count_nodes(devices)) == 1:
        try:
            arranged = mesh_utils.create_device_mesh(shape, devices, allow_split_physical_axes=True)
        except (AssertionError, NotImplementedError):  # A judge's devices leave holes in a torus.
            arranged = np.reshape(devices, shape)
    else:
        across_data = math.gcd(data, islands)
        across = across_data, islands // across_data, 1
        if fsdp % across[1]:
            raise InputError(f"{product} would spread mesh.tp over {islands} nodes or slices")
        arranged = mesh_utils.create_hybrid_device_mesh(
            (data // across[0], fsdp // across[1], tp),
            across,
            devices,
            process_is_granule=devices[0].platform != "tpu",
            allow_split_physical_axes=True,
        )
    return Mesh(arranged, AXES, (AxisType.Auto,) * len(AXES))


def count_nodes(devices: Sequence[jax.Device]) -> int:
    """Counts the TPU slices or GPU nodes, which have only the network between them."""
    key = "slice_index" if devices[0].platform == "tpu" else "process_index"
    return len({getattr(device, key, 0) for device in devices})

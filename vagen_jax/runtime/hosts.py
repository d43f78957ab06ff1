"""What the hosts of a job do together. One host is a job of one, and all of this is then free.

Every host keeps the same whole batch in its memory, so every host takes the same decisions and
makes the same compiled calls. Each function here that talks to the others must be called by all
hosts, in the same order, from the main thread.
"""

import io
import json
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec, Sharding

from vagen_jax.errors import EnvironmentsFailed, InputError, TrainingError

T = TypeVar("T")

_BLOCK = 256
_FAILURES = {
    kind.__name__: kind for kind in (InputError, EnvironmentsFailed, TrainingError, OSError)
}


def is_leader() -> bool:
    """Tells whether this is the one host that prints and logs."""
    return not jax.distributed.is_initialized() or jax.process_index() == 0


def put(tree: Any, sharding: Sharding) -> Any:
    """Shards arrays that all hosts hold alike. `device_put` would send them round to compare."""

    def place(array: Any) -> jax.Array:
        if isinstance(array, jax.Array) and not array.is_fully_addressable:
            return jax.device_put(array, sharding)
        whole = np.asarray(array)
        return jax.make_array_from_callback(whole.shape, sharding, whole.__getitem__)

    if sharding.is_fully_addressable:
        return jax.device_put(tree, sharding)
    return jax.tree.map(place, tree)


def fetch(tree: Any, mesh: Mesh) -> Any:
    """Copies arrays on `mesh`, whole, into every host's memory."""
    return jax.device_get(_replicator(mesh)(tree) if mesh.is_multi_process else tree)


def gather(value: Any) -> list[Any]:
    """Returns the value of each host, in their order. Values travel as JSON."""
    if jax.process_count() == 1:
        return [value]
    return list(map(json.loads, _gather_bytes(json.dumps(value).encode())))


def gather_parts(parts: Sequence[bytes]) -> list[list[bytes]]:
    """Returns the byte strings of each host, in their order."""
    sizes, messages = gather(list(map(len, parts))), _gather_bytes(b"".join(parts))
    return [list(map(io.BytesIO(own).read, n)) for own, n in zip(messages, sizes, strict=True)]


def share_out(make: Callable[[np.ndarray], Any], rows: np.ndarray) -> Any:
    """Returns `make(rows)`, where each host makes only its share of the rows."""
    hosts = jax.process_count()
    if hosts == 1:
        return make(rows)
    shares = np.resize(rows, (hosts, -(-len(rows) // hosts), *rows.shape[1:]))
    made = together(lambda: make(shares[jax.process_index()]))
    whole = multihost_utils.process_allgather(made, tiled=True)
    return jax.tree.map(lambda leaf: leaf[: len(rows)], whole)


def together(work: Callable[[], T]) -> T:
    """Calls `work` on every host, and waits for all. If it fails on one, all raise that error."""
    if jax.process_count() == 1:
        return work()
    failure = None
    try:
        result = work()
    except tuple(_FAILURES.values()) as error:
        kind = next(name for name, kind in _FAILURES.items() if isinstance(error, kind))
        failure = kind, str(error)
    for host, found in enumerate(gather(failure)):
        if found is not None:
            raise _FAILURES[found[0]](f"on host {host}, " * (host > 0) + found[1])
    return result


def on_leader(work: Callable[[], Any]) -> Any:
    """Calls `work` on the first host only. All wait for its result, which travels as JSON."""
    return gather(together(work if is_leader() else lambda: None))[0]


def _gather_bytes(message: bytes) -> list[bytes]:
    """Returns each host's message, padded with spaces."""
    blocks = int(multihost_utils.process_allgather(np.int32(len(message) // _BLOCK)).max())
    size = _BLOCK << blocks.bit_length()  # Few sizes, few compilations.
    messages = multihost_utils.process_allgather(np.frombuffer(message.ljust(size), np.uint8))
    return [each.tobytes() for each in messages]


@cache
def _replicator(mesh: Mesh) -> Callable[[Any], Any]:
    return jax.jit(lambda tree: tree, out_shardings=NamedSharding(mesh, PartitionSpec()))

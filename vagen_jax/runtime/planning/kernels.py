"""Counts the kernels that a GPU launches for each token, from a compiled rollout's text."""

import re

from vagen_jax.models.config import ModelConfig
from vagen_jax.rollout.sampling.decoding import DECODING_SCOPE
from vagen_jax.runtime.planning.hlo import computations, known_trips

# As the compiler has them for Qwen2.5-VL on one H100.
_IN_A_LAYER, _AROUND_THE_LAYERS = 15, 30
_OPERATION = re.compile(r" = .*? ([a-z][a-z-]*)\(")
_LAUNCH_NOTHING = re.compile(
    r"parameter|constant|tuple|get-tuple-element|bitcast|opt-barrier|after-all|add-dependency"
    r"|partition-id|replica-id|.*-done"
)


def kernels_per_token(hlo: str) -> int:
    """Of the decoding loop. A harness that also writes summaries has two, and the larger counts."""
    bodies = computations(hlo)

    def launches(line: str) -> int:
        found = _OPERATION.search(line.partition(", metadata=")[0])
        if found is None or _LAUNCH_NOTHING.fullmatch(found[1]):
            return 0
        if found[1] == "while":
            return (known_trips(line) or 1) * max(called(line, "body"))
        if found[1] == "conditional":
            return max(called(line, "branch_computations"))
        return max(called(line, "to_apply")) if found[1] == "call" else 1

    def called(line: str, attribute: str) -> list[int]:
        [names] = re.findall(attribute + r"=(\{.*?\}|[%\w.-]+)", line)
        return [sum(map(launches, bodies[name])) for name in re.findall(r"[\w.-]+", names)]

    lines = (line for body in bodies.values() for line in body)
    loops = (line for line in lines if " while(" in line and f'/{DECODING_SCOPE}/while"' in line)
    return max(count for line in loops for count in called(line, "body"))


def estimated_kernels(model: ModelConfig) -> int:
    """The same count where nothing has been compiled."""
    return _IN_A_LAYER * model.decoder.layers + _AROUND_THE_LAYERS

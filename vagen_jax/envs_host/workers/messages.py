"""An environment's result as JSON and raw pixels, to send to another process or host."""

import json
from collections.abc import Callable

import numpy as np

from vagen_jax.envs_host.workers.runner import Result
from vagen_jax.rollout.host.protocol import Failure, Observation, Opening, Outcome

_RECORDS: dict[str, Callable[..., Result]] = {k.__name__: k for k in (Opening, Outcome, Failure)}


def encoded(result: Result) -> list[bytes]:
    """Returns one part of JSON, and then a part of pixels for each image."""
    fields = result if isinstance(result, tuple) else (result,)
    observations = [field for field in fields if isinstance(field, Observation)]
    described = [(text, [each.shape for each in images], own) for text, images, own in observations]
    header = type(result).__name__, described, fields[len(observations) :]
    pixels = (image.tobytes() for each in observations for image in each.images)
    return [json.dumps(header).encode(), *pixels]


def decoded(next_part: Callable[[], bytes]) -> Result:
    """Returns the result that was `encoded`, and takes no more parts than it has."""

    def observation(text: str, shapes: list[list[int]], messages: list | None) -> Observation:
        images = tuple(np.frombuffer(next_part(), np.uint8).reshape(shape) for shape in shapes)
        return Observation(text, images, None if messages is None else tuple(map(tuple, messages)))

    kind, described, rest = json.loads(next_part())
    observations = [observation(*each) for each in described]
    return _RECORDS[kind](*observations, *rest) if kind in _RECORDS else rest[0]

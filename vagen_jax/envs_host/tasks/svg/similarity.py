"""VAGEN's three measures of how like its target a drawing is: DINOv2, edges and DreamSim."""

import threading
from pathlib import Path
from typing import Any

import numpy as np
from cachetools import cached
from PIL import Image

from vagen_jax.envs_host.tasks.loading import import_extra
from vagen_jax.envs_host.tasks.svg.dino import load_dino, mean_feature
from vagen_jax.envs_host.tasks.svg.rendering import Picture

# Episodes run in threads, and share the models.
_dino = cached({}, condition=threading.Condition())(load_dino)


def dino_feature(model: str, picture: Picture) -> np.ndarray:
    """Returns DINOv2's mean feature of a picture, scaled to unit length."""
    feature = np.asarray(mean_feature(_dino(model), picture), np.float64)
    return feature / np.linalg.norm(feature)


def edge_overlap(first: Picture, second: Picture) -> float:
    """Returns the intersection over union of two pictures' Canny edges."""
    cv2 = import_extra("svg", "cv2")
    ours, theirs = (
        cv2.Canny(cv2.cvtColor(each, cv2.COLOR_RGB2GRAY), 100, 200) > 0 for each in (first, second)
    )
    either = (ours | theirs).sum()
    return float((ours & theirs).sum() / either) if either else 1.0


def dreamsim(first: Picture, second: Picture) -> float:
    """Returns one less DreamSim's distance between two pictures, clipped to 0 to 1."""
    model, prepare = _dreamsim()
    with import_extra("dreamsim", "torch").no_grad():
        distance = model(*(prepare(Image.fromarray(each)) for each in (first, second)))
    return float(np.clip(1 - distance.item(), 0, 1))


@cached({}, condition=threading.Condition())
def _dreamsim() -> tuple[Any, Any]:
    package, folder = (
        import_extra("dreamsim", "dreamsim"),
        Path.home() / ".cache/vagen-jax/dreamsim",
    )
    folder.mkdir(parents=True, exist_ok=True)
    return package.dreamsim(pretrained=True, device="cpu", cache_dir=str(folder))

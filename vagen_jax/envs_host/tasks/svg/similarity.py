"""How like its target a drawing is, by VAGEN's three measures. Each is from 0 to 1."""

import threading
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from vagen_jax.envs_host.tasks.extras import package_of
from vagen_jax.envs_host.tasks.svg.dino import load_dino, mean_feature
from vagen_jax.envs_host.tasks.svg.rendering import Picture

_LOADING = threading.Lock()  # Episodes run in threads, and share the models.
_dino = cache(load_dino)


def dino_feature(model: str, picture: Picture) -> np.ndarray:
    with _LOADING:
        dino = _dino(model)
    feature = np.asarray(mean_feature(dino, picture), np.float64)
    return feature / np.linalg.norm(feature)


def edge_overlap(first: Picture, second: Picture) -> float:
    cv2 = package_of("svg", "cv2")
    ours, theirs = (
        cv2.Canny(cv2.cvtColor(each, cv2.COLOR_RGB2GRAY), 100, 200) > 0 for each in (first, second)
    )
    either = (ours | theirs).sum()
    return float((ours & theirs).sum() / either) if either else 1.0


def dreamsim(first: Picture, second: Picture) -> float:
    with _LOADING:
        model, prepare = _dreamsim()
    with package_of("dreamsim", "torch").no_grad():
        distance = model(*(prepare(Image.fromarray(each)) for each in (first, second)))
    return float(np.clip(1 - distance.item(), 0, 1))


@cache
def _dreamsim() -> tuple[Any, Any]:
    package, folder = package_of("dreamsim", "dreamsim"), Path.home() / ".cache/vagen-jax/dreamsim"
    folder.mkdir(parents=True, exist_ok=True)
    return package.dreamsim(pretrained=True, device="cpu", cache_dir=str(folder))

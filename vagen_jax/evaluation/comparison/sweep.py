"""A run for each combination of some listed values, as in `seed=0,1,2 algorithm.loss=ppo,gspo`."""

import hashlib
import itertools
import json
import math
import re
from collections.abc import Sequence
from pathlib import Path

from vagen_jax.config.methods import DistillConfig
from vagen_jax.config.resolve import resolve
from vagen_jax.config.schema import Config
from vagen_jax.errors import InputError
from vagen_jax.runs.folder import RunFolder
from vagen_jax.runs.identity import changes, identity

MAX_RUNS = 1024
# No cold start reads these. One that differs in any other key is made anew.
_ONLY_IN_RL = (
    *("algorithm.loss", "algorithm.clip", "algorithm.dual_clip", "algorithm.importance_cap"),
    *("algorithm.entropy_coef", "filter.", "train.learning_rate", "train.epochs"),
    *("train.staleness", "train.recompute_logprobs", "distill."),
)


def choices(override: str) -> list[str]:
    """Splits an override at its commas. A value with brackets, quotes or spaces stays whole."""
    key, _, value = override.partition("=")
    is_list = re.fullmatch(r"""[^,\s\[\]{}"']+(,[^,\s\[\]{}"']+)+""", value)
    return [f"{key}={each}" for each in dict.fromkeys(value.split(","))] if is_list else [override]


def sweep(
    out: Path, source: str, preset: str, overrides: Sequence[str]
) -> tuple[dict[Path, Config], dict[Path, Config]]:
    """Returns the configs of the cold starts, and of the runs, by their folders."""
    listed = list(map(choices, overrides))
    if (count := math.prod(map(len, listed))) > MAX_RUNS:
        raise InputError(f"these lists make {count} runs, and the limit is {MAX_RUNS}")
    cache = f"runtime.compilation_cache={json.dumps(str(out / 'compiled'), ensure_ascii=False)}"
    _check_runs_differ(source, preset, listed)
    starts, runs = dict[Path, Config](), dict[Path, Config]()
    for keys in itertools.product(*listed):
        config = resolve(source, preset, [cache, *keys])[0]
        swept = [key for key, own in zip(keys, listed, strict=True) if len(own) > 1]
        # A hash of the rest lets a changed command reuse the folder, and mix nothing up.
        words = re.sub(r"[^\w.]+", "-", "-".join(swept))[:150]
        run = RunFolder(out / f"{words}-{_digest(config, (), swept)}")
        if config.cold_start.steps and config.cold_start.run is None:
            start = RunFolder(out / f"cold-start-{_digest(config, _ONLY_IN_RL)}")
            starts.setdefault(start.path, _as_it_began(start, _cold_start_of(config)))
            # `out` may have had another name when the run began.
            path = run.read_config().cold_start.run if run.config_file.exists() else None
            config = config.changed(
                cold_start={"run": path or str(start.path.resolve()), "data": None}
            )
        runs[run.path] = config
    return starts, runs


def _check_runs_differ(source: str, preset: str, listed: Sequence[Sequence[str]]) -> None:
    """Refuses a list whose runs the table could not tell apart, before any is trained."""
    first = [own[0] for own in listed]
    for own in (each for each in listed if len(each) > 1):
        one, other = (resolve(source, preset, [*first, key])[0] for key in own[:2])
        if not [key for key, *_ in changes(one, other) if key != "cold_start.run"]:
            key = own[0].partition("=")[0]
            raise InputError(f"a sweep cannot list {key}, since runs are not told apart by it")


def _cold_start_of(config: Config) -> Config:
    """Leaves out any teacher, which may be gone while other runs still share the cold start."""
    start = config.changed(train={"steps": 0}, distill=DistillConfig().model_dump())
    return start if start.has_frozen_weights else start.changed(model={"quantize": None})


def _as_it_began(start: RunFolder, config: Config) -> Config:
    """Gives a shared cold start the keys of RL that it was first made with."""
    for key, was, _ in changes(start.read_config(), config) if start.config_file.exists() else ():
        group, _, name = key.partition(".")
        config = config.changed(**{group: {name: was}})
    return config


def _digest(config: Config, without: tuple[str, ...], words: Sequence[str] = ()) -> str:
    keys = {key: value for key, value in identity(config).items() if not key.startswith(without)}
    return hashlib.sha256(json.dumps([keys, words], sort_keys=True).encode()).hexdigest()[:8]

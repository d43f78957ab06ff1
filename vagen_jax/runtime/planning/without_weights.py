"""The models of a plan: their real tokenizers where those can be had, and never their weights."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import jax

from vagen_jax.collectors.collector import Collector
from vagen_jax.collectors.opening import prepare_collector, with_what_compiles
from vagen_jax.collectors.resolution import with_default_resolution
from vagen_jax.config.schema import Config
from vagen_jax.envs_jax import build
from vagen_jax.errors import InputError
from vagen_jax.judge.games import facts_of
from vagen_jax.models.loading import hub
from vagen_jax.models.loading.dimensions import shipped_spec
from vagen_jax.models.loading.nano.tokenizer import build_tokenizer
from vagen_jax.models.loading.settings import NANO, RANDOM
from vagen_jax.models.loading.spec import ModelSpec
from vagen_jax.rollout.formats import THINK_CLOSE, THINK_OPEN
from vagen_jax.rollout.text.prompts import after_observation, system_prompt
from vagen_jax.runtime.progress import say


def collector_without_weights(config: Config, devices: Sequence[jax.Device]) -> Collector:
    """Prepares the run's collector, with random weights for the policy and the judge."""
    config = _without_weights(with_what_compiles(config))
    spec = shipped_spec(config.model.name.removeprefix(RANDOM))
    if spec is not None and config.needs_host_driver:
        spec = spec.at_resolution(config.model.image_pixels)
    elif spec is not None:
        spec = fitted(spec, config)
    return prepare_collector(config, spec, devices)


def fitted(stand_in: ModelSpec, config: Config) -> ModelSpec:
    """Gives shipped dimensions the run's resolution, and a tokenizer that knows its prompt."""
    env, length = build(config.game), config.rollout.prompt
    prompt = system_prompt(env, length, facts_of(env).describe)
    model = knowing(stand_in, [prompt, after_observation(env, length)])
    if config.rollout.asks_for_thought and model.config.family.startswith("qwen3"):
        model.tokenizer.add_tokens([THINK_OPEN, THINK_CLOSE])
    model = model.at_resolution(config.model.image_pixels)
    shape = env.frame_shape if env.config.render_mode == "vision" else None
    return with_default_resolution(model, config, shape)


def knowing(stand_in: ModelSpec, texts: Iterable[str]) -> ModelSpec:
    """Makes each word of `texts` one token, so that they are about as long as under real BPE."""
    words = sorted({word for text in texts for word in re.findall("[A-Za-z]+", text)})
    return replace(stand_in, tokenizer=build_tokenizer(words))


def _without_weights(config: Config) -> Config:
    # A judge behind an API takes no device, and a plan needs no key.
    judge: dict[str, Any] = {"kind": "exact"} if config.judge.kind == "api" else {}
    if config.judge.kind == "mesh":
        judge = {"model": _random(str(config.judge.model), config.judge.revision), "revision": None}
    model = {"name": _random(config.model.name, config.model.revision), "revision": None}
    return config.changed(model=model, judge=judge)


def _random(name: str, revision: str | None) -> str:
    """Returns the `model.name` of the same model with random weights."""
    if name == NANO or (name.startswith(RANDOM) and revision is None):
        return name
    name = name.removeprefix(RANDOM)
    try:
        return RANDOM + str(hub.locate(name, revision, hub.SMALL_FILES))
    except InputError:
        if shipped_spec(name) is None:
            raise
    say(f"{name}'s files are out of reach, so a tokenizer stands in and prompts differ in length")
    return RANDOM + name

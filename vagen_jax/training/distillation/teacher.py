"""Opens `distill.teacher`, checks that it can read the policy's tokens, and scores them."""

import hashlib
import json
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Self

from vagen_jax.collectors.collector import Collector
from vagen_jax.errors import InputError
from vagen_jax.models.config import ModelConfig, VisionConfig
from vagen_jax.models.loading.initialise import in_int8
from vagen_jax.models.loading.settings import ModelSettings
from vagen_jax.models.loading.source import open_model
from vagen_jax.models.loading.spec import ModelSpec
from vagen_jax.models.policy import Policy
from vagen_jax.rollout.dialogue import Dialogue
from vagen_jax.rollout.record.batch import Batch, ByToken, TopTokens
from vagen_jax.runs.folder import RunFolder
from vagen_jax.runtime.placement import ShardedModel
from vagen_jax.runtime.progress import say
from vagen_jax.training.distillation.as_text import check_states_are_known, with_states_as_text
from vagen_jax.training.learner.data import TrainingData
from vagen_jax.training.learner.passes import Learner


class Teacher:
    """A frozen model on the learner's devices. Its weights are loaded when first needed."""

    def __init__(
        self,
        collector: Collector,
        model: ShardedModel,
        load: Callable[[], Policy],
        about: dict[str, Any],
    ) -> None:
        """`about` tells this teacher from another that may later have its name."""
        self.model, self.about, self._load = model, about, load
        self._config = collector.config
        learner = Learner.of(collector.config, collector.dialogue.distribution, model)
        self._learner = replace(learner, top_k=collector.config.distill.top_k)
        _check_can_read(model.spec, collector.dialogue, self._config.distill.state_as_text)

    @classmethod
    def open(cls, collector: Collector, known: dict[str, Any] | None = None) -> Self | None:
        """Returns the config's teacher, if it has one. `known` is the `about` that a run stored."""
        if (name := collector.config.distill.teacher) is None:
            return None
        try:
            with closing(RunFolder.at(name)) as run:
                is_run = run.config_file.is_file()
            teacher = cls(collector, *(_of_run if is_run else _of_model)(name, collector, known))
            if known is not None and teacher.about != known:
                raise InputError("it is no longer the one that this run began with; put that back")
        except InputError as error:
            raise InputError(f"distill.teacher: {error}") from None
        return teacher

    def score(self, batch: Batch) -> tuple[ByToken, TopTokens | None]:
        """Scores each generated token, under the policy's own temperature and grammar."""
        # The policy's frozen tower encoded `images`, and the teacher has a tower of its own.
        data = replace(TrainingData.of_episodes(batch.trajectory).for_another_model(), images=None)
        if self._config.distill.state_as_text:
            data = with_states_as_text(data, batch, self._config)
        self.model.config.decoder.check_length(data.bounds.longest)
        scores = self._learner.forward(self.policy, data)
        return scores.logprobs.reshape(batch.trajectory.advantage_mask.shape), scores.top

    @cached_property
    def policy(self) -> Policy:
        return self._load()


_Opened = tuple[ShardedModel, Callable[[], Policy], dict[str, Any]]


def _of_run(name: str, collector: Collector, known: dict[str, Any] | None) -> _Opened:
    """Opens a run's latest checkpoint, or the one that was latest when ours began."""
    with closing(RunFolder.at(name)) as run:
        spec, theirs = run.require_model(), run.read_config()
        step, began = run.checkpoint_step((known or {}).get("step")), run.read_about()
    ours = collector.config
    learnt, shown = (getattr(each.env, "render_mode", None) for each in (theirs, ours))
    if learnt and shown and learnt != ("text" if ours.distill.state_as_text else shown):
        say(f"warning: the teacher learnt with env.render_mode={learnt}; see distill.state_as_text")
    settings = theirs.model.model_copy(update={"dtype": ours.model.dtype})
    model = _beside_policy(collector, spec, saved := settings.configure(spec))

    def load() -> Policy:
        with closing(RunFolder.at(name)) as run:
            as_saved = replace(model.config, int8=saved.int8)
            policy, _ = run.read_policy(run.require_model(), as_saved, model.mesh, step)
        return in_int8(policy, model.mesh) if model.config.int8 else policy

    digest = hashlib.sha256(json.dumps(began, sort_keys=True).encode()).hexdigest()[:16]
    return model, load, {"step": step, "run": digest}


def _of_model(name: str, collector: Collector, known: dict[str, Any] | None) -> _Opened:
    """Opens a model's folder, or from the Hub the commit that our run began with."""
    own, policy = collector.config.model, collector.model.spec
    keys = own.model_dump(include={"dtype", "scan_layers"})
    settings = ModelSettings.parse(keys | {"name": name, "revision": (known or {}).get("revision")})
    spec = open_model(settings)
    if spec.family is policy.family and spec.trained_prompt is None:  # At the run's resolution.
        spec = replace(spec, image_json=policy.image_json)
    model = _beside_policy(collector, spec, replace(settings.configure(spec), frozen=True))
    about = {
        "revision": spec.origin and spec.origin.revision,
        "weights": spec.weights and spec.weights.fingerprint(),
    }
    return model, partial(model.initial_policy, seed=0), about


def _beside_policy(collector: Collector, spec: ModelSpec, config: ModelConfig) -> ShardedModel:
    asked, policy = collector.config.model.attention, collector.model
    config = replace(config, int8=config.int8 or collector.config.model.quantize is not None)
    model = ShardedModel.on(policy.mesh, spec, config, asked, policy.devices)
    return model.with_checked_kernel(asked)


def _check_can_read(teacher: ModelSpec, dialogue: Dialogue, reads_text: bool) -> None:
    """Raises unless the policy's ids, and any of its frames, mean the same to the teacher."""
    policy = dialogue.model
    theirs, ours = teacher.tokenizer.get_vocab(), policy.tokenizer.get_vocab()
    if unlike := sorted(ours.items() - theirs.items()):
        raise InputError(
            f"it needs the policy's vocabulary, and has another id, or none, for {len(unlike):,} "
            f"tokens, such as {unlike[0][0]!r}"
        )
    if reads_text:
        check_states_are_known(dialogue)
    elif dialogue.image_processor and _seeing(teacher, dialogue) != _seeing(policy, dialogue):
        raise InputError(
            "it cannot read the policy's image tokens, since it has no tower, or cuts a picture up "
            "in another way; set distill.state_as_text=true, or give both one model.image_pixels"
        )


def _seeing(model: ModelSpec, dialogue: Dialogue) -> Any:
    """Returns all that decides which pixels each image token stands for."""
    vision: VisionConfig | None = model.config.vision
    size = vision and dialogue.frame_shape and vision.resizes(*dialogue.frame_shape)[-1]
    return vision and (vision.token_pixels, vision.takes_any_shape, size)

"""The groups of keys that belong to a run as a whole."""

import math
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from vagen_jax.errors import InputError
from vagen_jax.inputs.settings import Settings
from vagen_jax.judge.settings import ServerConfig
from vagen_jax.model_servers.access import ExtraBody
from vagen_jax.model_servers.openai_chat import MaxTokensField
from vagen_jax.models.loading.hub import HUB_NAME

MAX_EPISODES = 2**20

Optimiser = Literal["adamw", "muon"]


class ColdStartConfig(Settings):
    """The cold start: supervised fine-tuning (SFT) before RL."""

    steps: int = Field(default=0, ge=0)
    """Supervised updates before RL."""
    batch_size: int = Field(default=16, ge=1, le=MAX_EPISODES)
    """Episodes per update."""
    optimiser: Optimiser = "adamw"
    """The optimiser of the cold start; see `train.optimiser`."""
    learning_rate: float = Field(default=2e-3, ge=0)
    """The peak learning rate. It warms up over a twentieth of the steps and decays to a tenth.
    Unset: what suits the model."""
    first_turn_share: float = Field(default=0.0, ge=0, le=1)
    """The share of steps, at the start, that show only each episode's first turn."""
    value_coef: float = Field(default=1.0, ge=0)
    """Weight of the critic's loss on the demonstrations' returns."""
    solver_moves: int = Field(default=2, ge=0, le=1000)
    """The demonstrator follows the solver only this close to a win."""
    objects_per_kind: int | None = Field(default=None, ge=1)
    """Demonstrated descriptions name only so many of the nearest objects of each kind."""
    data: str | None = Field(default=None, min_length=1)
    """Learn from this chat file, not from the demonstrator."""
    run: str | None = Field(default=None, min_length=1)
    """Start from this run's latest checkpoint instead."""

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if self.data is not None and self.run is not None:
            raise InputError(
                "cold_start.run replaces the cold start, so cold_start.data has no use"
            )
        if self.data is not None and not self.steps:
            raise InputError("cold_start.data would not be read, since cold_start.steps is 0")
        return self


class TeacherConfig(ServerConfig):
    """The model behind an API that writes the reasoning in demonstrations."""

    max_answer_tokens: int = Field(default=2048, ge=1)
    timeout: float = Field(default=120.0, gt=0)
    deadline: float = Field(default=3600.0, gt=0)


class ApiConfig(Settings):
    """The model behind an API that `evaluate --backend` plays."""

    model: str | None = Field(default=None, min_length=1)
    """The server's name for the model that `evaluate --backend` plays."""
    base_url: str | None = None
    """The server's address. Unset: the SDK's own variable, or the vendor's server."""
    api_key_env: str | None = None
    """The environment variable that holds the key. Unset: the vendor's usual one."""
    temperature: float | None = Field(default=None, ge=0, le=2)
    """The sampling temperature. Unset: the server's own."""
    max_reply_tokens: int = Field(default=2048, ge=1, le=2**17)
    """The most tokens in each reply, hidden reasoning included."""
    max_tokens_field: MaxTokensField | None = None
    """`openai`: the field that carries that limit. Unset: `max_completion_tokens`, and `max_tokens`
    once the server refuses or ignores that."""
    extra_body: ExtraBody = {}
    """Further fields for each request, such as `api.extra_body.reasoning_effort=low`."""
    timeout: float = Field(default=120.0, gt=0)
    """Seconds of silence after which an attempt is given up."""
    deadline: float = Field(default=900.0, gt=0)
    """Seconds for a request with all its attempts."""
    retries: int = Field(default=6, ge=0, le=20)
    """Further attempts after a rate limit, a server's error or a lost connection."""
    concurrency: int = Field(default=16, ge=1, le=1000)
    """How many episodes are played at a time."""

    @model_validator(mode="after")
    def _check_no_secret(self) -> Self:
        names = self.model_dump(include={"base_url", "api_key_env"}, exclude_none=True)
        ServerConfig.parse(names, prefix="api.")
        return self


class TrainConfig(Settings):
    """The RL loop: batch sizes, the optimiser and checkpoints."""

    steps: int = Field(default=300, ge=0)
    """Batches of episodes to learn from."""
    batch_size: int = Field(default=128, ge=1, le=MAX_EPISODES)
    """Episodes per step; a multiple of `mesh.data` × `mesh.fsdp`."""
    minibatch_size: int = Field(default=32, ge=1)
    """The most episodes per update."""
    microbatch_size: int = Field(default=8, ge=1)
    """A backward pass has room for up to so many full episodes. It does not change the gradient."""
    epochs: int = Field(default=1, ge=1)
    """Passes over each batch."""
    staleness: int = Field(default=0, ge=0, le=1)
    """With 1, the next batch is played while this one is judged and learnt from, and so by weights
    that are a step old."""
    optimiser: Optimiser = "adamw"
    """`muon` uses Muon for the layers' matrices, scaled to Adam's step size, and Adam
    for the rest."""
    learning_rate: float = Field(default=1e-6, ge=0)
    """The peak learning rate. Unset: what suits the model."""
    critic_learning_rate: float | None = Field(default=None, ge=0)
    """The peak learning rate of a separate critic. Unset: the policy's."""
    value_head_lr_scale: float = Field(default=10.0, ge=0)
    """Multiplies the rate for the value head; in the cold start, by at most 1."""
    patch_embed_lr_scale: float = Field(default=1.0, ge=0)
    """Multiplies the rate for the vision tower's patch embedding, in the cold start too. At the
    high rates of a model from scratch, keep it small, or that layer's output swells."""
    warmup_steps: int = Field(default=0, ge=0)
    """Steps of linear warm-up."""
    critic_warmup_steps: int = Field(default=0, ge=0)
    """First steps in which only the critic learns."""
    decay_steps: int | None = Field(default=None, ge=1)
    """Steps of cosine decay to a tenth. Apart from `train.steps`, so that a run can be extended."""
    weight_decay: float = Field(default=0.0, ge=0)
    """Decoupled weight decay, on matrices only. The cold start uses it too."""
    adam_beta2: float = Field(default=0.99, gt=0, lt=1)
    """The decay of Adam's second moment. The cold start uses it too."""
    max_grad_norm: float = Field(default=1.0, gt=0)
    """Gradients are clipped to this global norm. The cold start uses it too."""
    max_skipped_updates: int = Field(default=5, ge=1)
    """Stop after this many updates in a row with a gradient that is not finite."""
    length_buckets: int | None = Field(default=3, ge=1, le=16)
    """Widths of a packed row to compile for. More leave less padding, and compile longer. With
    null: one, or four if several devices share the batch."""
    recompute_logprobs: bool | None = None
    """Take old log-probs and values from a learner pass, not from the sampler. Unset:
    in bfloat16, and with `train.staleness`."""
    save_every: int = Field(default=20, ge=1)
    """Steps between checkpoints."""
    keep_checkpoints: int = Field(default=3, ge=1)
    """How many of the latest checkpoints are kept."""

    @property
    def minibatches(self) -> int:
        """The number of updates in one pass over a batch."""
        return math.ceil(self.batch_size / self.minibatch_size)

    @property
    def largest_minibatch(self) -> int:
        """The most episodes in any minibatch, when a batch is split as evenly as it can be."""
        return math.ceil(self.batch_size / self.minibatches)

    @property
    def critic_lr(self) -> float:
        """The peak learning rate of a separate critic."""
        asked = self.critic_learning_rate
        return self.learning_rate if asked is None else asked


class ValConfig(Settings):
    """Validation on unseen levels."""

    episodes: int = Field(default=256, ge=1, le=MAX_EPISODES)
    """How many distinct unseen levels each validation plays."""
    every: int = Field(default=20, ge=1)
    """Steps between validations. There is also one at step 0 and one at the end."""
    detailed_episodes: int = Field(default=16, ge=0, le=MAX_EPISODES)
    """How many episodes of each validation, and of its step's training batch, are logged with
    frames, verdicts and advantages."""
    greedy: bool = True
    """Decode greedily. Otherwise sample at `rollout.temperature`."""
    top_p: float = Field(default=1.0, gt=0, le=1)
    """Nucleus sampling, when not greedy. Training always samples with top-p 1."""


class MeshConfig(Settings):
    """The sizes of the device mesh's three axes."""

    data: int | None = Field(default=None, ge=1)
    """Data-parallel replicas. Unset: as many as the devices allow and as divide the batch."""
    fsdp: int | None = Field(default=1, ge=1)
    """Shards of both the weights and the batch. `null` takes as many as a node or a
    slice allows."""
    tp: int = Field(default=1, ge=1)
    """Tensor-parallel shards. KV heads are replicated if there are fewer of them."""
    rollout_devices: int = Field(default=0, ge=0)
    """With `train.staleness`, so many further devices only play, and the three axes are the
    learner's. With 0, both share the same."""


class RuntimeConfig(Settings):
    """The compilation cache and the profiler."""

    compilation_cache: str | None = Field(default=None, min_length=1)
    """A folder that keeps compiled programs. `$JAX_COMPILATION_CACHE_DIR` wins."""
    profile_step: int | None = Field(default=None, ge=0)
    """Trace this step into the run's `profile/`, for XProf."""


class WandbConfig(Settings):
    """Logging to Weights & Biases."""

    project: str | None = None
    """Log to this Weights & Biases project. Without it or `hub.repo`, nothing leaves
    the machine."""
    entity: str | None = None
    """The team or user, as in `wandb.init`."""
    mode: Literal["online", "offline"] | None = None
    """`offline` keeps it all on disk, and needs no login."""


class TensorBoardConfig(Settings):
    """Logging to TensorBoard."""

    enabled: bool = False
    """Log to the run's `tensorboard/`. It needs the `tensorboard` extra."""


class HubConfig(Settings):
    """Uploads to the Hugging Face Hub during a run."""

    repo: str | None = None
    """Upload to this repository at the end."""
    every: int | None = Field(default=None, ge=1)
    """Also upload every so many steps."""
    private: bool = True
    """Refuse a repository that is public."""
    adapter: bool = False
    """Upload a PEFT adapter, and not merged weights."""
    dtype: Literal["float32", "bfloat16"] | None = None
    """The type of the uploaded weights, as `export --dtype`. Unset: as `export` without that
    option."""

    @field_validator("repo")
    @classmethod
    def _check_repo(cls, repo: str | None) -> str | None:
        if repo is not None and not HUB_NAME.fullmatch(repo):
            raise ValueError(f"should be a name such as 'owner/model', got {repo!r}")
        return repo

    def is_due(self, step: int, last_step: int) -> bool:
        """Returns whether to upload after this step."""
        periodic = self.every is not None and step > 0 and step % self.every == 0
        return self.repo is not None and (periodic or step == last_step)


class ControlConfig(Settings):
    """Control experiments, which take away a signal that learning should need."""

    shuffle_rewards: bool = False
    """Deal each batch's rewards out at random among its turns, less their mean."""
    blank_frames: bool = False
    """Show the policy black frames, in the cold start too."""

"""The keys of `env.config` for `env.name=dataset`."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from vagen_jax.inputs import plugins
from vagen_jax.inputs.settings import Settings


def _check_reward(name: str) -> str:
    name = "math" if name.lower() in ("math-verify", "math_verify") else name
    return plugins.check_name("env.config.reward", name, ("exact", "math"))


class DatasetConfig(Settings):
    """Where the rows are, how they are shown, and how a reply is scored."""

    path: str = Field(min_length=1)
    val_path: str | None = None
    subset: str | None = None
    prompt_key: str | None = None
    answer_key: str | None = None
    image_key: str | None = None
    system_prompt: str | None = None
    instruction: str | None = None
    reward: Annotated[str, AfterValidator(_check_reward)] = "exact"
    success_return: float = 1.0
    digest: str | None = None  # Of the files, so that a run cannot resume on other rows.
    split: Literal["train", "val"] = "train"

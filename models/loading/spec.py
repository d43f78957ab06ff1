"""A model as its files describe it: config, tokenizer, image settings and weight files."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

from transformers import PreTrainedTokenizerFast

from vagen_jax.errors import InputError, first_line
from vagen_jax.models.config import ModelConfig
from vagen_jax.models.decoder_config import require
from vagen_jax.models.families import family_named
from vagen_jax.models.families.qwen_images import QwenVision, area_for_grid, with_area
from vagen_jax.models.family import Family
from vagen_jax.models.loading.tokenizer import load_tokenizer
from vagen_jax.models.loading.weight_files import INDEX_FILE, SINGLE_FILE, WeightFiles

# Carried over byte for byte, so that whatever served the original serves an export.
_KEPT_FILES = (
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.json",
    "merges.txt",
    "chat_template.json",
    "generation_config.json",
    "processor_config.json",
    "video_preprocessor_config.json",
    "LICENSE*",
    "NOTICE*",
)


class HubOrigin(NamedTuple):
    """The Hub repository and commit that a model was downloaded from."""

    name: str
    revision: str


@dataclass(frozen=True)
class ModelSpec:
    """A model's config, tokenizer and image settings, and where its weights are stored.

    It holds no arrays. `loading.source.open_model` makes one from a name.

    Example:
        spec = open_model(ModelSettings(name="nano"))
        policy = initial_policy(spec, spec.config, make_mesh(), seed=0)
    """

    config_json: dict[str, Any]
    tokenizer: PreTrainedTokenizerFast
    image_json: dict[str, Any] = field(default_factory=dict)
    files: Mapping[str, bytes] = field(default_factory=dict)
    weights: WeightFiles | None = None  # None for a model that starts from random weights.
    origin: HubOrigin | None = None
    trained_prompt: str | None = None  # The system prompt, if this is one of our exports.

    @property
    def family(self) -> Family:
        return family_named(self.config_json.get("model_type"))

    @cached_property
    def config(self) -> ModelConfig:
        return self.family.read_config(self.config_json, self._image_settings(None))

    @property
    def is_bfloat16(self) -> bool:
        """Whether the weights are stored in bfloat16 or, without any, the config says so."""
        if self.weights is not None:
            return self.weights.is_bfloat16
        return "bfloat16" in (self.config_json.get("dtype"), self.config_json.get("torch_dtype"))

    def at_resolution(self, side: int | None) -> Self:
        """Returns the model with a processor that scales a square frame to `side` pixels."""
        if side is not None and self.family.tower is None:
            raise InputError("model.image_pixels is set, but this model reads only text")
        return replace(self, image_json=self._image_settings(side))

    def for_grid(self, frame: tuple[int, int], cells: tuple[int, int], align: bool) -> Self:
        """Returns the model with a processor that gives each cell of a frame a token or more.

        Only Qwen's processors are changed, since the other families size a frame by other rules.
        """
        vision = self.config.vision
        if not self.config.family.startswith("qwen") or not isinstance(vision, QwenVision):
            return self
        area = area_for_grid(vision, frame, cells, align)
        return replace(self, image_json=with_area(self._image_settings(None), *area))

    def with_weights_in(self, folder: Path) -> Self:
        """Returns the model with the weights in `folder`, after checking that they fit it."""
        return replace(self, weights=WeightFiles(folder, self.config))

    def save(self, folder: Path) -> None:
        """Writes every file of a Hugging Face folder but the weights."""
        folder.mkdir(parents=True, exist_ok=True)
        if "tokenizer_config.json" not in self.files:
            self.tokenizer.save_pretrained(folder)
        for name, content in self.files.items():
            (folder / name).write_bytes(content)
        (folder / "chat_template.jinja").write_text(self.tokenizer.chat_template, encoding="utf-8")
        write_json(folder / "config.json", self.config_json)
        if self.config.vision is not None:
            image = self._image_settings(None)
            write_json(folder / "preprocessor_config.json", image)
            processor = read_json(folder / "processor_config.json")
            processor |= self.family.processor_settings(self.config.vision)
            if "image_processor" in processor:
                processor["image_processor"] = image
            if processor:
                write_json(folder / "processor_config.json", processor)

    @classmethod
    def load(cls, folder: Path, migrate: Callable[[Any], Any] = dict) -> Self:
        """Reads a Hugging Face folder. `migrate` is applied to its model and image settings."""
        try:
            return cls._read(folder, migrate)
        except KeyError as error:
            cause = f"the key {error} is missing"
        except TypeError as error:
            cause = f"a value in its config files has the wrong type ({error})"
        except Exception as error:  # `tokenizers` reports a damaged file as a bare Exception.
            cause = first_line(error)
        raise InputError(f"cannot read the model in {folder}: {cause}")

    @classmethod
    def _read(cls, folder: Path, migrate: Callable[[Any], Any]) -> Self:
        if not (folder / "config.json").is_file():
            adapter = "; it is an adapter, so merge it into its base model first"
            raise InputError(
                "it has no config.json" + adapter * (folder / "adapter_config.json").exists()
            )
        config_json = migrate(read_json(folder / "config.json"))
        family = family_named(config_json.get("model_type"))
        _check_is_plain(folder, config_json)
        if not any((folder / name).is_file() for name in ("tokenizer.json", "vocab.json")):
            raise InputError("it has no tokenizer.json")
        settings = read_json(folder / "tokenizer_config.json")
        tokenizer = load_tokenizer(folder, config_json["model_type"], settings)
        # A processor's template knows about images, where the tokenizer's may not.
        processor = read_json(folder / "processor_config.json")
        for stated in (read_json(folder / "chat_template.json"), processor):
            tokenizer.chat_template = stated.get("chat_template") or tokenizer.chat_template
        if not tokenizer.chat_template:
            raise InputError("it has no chat template; use an instruction-tuned model")
        tokenizer.chat_template = tokenizer.get_chat_template()

        image_json = processor.get("image_processor")
        image_json = migrate(image_json or read_json(folder / "preprocessor_config.json"))
        if family.tower and not image_json:
            raise InputError("it has no preprocessor_config.json")
        kept = (file for pattern in _KEPT_FILES for file in folder.glob(pattern) if file.is_file())
        model = cls(config_json, tokenizer, image_json, {f.name: f.read_bytes() for f in kept})
        last = tokenizer.convert_ids_to_tokens(len(tokenizer) - 1)
        if len(tokenizer) - (last in family.unused_tokens) > model.config.decoder.vocab_size:
            raise InputError(
                f"its tokenizer has {len(tokenizer)} tokens, and its embedding only "
                f"{model.config.decoder.vocab_size} rows"
            )
        return model

    def _image_settings(self, side: int | None) -> dict[str, Any]:
        if self.family.image_settings is None:
            return {}
        return self.family.image_settings(self.config_json, self.image_json, side)


def _check_is_plain(folder: Path, config_json: Mapping[str, Any]) -> None:
    """Refuses a folder whose weights transformers would load or use otherwise than we do."""
    if config_json.get("quantization_config"):
        raise InputError("quantised weights are not supported")
    if (folder / "adapter_config.json").exists():
        raise InputError(
            "it has an adapter_config.json beside its weights; merge that adapter into them, or "
            "take it out of the folder"
        )
    usual_file = SINGLE_FILE if (folder / SINGLE_FILE).exists() else INDEX_FILE
    if (named := config_json.get("transformers_weights")) not in (None, SINGLE_FILE, usual_file):
        raise InputError(f"transformers_weights={named!r} is not supported, only {usual_file}")
    require(config_json, "is_causal", True)


def read_json(file: Path) -> dict[str, Any]:
    """Returns the JSON object in a file, or an empty one if there is no such file."""
    try:
        content = json.loads(file.read_bytes()) if file.is_file() else {}
    except ValueError as error:
        raise InputError(f"{file.name} is not valid JSON ({error})") from None
    if not isinstance(content, dict):
        raise InputError(f"{file.name} does not hold a JSON object")
    return content


def write_json(file: Path, content: Mapping[str, Any]) -> None:
    file.write_text(json.dumps(content, indent=2) + "\n")

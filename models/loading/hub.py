"""Finds a model's files: a local folder, or a download from the Hugging Face Hub."""

import re
from fnmatch import fnmatch
from functools import partial
from pathlib import Path

from huggingface_hub import snapshot_download
from huggingface_hub.errors import (
    GatedRepoError,
    LocalEntryNotFoundError,
    RepositoryNotFoundError,
    RevisionNotFoundError,
)

from vagen_jax.errors import InputError, first_line

SMALL_FILES = ("*.json", "*.jinja", "merges.txt", "LICENSE*", "NOTICE*")
WEIGHTS = ("model*.safetensors",)
# The files that change what a model computes. transformers caches these, and seldom any others.
_ESSENTIAL = (
    *("config.json", "adapter_config.json", "preprocessor_config.json", "processor_config.json"),
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"),
    *("chat_template.json", "chat_template.jinja"),
    *("model.safetensors", "model.safetensors.index.json", "model*-of-*.safetensors"),
)
HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")


def is_on_hub(name: str) -> bool:
    """Returns whether `name` means a Hub repository. A folder of that name wins."""
    return bool(HUB_NAME.fullmatch(name)) and not Path(name).exists()


def locate(name: str, revision: str | None, patterns: tuple[str, ...]) -> Path:
    """Returns a folder with the files that match `patterns`, or offline the essential ones."""
    if not is_on_hub(name):
        if not Path(name).expanduser().is_dir():
            raise InputError(
                f"the model '{name}' is not 'nano', a folder, or a Hub name such as 'owner/model'"
            )
        return Path(name).expanduser()
    try:
        return _snapshot(name, revision, patterns)
    except GatedRepoError:
        problem = "is gated; accept its terms and run `hf auth login`"
    except RevisionNotFoundError:
        problem = f"has no revision '{revision}'"
    except RepositoryNotFoundError:
        problem = "is no folder here, and is not on the Hub or is private"
    except Exception as error:  # The Hub's client lets its HTTP library's errors through.
        cause = first_line(error)
        problem = f"is not in the cache and could not be downloaded; check the network ({cause})"
    raise InputError(f"the model '{name}' {problem}")


def _snapshot(name: str, revision: str | None, patterns: tuple[str, ...]) -> Path:
    fetch = partial(snapshot_download, name, revision=revision, ignore_patterns="*/*")
    try:
        return Path(str(fetch(allow_patterns=list(patterns))))
    except LocalEntryNotFoundError as unreachable:
        essential = [file for file in _ESSENTIAL if any(fnmatch(file, each) for each in patterns)]
        try:
            return Path(str(fetch(allow_patterns=essential, local_files_only=True)))
        except LocalEntryNotFoundError as error:
            # For a partial snapshot this error names the missing files. Else the first says more.
            raise (error if hasattr(error, "snapshot_path") else unreachable) from None

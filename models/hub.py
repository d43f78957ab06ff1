"""Finds a model's files: a local folder, or a download from the Hugging Face Hub."""

import re
from pathlib import Path

from huggingface_hub import snapshot_download
from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError, RevisionNotFoundError

from vagen_jax.errors import InputError, first_line

SMALL_FILES = ("*.json", "*.jinja", "merges.txt", "LICENSE*", "NOTICE*")
WEIGHTS = ("model*.safetensors",)
HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")


def is_on_hub(name: str) -> bool:
    """A folder of that name wins, as in transformers."""
    return bool(HUB_NAME.fullmatch(name)) and not Path(name).exists()


def locate(name: str, revision: str | None, patterns: tuple[str, ...]) -> Path:
    """A folder that holds at least the files that match `patterns`."""
    if not is_on_hub(name):
        if not Path(name).expanduser().is_dir():
            raise InputError(
                f"the model '{name}' is not 'nano', a folder, or a Hub name such as 'owner/model'"
            )
        return Path(name).expanduser()
    try:
        folder = snapshot_download(
            name, revision=revision, allow_patterns=list(patterns), ignore_patterns="*/*"
        )
    except GatedRepoError:
        problem = "is gated; accept its terms and run `hf auth login`"
    except RevisionNotFoundError:
        problem = f"has no revision '{revision}'"
    except RepositoryNotFoundError:
        problem = "is no folder here, and is not on the Hub or is private"
    except Exception as error:  # The Hub's client lets its HTTP library's errors through.
        cause = first_line(error)
        problem = f"is not in the cache and could not be downloaded; check the network ({cause})"
    else:
        return Path(str(folder))
    raise InputError(f"the model '{name}' {problem}")

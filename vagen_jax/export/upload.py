"""Sends an export to the Hugging Face Hub. Nothing here runs unless a repository is named."""

import fnmatch
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from huggingface_hub import HfApi

from vagen_jax.config.groups import HubConfig
from vagen_jax.errors import InputError, first_line
from vagen_jax.export.folder import export
from vagen_jax.runs.folder import RunFolder

# Left over from an earlier upload, these could be loaded in place of the new weights.
_WEIGHT_FILES = ["model*.safetensors", "model.safetensors.index.json", "adapter_*"]


def open_repo(repo: str, private: bool) -> None:
    """Creates the repository if need be, and raises an `InputError` if it is unsafe to use."""
    with _reported(repo):
        api = HfApi()
        api.create_repo(repo, private=private, exist_ok=True)
        about = api.model_info(repo)
    names = [file.rfilename for file in about.siblings or ()]
    has_weights = any(fnmatch.filter(names, pattern) for pattern in _WEIGHT_FILES)
    if has_weights and "vagen-jax" not in (about.tags or ()):
        raise InputError(
            f"the repository {repo} holds a model that we did not upload, which would be "
            "replaced; name another"
        )
    if private and not about.private:
        raise InputError(
            f"the repository {repo} exists and is public; say so with --public or "
            "hub.private=false, or name another"
        )


def upload(folder: Path, repo: str, step: int) -> None:
    """Uploads an export as one commit, which deletes the weights of earlier uploads."""
    with _reported(repo):
        HfApi().upload_folder(
            repo_id=repo,
            folder_path=folder,
            commit_message=f"Step {step}",
            delete_patterns=_WEIGHT_FILES,
        )


def upload_checkpoint(hub: HubConfig, run: RunFolder, step: int) -> str:
    """Exports and uploads a checkpoint, and returns a line for the log.

    A failure is no reason to stop training, so it does not raise.
    """
    assert hub.repo is not None
    scratch = run.path / ".upload"
    shutil.rmtree(scratch, ignore_errors=True)  # From a killed run.
    try:
        export(run, scratch, step, hub.adapter, hub.dtype)
        upload(scratch, hub.repo, step)
    except InputError as error:
        return (
            f"warning: step {step} was not uploaded, and `export --push` can do it later: {error}"
        )
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    return f"uploaded step {step} to {hub.repo}"


@contextmanager
def _reported(repo: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The Hub's client lets its HTTP library's errors through.
        cause = first_line(error)
        raise InputError(
            f"cannot upload to {repo}; check the name, the network and `hf auth login` ({cause})"
        ) from None

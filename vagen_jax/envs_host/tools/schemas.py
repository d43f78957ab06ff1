"""Describes a Python function to a model, in the JSON schema that chat templates take."""

import inspect
import json
import re
from collections.abc import Sequence
from typing import Any, get_type_hints

from transformers.utils.chat_template_utils import get_json_schema, parse_google_format_docstring

from vagen_jax.envs_host.tools.running import IMAGES
from vagen_jax.errors import InputError, first_line
from vagen_jax.inputs import plugins


def schemas_of(paths: Sequence[str]) -> str:
    """Imports the tools, and returns the list of their schemas as JSON."""
    names = list(map(plugins.short_name, paths))
    if len(set(names)) < len(names):
        raise InputError("env.config.tools: two tools have the same name")
    return json.dumps(list(map(_schema, paths)))


def _schema(path: str) -> dict[str, Any]:
    """Returns transformers' schema, but allows a docstring that leaves arguments out."""
    function = plugins.load(path)
    if not (docstring := inspect.getdoc(function)):
        raise InputError(f"the tool {path} needs a docstring, which the model is shown")
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != IMAGES]
    if any(each.kind not in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY) for each in parameters):
        raise InputError(f"the tool {path} should take only arguments that can be named")
    summary, described, returned = parse_google_format_docstring(docstring)

    def shown() -> None: ...

    stand_in: Any = shown
    stand_in.__name__, stand_in.__signature__ = (
        plugins.short_name(path),
        inspect.Signature(parameters),
    )
    lines = [
        f"    {p.name}: {(described or {}).get(p.name) or _in_words(p.name)}" for p in parameters
    ]
    stand_in.__doc__ = "\n".join([f"{summary}\n\nArgs:", *lines])
    stand_in.__doc__ += f"\n\nReturns:\n    {returned}" if returned else ""
    try:
        stand_in.__annotations__ = get_type_hints(function)
        stand_in.__annotations__.pop(IMAGES, None)
        return get_json_schema(stand_in)
    except Exception as error:  # transformers' errors have no base class of their own.
        raise InputError(f"cannot describe the tool {path}: {first_line(error)}") from None


def _in_words(name: str) -> str:
    return re.sub("_+", " ", name).strip() or name

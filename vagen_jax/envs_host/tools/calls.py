"""Finds the tool calls in a reply, in any of the forms that the supported chat templates teach."""

import json
import re
from typing import Any, NamedTuple

from vagen_jax.rollout.formats import text_after_thought

_OPEN, _CLOSE = "<tool_call>", "</tool_call>"
_FUNCTION = re.compile(r"<function=([^<>\n]*)>")  # Qwen3.5.
_PARAMETER = re.compile(r"<parameter=([^<>\n]*)>\n?(.*?)\n?</parameter>", re.DOTALL)
_ARGUMENT = re.compile(
    r"<arg_key>([^<]*)</arg_key>\s*<arg_value>(.*?)</arg_value>", re.DOTALL
)  # GLM.
_EXPECTED = 'write it as {"name": "...", "arguments": {...}}'


class Call(NamedTuple):
    """One call of a tool, or why it cannot be read."""

    name: str = ""
    arguments: dict[str, Any] = {}
    is_untyped: bool = False  # Every argument was written as bare text.
    fault: str | None = None


def find_calls(reply: str) -> list[Call]:
    """Returns a reply's calls, in order. One that is only tried out in a thought does not count."""
    reply = text_after_thought(reply).strip()
    if _OPEN in reply:
        blocks = (block.partition(_CLOSE) for block in reply.split(_OPEN)[1:])
        return [
            _read(body.strip()) if end else Call(fault=f"the call lacks its {_CLOSE}")
            for body, end, _ in blocks
        ]
    # Llama writes bare JSON, which is no call unless it has just these keys.
    is_bare = isinstance(found := _json(reply), dict) and found.keys() == {"name", "parameters"}
    return [_read(reply)] if is_bare else []


def _read(body: str) -> Call:
    if function := _FUNCTION.match(body):
        return Call(function[1], dict(_PARAMETER.findall(body)), is_untyped=True)
    if name := re.match(r"(\w+)\s*(<arg_key>|\Z)", body):
        return Call(name[1], dict(_ARGUMENT.findall(body)), is_untyped=True)
    if not isinstance(call := _json(body), dict) or not isinstance(call.get("name"), str):
        return Call(fault=f"the call is not a JSON object with a name; {_EXPECTED}")
    arguments = call.get("arguments", call.get("parameters", {}))
    arguments = _json(arguments) if isinstance(arguments, str) else arguments
    if not isinstance(arguments, dict):
        return Call(fault=f"the arguments are not a JSON object; {_EXPECTED}")
    return Call(call["name"], arguments)


def _json(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None

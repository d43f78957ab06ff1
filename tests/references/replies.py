"""The reply formats as regular expressions, written from their documentation."""

import re
from decimal import ROUND_HALF_UP, Decimal

_TEXT, _ANY = r"(\s*(?!TAG)\S(?:(?!TAG).)*)", r"(?:(?!TAG).)*"
_OBSERVATION = rf"<observation>(?P<observation>{_TEXT})</observation>"
_PERCEPTION = rf"<perception>(?P<observation>{_TEXT})</perception>"
_PREDICTION = rf"<prediction>(?P<prediction>{_TEXT})</prediction>"
_REASONING, _ANSWER = rf"<reasoning>{_TEXT}</reasoning>", rf"<answer>{_ANY}</answer>"
_ACTION = rf"<action>{_ANY}</action>"
_META = "({})".format(
    "|".join(f"<{tag}>{_TEXT}</{tag}>" for tag in ("planning", "explore", "reflection", "monitor"))
)

PATTERNS = {
    "wm": [_OBSERVATION, rf"<think>{_TEXT}</think>", _ANSWER, _PREDICTION],
    "free_wm": [_OBSERVATION, _ANY, _ANSWER, _ANY, _PREDICTION],
    "free_think": [rf"(<think>)?{_TEXT}</think>", _ANSWER],
    "answer": [_ANY, _ANSWER],
    "no_think": [_ANSWER],
    "eval_mode": [_ANY, _ANSWER, _ANY],
    "grounding": ["<think>", _OBSERVATION, _REASONING, "</think>", _ANSWER],
    "worldmodeling": ["<think>", _REASONING, _PREDICTION, "</think>", _ANSWER],
    "grounding_worldmodeling": [
        "<think>",
        _OBSERVATION,
        _REASONING,
        _PREDICTION,
        "</think>",
        _ANSWER,
    ],
    "perception_wm": [_PERCEPTION, _REASONING, _PREDICTION, _ANSWER],
    "<plan>...<check><action><prediction>": [
        *(rf"<plan>{_TEXT}</plan>", _ANY, rf"<check>{_TEXT}</check>"),
        *(_ACTION, _PREDICTION),
    ],
    "think_action": [rf"<think>{_TEXT}</think>", _ACTION],
    "rlvmr": [_META, _ACTION],
    "rlvmr_wm": [_OBSERVATION, _META, _ACTION, _PREDICTION],
}


def _call(item, names, counts):
    """The skill's index and its arguments, padded with zeros; None if it is no call."""
    match = re.fullmatch(r"(\w+)\s*\((.*)\)", item, re.DOTALL | re.ASCII)
    if not match or match[1] not in names:
        return None
    choice, given = names.index(match[1]), match[2].split(",")
    number = r"\s*[-+]?(\d+\.?\d*|\.\d+)\s*"
    if len(given) != counts[choice] or not all(re.fullmatch(number, n, re.ASCII) for n in given):
        return None
    bounded = (max(min(Decimal(n.strip()), 99_999), -99_999) for n in given)
    whole = [int(Decimal(n).quantize(1, ROUND_HALF_UP)) for n in bounded]
    return [choice, *whole, *[0] * (max(counts) - len(whole))]


def parse(reply: bytes, format_name, names, separator, max_actions, counts=()):
    """Returns validity, the actions, and the two descriptions (empty unless valid)."""
    pattern = r"\s*" + r"\s*".join(PATTERNS[format_name]) + r"\s*"
    tags = "|".join(set(re.findall(r"</(\w+)>", pattern)))
    match = re.fullmatch(pattern.replace("TAG", f"</?(?:{tags})>").encode(), reply, re.DOTALL)

    tag = b"action" if _ACTION in PATTERNS[format_name] else b"answer"
    answer = re.search(b"<%s>(.*?)</%s>" % (tag, tag), reply, re.DOTALL)
    items = answer[1].split(separator.encode()) if answer else []
    items = [item.strip().lower().decode("latin-1") for item in items if item.strip()]
    actions = []
    for item in items:
        action = names.index(item) if item in names else None
        if (action := _call(item, names, counts) if counts else action) is None:
            break
        actions.append(action)

    valid = bool(match) and 0 < len(actions) == len(items)
    sections = match.groupdict() if valid else {}
    descriptions = [sections.get(name, b"") for name in ("observation", "prediction")]
    return valid, actions[:max_actions], descriptions

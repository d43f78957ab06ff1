"""Reads where a move ends: "I will reach the goal", or "I push the box down onto the target"."""

import re
from collections.abc import Mapping
from functools import lru_cache

from vagen_jax.judge.exact.assertions import MODAL, NOT, PLAYER, WISH
from vagen_jax.judge.exact.prose.idioms import COUNT, STEP, WAY, WAYS

_HELPERS = (
    r"(?:'(?:ll|ve|m|s|re))? (?:(?:will|shall|have|has|am|is|are|be|been|gets?|going to|just|then|"
    r"finally|successfully|safely|thus|therefore|not|never|won't|don't|doesn't|\w+n't) ){0,5}"
)
_GO = r"(?:mov|step|walk|go|slid|slip|fall|fell|drop|land|get|got|arriv|end|com)\w{0,5}"
_LEGS = rf"(?:{WAYS}{{1,6}}(?:(?:once|twice|(?:{COUNT}) {STEP}) )?)?"
_ARRIVE = (
    rf"(?:(?:reach|enter)(?:e?s|ed|ing)?|ma[kd]es? it to|arriv\w+ (?:at|on|in)"
    rf"|(?:step|fall|fell|land)\w* (?:on|in|at)|{_GO} {_LEGS}(?:onto|into|to))"
)
_PUSH = r"(?:push|shov|mov|slid)\w{0,3}"
_NOT_THERE = (
    r"(?!'s| (?:row|column|side|soon|later|eventually|next turn"
    r"|(?:in|after) (?:\w+ ){1,2}(?:more|turns))\b)"
)
# Where the hole was, in "I fall into the hole on my left".
_FORMER_PLACE = (
    r"(?: (?:(?:on|to) (?:the|my|its) (?:left|right)|(?:above|below)(?: me| it)?)\b(?! of| the))?"
)
_DOUBT = re.compile(rf"\b(?:{NOT}|{WISH}|{MODAL}|fails?|before|until|without)\b")
_WALK = re.compile(rf"(?:\b(?:and|then|before|will|{PLAYER})|'ll|,) {_GO} {WAYS}")
_CLAUSE_START = re.compile(r"[.!?\n;]|\b(?:but|so|because)\b")
_REACH = 120  # Characters, so that reading takes time in proportion to the text.


def resolve_moves(text: str, names: Mapping[str, str]) -> tuple[str, list[str]]:
    """Rewrites each arrival as the place that it leads to, such as "i am on the goal".

    Also returns the forecast: such sentences for the last move that may be only a plan. An
    observation often ends in a plan, so a forecast gives way to any other word on its object.
    """
    forecast: list[str] = []
    entered: set[str] = set()  # The kinds that the player arrives at.
    push, arrival, reached, subjectless = _patterns(tuple(names.items()))

    def pushed(found: re.Match[str]) -> str:
        legs, end = found["legs"], found["end"] or found["end_told_later"]
        if not _is_doubted(found) and " or " not in legs:
            # Until the player walks on, a box lies next to it, on the side that it was pushed to.
            walks_on = _WALK.search(found.string, found.start("legs"), found.end() + _REACH)
            ways = [] if walks_on else re.findall(WAY, legs)[-1:]
            forecast[:] = [f"the box is directly {way}" for way in ways]
            forecast.append(f"the box is on {end}")
        return f"{found['who']} , the box ," if found["end"] else found[0]

    def arrived(found: re.Match[str]) -> str:
        who, end, kind = found["who"], found["end"], names[found["name"]]
        before, is_doubted = _clause_before(found), _is_doubted(found)
        if who in names:
            return f"{who} is {'not ' * is_doubted}on {end}"
        if not re.fullmatch(PLAYER, who) and re.search(r"\b(?:box|crate)\b", before):
            forecast.extend([] if is_doubted or len(forecast) > 1 else [f"the box is on {end}"])
            return " ,"
        if is_doubted:
            is_denied = re.search(rf"\b(?:{NOT})\b", found["helpers"]) and "if ," not in before
            return f"{who} , i am not on {end}" if is_denied else found[0]
        entered.add(kind)
        if found["purpose"] or re.search(r"\bif ,|\b(?:once|after) (?:the )?$", before):
            forecast[:] = [f"i am on {end}"]
            return f"{who} ,"
        return f"{who} i am on {end}"

    text = push.sub(pushed, subjectless.sub(r"\1 i will ", reached.sub(r"\1 i reach the \2", text)))
    ended = arrival.sub(arrived, text)
    # Both the goal and a hole would be a bet each way.
    return (arrival.sub(" ,", text), []) if len(entered) > 1 else (ended, forecast)


def _clause_before(found: re.Match[str]) -> str:
    before = found.string[max(found.start() - _REACH, 0) : found.start()]
    return _CLAUSE_START.split(before)[-1]


def _is_doubted(found: re.Match[str]) -> bool:
    """Returns whether a move is denied or only wished for.

    One with no subject of its own shares the verb before it.
    """
    shares_verb = found["who"] in ("and", "or", "then", ",") and "will" not in found["helpers"]
    return bool(_DOUBT.search(_clause_before(found) * shares_verb + found["helpers"]))


@lru_cache(maxsize=16)
def _patterns(names: tuple[tuple[str, str], ...]) -> list[re.Pattern[str]]:
    """Returns the patterns of a push, an arrival, "goal reached" and a verb with no subject."""

    def named(*kinds: str) -> str:
        return "|".join(name for name, kind in names if kind in kinds) or "(?!)"

    # The player cannot stand on a box, so to reach one is only to come near it.
    box, floor = named("box"), named("target", "hole")
    lead = rf"(?P<who>\b(?:{PLAYER}|{box}|it|which|and|or|then)|,)(?P<helpers>{_HELPERS})"
    article = r"(?:(?:the|an?|its|that) )?"
    target = rf"{article}(?:{named('target')})"
    patterns = (
        rf"{lead}(?:{_PUSH} (?:{article}(?:{box})|it)|pushed|shoved) (?P<legs>{_LEGS})"
        rf"(?:(?:onto|into|to|on) (?P<end>{target})\b{_NOT_THERE}"
        r"|(?=[.,;! ]{0,3}(?:(?:and|so) )?(?:(?:plac|putt|leav|land)ing it"
        r"|(?:the \w+|it) (?:is|will be|(?:will )?(?:end|land)s?)) "
        rf"on (?P<end_told_later>{target})\b))",
        rf"{lead}(?:(?P<purpose>{_GO} {_LEGS}to )(?<!going to ))?{_ARRIVE} "
        rf"(?P<end>{article}(?P<name>{floor}))\b{_NOT_THERE}{_FORMER_PLACE}",
        rf"(^|[.,;!\n]|\band) ?(?:the )?({floor}) (?:is |will be |has been )?reached\b",
        rf"(\b(?:{PLAYER})(?:'ll| will)? (?:(?!\b(?:will|is|are)\b)[^.;!?\n]){{0,100}}?\band)"
        r" (?:will )?(?=(?:be|end|stand|stay|remain)s?\b)",
    )
    return list(map(re.compile, patterns))
